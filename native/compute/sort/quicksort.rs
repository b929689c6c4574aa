//! Quicksort of unsigned integers of 32 or 64 bits, on the vectors of AVX2, after Bramas (2017).
//!
//! A partition writes each vector to both sides, and short pieces go through a bitonic network.

use std::arch::x86_64::*;
use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, cast, cast_slice, cast_slice_mut, pod_read_unaligned};
use num_traits::{PrimInt, Unsigned};

use crate::simd::{Instructions, Set};

/// The vectors that a partition reads at a time. Which end it reads is a branch that cannot be guessed.
const BATCH: usize = 8;
/// The vectors of the longest network.
const NETWORK: usize = 16;

/// For each mask, the order of the words that has those of the mask in front.
static ORDERS: [[u8; 8]; 256] = {
    let mut orders = [[0; 8]; 256];
    let mut index = 0;
    while index < 256 * 8 {
        let (mask, word) = ((index / 8) as u8, index % 8);
        let before = (mask & ((1 << word) - 1)).count_ones() as usize;
        let behind = mask.count_ones() as usize + word - before;
        orders[index / 8][if mask >> word & 1 == 1 { before } else { behind }] = word as u8;
        index += 1;
    }
    orders
};

pub trait Key: Pod + PrimInt + Unsigned {
    const LANES: usize = size_of::<__m256i>() / size_of::<Self>();
    /// How many lanes of 32 bits one takes. Masks and permutations count those.
    const WORDS: usize = size_of::<Self>() / 4;
}

impl<K: Pod + PrimInt + Unsigned> Key for K {}

/// Shows that the processor has the instructions, and that keys fit their lanes.
#[derive(Clone, Copy)]
pub struct Quicksort<K>(PhantomData<K>);

impl<K: Key> Quicksort<K> {
    pub fn new(instructions: Instructions) -> Option<Self> {
        let is_able = instructions.include(Set::Avx2) && is_x86_feature_detected!("popcnt");
        (is_able && matches!(K::WORDS, 1 | 2)).then_some(Self(PhantomData))
    }

    pub fn sort(self, keys: &mut [K]) {
        // SAFETY: `new` has seen the instructions.
        unsafe { sort(keys, keys.len(), 2 * keys.len().max(1).ilog2()) }
    }

    /// Moves the lesser keys to the front, about half of them, and says how many they are.
    pub fn halve(self, keys: &mut [K]) -> usize {
        if keys.len() <= NETWORK * K::LANES {
            return 0;
        }
        // SAFETY: `new` has seen the instructions.
        unsafe { partition(keys, median_of::<K, 63>(keys)) }
    }
}

/// Sorts the first `count`. None of the others is less, so a network may fill its lanes with them.
/// Beyond this `depth` the pivots have been poor, and the library's sort keeps the time in bounds.
#[target_feature(enable = "avx2,popcnt")]
fn sort<K: Key>(mut keys: &mut [K], mut count: usize, mut depth: u32) {
    while count > NETWORK * K::LANES {
        let piece = &mut keys[..count];
        if depth == 0 {
            return piece.sort_unstable();
        }
        depth -= 1;
        let pivot = median_of::<K, 8>(piece);
        let done = match partition(piece, pivot) {
            // It is the least, so its copies are in order once they are in front.
            0 => pivot.checked_add(&K::one()).map_or(count, |next| partition(piece, next)),
            lesser => {
                sort(keys, lesser, depth);
                lesser
            }
        };
        (keys, count) = (&mut keys[done..], count - done);
    }
    sort_short(keys, count);
}

#[target_feature(enable = "avx2")]
fn median_of<K: Key, const SAMPLES: usize>(keys: &[K]) -> K {
    let step = keys.len() / SAMPLES;
    let mut samples: [K; SAMPLES] = std::array::from_fn(|index| keys[index * step + step / 2]);
    sort_short(&mut samples, SAMPLES);
    samples[SAMPLES / 2]
}

/// Moves the keys below the pivot to the front, and says how many they are. There are two batches or more.
#[target_feature(enable = "avx2,popcnt")]
fn partition<K: Key>(keys: &mut [K], pivot: K) -> usize {
    let batch = BATCH * K::LANES;
    let bar = signed::<K>(splat(pivot));
    let mut open = 0..keys.len();
    let mut unread = batch..keys.len() - batch;

    // These two are held back, so that the end which is not read next has room for a whole batch too.
    let held = [load::<K, BATCH>(keys), load(&keys[unread.end..])];
    while unread.len() >= batch {
        let start = if unread.start - open.start <= open.end - unread.end {
            unread.start += batch;
            unread.start - batch
        } else {
            unread.end -= batch;
            unread.end
        };
        for vector in load::<K, BATCH>(&keys[start..]) {
            distribute(vector, bar, keys, &mut open);
        }
    }
    let rest = load::<K, BATCH>(&keys[unread.start..]);
    let whole = unread.len() / K::LANES;
    for &key in &cast_slice::<_, K>(&rest)[whole * K::LANES..unread.len()] {
        (keys[open.start], keys[open.end - 1]) = (key, key);
        open = open.start + usize::from(key < pivot)..open.end - usize::from(key >= pivot);
    }
    // Whole vectors are open from here on, so the two ends overlap only when they are the same.
    for &vector in rest[..whole].iter().chain(held.as_flattened()) {
        distribute(vector, bar, keys, &mut open);
    }
    open.start
}

/// Writes it to both ends of the places that are `open`, and closes those that have got their key.
#[inline]
#[target_feature(enable = "avx2,popcnt")]
fn distribute<K: Key>(vector: __m256i, bar: __m256i, keys: &mut [K], open: &mut Range<usize>) {
    let below = _mm256_movemask_ps(cast(greater::<K>(bar, signed::<K>(vector)))) as u8;
    let order = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(cast(ORDERS[usize::from(below)])));
    let ordered = [_mm256_permutevar8x32_epi32(vector, order)];
    keys[open.start..][..K::LANES].copy_from_slice(cast_slice(&ordered));
    keys[open.end - K::LANES..][..K::LANES].copy_from_slice(cast_slice(&ordered));
    let lesser = below.count_ones() as usize / K::WORDS;
    *open = open.start + lesser..open.end + lesser - K::LANES;
}

#[inline]
#[target_feature(enable = "avx2")]
fn sort_short<K: Key>(keys: &mut [K], count: usize) {
    match count.div_ceil(K::LANES) {
        0..=2 => network::<K, 2>(keys),
        3..=4 => network::<K, 4>(keys),
        5..=8 => network::<K, 8>(keys),
        _ => network::<K, NETWORK>(keys),
    }
}

/// Sorts as many keys as fill its vectors. They are numbered down the lanes, so that few steps cross those.
#[target_feature(enable = "avx2")]
fn network<K: Key, const N: usize>(keys: &mut [K]) {
    if keys.len() < N * K::LANES {
        let mut padded = [splat(K::max_value()); N];
        let padded = cast_slice_mut::<_, K>(&mut padded);
        padded[..keys.len()].copy_from_slice(keys);
        network::<K, N>(padded);
        return keys.copy_from_slice(&padded[..keys.len()]);
    }
    let mut vectors = load::<K, N>(keys);
    vectors.iter_mut().for_each(|vector| *vector = signed::<K>(*vector));
    // Two sorted runs are merged by meeting their mirror images, and then at ever half the distance.
    macro_rules! merges {
        ($($mirror:literal $($distance:literal)*,)*) => {$(
            if $mirror < N * K::LANES {
                exchange::<K, N, $mirror>(&mut vectors);
                $(exchange::<K, N, $distance>(&mut vectors);)*
            }
        )*};
    }
    merges!(1, 3 1, 7 2 1, 15 4 2 1, 31 8 4 2 1, 63 16 8 4 2 1, 127 32 16 8 4 2 1,);
    (0..N.ilog2()).for_each(|_| riffle::<K, N>(&mut vectors));
    vectors.iter_mut().for_each(|vector| *vector = signed::<K>(*vector));
    keys[..N * K::LANES].copy_from_slice(cast_slice(&vectors));
}

/// Puts each two keys in order whose numbers differ in these `BITS`.
#[inline]
#[target_feature(enable = "avx2")]
fn exchange<K: Key, const N: usize, const BITS: usize>(vectors: &mut [__m256i; N]) {
    let [across, within] = [BITS % N, BITS / N * K::WORDS];
    let words = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    let partners = _mm256_xor_si256(words, _mm256_set1_epi32(within as i32));
    let upper = _mm256_cmpgt_epi32(words, partners);
    for index in 0..N {
        let other = index ^ across;
        if index <= other {
            let [x, y] = [vectors[index], _mm256_permutevar8x32_epi32(vectors[other], partners)];
            let [low, high] = match K::WORDS {
                1 => [_mm256_min_epi32(x, y), _mm256_max_epi32(x, y)],
                _ => swap_where(greater::<K>(x, y), x, y),
            };
            let [own, others] = swap_where(upper, low, high);
            vectors[other] = _mm256_permutevar8x32_epi32(others, partners);
            vectors[index] = own;
        }
    }
}

/// Takes keys from the two halves in turn.
#[inline]
#[target_feature(enable = "avx2")]
fn riffle<K: Key, const N: usize>(vectors: &mut [__m256i; N]) {
    let before = *vectors;
    for index in 0..N / 2 {
        let [x, y] = [before[index], before[index + N / 2]];
        let [low, high] = match K::WORDS {
            1 => [_mm256_unpacklo_epi32(x, y), _mm256_unpackhi_epi32(x, y)],
            _ => [_mm256_unpacklo_epi64(x, y), _mm256_unpackhi_epi64(x, y)],
        };
        vectors[2 * index] = _mm256_permute2x128_si256::<0x20>(low, high);
        vectors[2 * index + 1] = _mm256_permute2x128_si256::<0x31>(low, high);
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn swap_where(mask: __m256i, x: __m256i, y: __m256i) -> [__m256i; 2] {
    [_mm256_blendv_epi8(x, y, mask), _mm256_blendv_epi8(y, x, mask)]
}

/// Of `signed` keys.
#[inline]
#[target_feature(enable = "avx2")]
fn greater<K: Key>(x: __m256i, y: __m256i) -> __m256i {
    if K::WORDS == 1 { _mm256_cmpgt_epi32(x, y) } else { _mm256_cmpgt_epi64(x, y) }
}

/// To signed numbers of the same order, which alone AVX2 compares, or back.
#[inline]
#[target_feature(enable = "avx2")]
fn signed<K: Key>(vector: __m256i) -> __m256i {
    _mm256_xor_si256(vector, splat(!(K::max_value() >> 1)))
}

#[inline]
#[target_feature(enable = "avx2")]
fn splat<K: Key>(key: K) -> __m256i {
    if K::WORDS == 1 { _mm256_set1_epi32(cast(key)) } else { _mm256_set1_epi64x(cast(key)) }
}

#[inline(always)]
fn load<K: Key, const N: usize>(keys: &[K]) -> [__m256i; N] {
    pod_read_unaligned(cast_slice(&keys[..N * K::LANES]))
}

#[cfg(test)]
mod tests {
    use num_traits::AsPrimitive;

    use super::*;
    use crate::testing::noise;

    fn check<K: Key + std::fmt::Debug>()
    where
        u64: AsPrimitive<K>,
    {
        let Some(quicksort) = Quicksort::<K>::new(Instructions::best()) else { return };
        let kinds: [fn(u64, u64) -> u64; 6] = [
            |_, drawn| drawn,
            |_, drawn| drawn >> 62,
            |_, drawn| !(drawn >> 63),
            |_, _| u64::MAX,
            |index, _| !index,
            |index, _| index % 37,
        ];
        for (length, kind) in (0..700).chain([30_001]).flat_map(|n| kinds.map(|kind| (n, kind))) {
            let drawn = noise(length, length).into_iter().map(|x| (x * 1e7) as i64 as u64);
            let drawn = drawn.map(|x| x.wrapping_mul(0x9E37_79B9_7F4A_7C15));
            let keys: Vec<K> = (0..).zip(drawn).map(|(index, x)| kind(index, x).as_()).collect();
            let [mut expected, mut whole, mut halves] = [keys.clone(), keys.clone(), keys];
            expected.sort_unstable();
            quicksort.sort(&mut whole);
            let middle = quicksort.halve(&mut halves);
            halves[..middle].sort_unstable();
            halves[middle..].sort_unstable();
            assert_eq!([&whole, &halves], [&expected; 2]);
        }
    }

    #[test]
    fn keys_of_every_length_and_kind_are_sorted() {
        check::<u32>();
        check::<u64>();
    }
}
