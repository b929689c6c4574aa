//! Sorting numbers of 32 and 64 bits along the last axis. NaN is greatest, both zeros are equal, and ties keep their order.
//!
//! Each element becomes an unsigned integer of the same order, which sorts without a comparator.

mod integers;
mod network;
#[cfg(target_arch = "x86_64")]
mod quicksort;

use bytemuck::{Pod, bytes_of};
use smallvec::SmallVec;

use crate::context::{Context, Threads};
use crate::dtype::{DType, with_type};
use crate::error::{Result, require};
use crate::memory::Charge;
use crate::shape::{Input, Output, Shape};
use crate::simd::vectorised;
use integers::{Integer, MIN_TASK};
use network::Network;

/// Fewer rows do not fill the vectors of a network.
const LEAST_ROWS: usize = 64;

trait Keyed: Pod + Send + Sync + PartialOrd {
    type Key: Integer + Into<u64>;
    /// A key above an index, so that ties are ordered too.
    type Pair: Integer;

    /// Equal elements have one key.
    fn key(self) -> Self::Key;
    fn from_key(key: Self::Key) -> Self;
    fn pair(key: Self::Key, index: usize) -> Self::Pair;
    fn index(pair: Self::Pair) -> usize;

    /// Elements that are equal to some with other bits.
    const AMBIGUOUS: &'static [Self];
}

macro_rules! keyed {
    ($type:ty, $key:ty, $pair:ty, $to:expr, $from:expr, $ambiguous:expr) => {
        impl Keyed for $type {
            type Key = $key;
            type Pair = $pair;

            #[inline(always)]
            fn key(self) -> $key {
                $to(self)
            }
            #[inline(always)]
            fn from_key(key: $key) -> Self {
                $from(key)
            }
            #[inline(always)]
            fn pair(key: $key, index: usize) -> $pair {
                <$pair>::from(key) << 32 | index as $pair
            }
            fn index(pair: $pair) -> usize {
                pair as u32 as usize
            }
            const AMBIGUOUS: &'static [Self] = &$ambiguous;
        }
    };
}

macro_rules! keyed_by_width {
    ($unsigned:ty, $signed:ty, $float:ty, $pair:ty) => {
        const _: () = {
            const SIGN: $unsigned = 1 << (<$unsigned>::BITS - 1);

            #[inline(always)]
            fn float_key(x: $float) -> $unsigned {
                let size = x.to_bits() & !SIGN;
                let signed = if x.to_bits() == size { SIGN + size } else { SIGN - size };
                if size > <$float>::INFINITY.to_bits() { <$unsigned>::MAX } else { signed }
            }

            #[inline(always)]
            fn float_of(key: $unsigned) -> $float {
                <$float>::from_bits(if key >= SIGN { key - SIGN } else { (SIGN - key) | SIGN })
            }

            keyed!($unsigned, $unsigned, $pair, |x| x, |key| key, []);
            keyed!(
                $signed,
                $unsigned,
                $pair,
                |x| x as $unsigned ^ SIGN,
                |k| (k ^ SIGN) as $signed,
                []
            );
            keyed!($float, $unsigned, $pair, float_key, float_of, [0.0, <$float>::NAN]);
        };
    };
}

keyed_by_width!(u32, i32, f32, u64);
keyed_by_width!(u64, i64, f64, u128);

#[inline(always)]
fn directed<T: Keyed>(key: T::Key, descending: bool) -> T::Key {
    if descending { !key } else { key }
}

pub fn sort(context: Context, descending: bool, x: &Input, out: Output) -> Result<()> {
    require!(x.shape == out.shape, "cannot sort {} into {}", x.shape, out.shape);
    with_type!(x.shape.dtype(), T in [f32, f64, i32, i64, u32, u64] => sort_of::<T>(context, x, out, descending))
}

fn sort_of<T: Keyed>(context: Context, x: &Input, out: Output, descending: bool) -> Result<()> {
    let copied = if size_of::<T>() == 4 { width(&x.shape) } else { 0 };
    let Context { threads, instructions, .. } = context;
    let _charge = charge_for_rows::<T>(threads, x, copied)?;
    let network = network_for::<T::Key>(context, x);
    let together = |x: &[T], out: &mut [T]| {
        // A key has lost what tells a negative zero, or one NaN from another.
        let is_lost = |x: &T| bytes_of(&T::from_key(x.key())) != bytes_of(x);
        let any_lost = || x.iter().fold(false, |any, x| any | is_lost(x));
        let network = network.as_ref().filter(|_| !vectorised(any_lost))?;
        let key = |x: T, _index| directed::<T>(x.key(), descending);
        network.sort(instructions, x, out, key, |key| T::from_key(directed::<T>(key, descending)));
        Some(())
    };
    rows(threads, x, out, together, |threads, row: &[T], out: &mut [T]| {
        let keys: &mut [T::Key] = bytemuck::cast_slice_mut(out);
        vectorised(
            #[inline(always)]
            || {
                keys.iter_mut()
                    .zip(row)
                    .for_each(|(key, x)| *key = directed::<T>(x.key(), descending))
            },
        );
        integers::sort(threads, instructions, keys);

        let run_of = |x: &T| {
            let key = directed::<T>(x.key(), descending);
            keys.partition_point(|&other| other < key)..keys.partition_point(|&other| other <= key)
        };
        let runs: SmallVec<[_; 2]> = T::AMBIGUOUS.iter().map(|x| (x.key(), run_of(x))).collect();
        vectorised(
            #[inline(always)]
            || {
                for element in out.iter_mut() {
                    *element = T::from_key(directed::<T>(bytemuck::cast(*element), descending));
                }
            },
        );
        for (key, run) in runs.into_iter().filter(|(_, run)| !run.is_empty()) {
            let originals = row.iter().filter(|x| x.key() == key);
            out[run].iter_mut().zip(originals).for_each(|(element, &x)| *element = x);
        }
    })
}

/// The indices are s32.
pub fn argsort(context: Context, descending: bool, x: &Input, out: Output) -> Result<()> {
    require!(check_indices(&x.shape, &out.shape)? == width(&x.shape), "expected every index");
    with_type!(x.shape.dtype(), T in [f32, f64, i32, i64, u32, u64] => argsort_of::<T>(context, x, out, descending))
}

fn argsort_of<T: Keyed>(context: Context, x: &Input, out: Output, descending: bool) -> Result<()> {
    let Context { threads, instructions, .. } = context;
    let _charge = charge_for_rows::<u64>(threads, x, width(&x.shape))?;
    let together = indices_by_network(context, x, descending);
    rows(threads, x, out, together, |threads, row: &[T], out| {
        let key = |x: &T| -> u64 { directed::<T>(x.key(), descending).into() };
        // The indices take the lowest bits. Those that all keys share make room for them.
        let indices = row.len().next_power_of_two() as u64 - 1;
        let mut packed = SmallVec::<[u64; 32]>::new();
        assert!(packed.try_reserve_exact(row.len()).is_ok(), "out of memory");
        packed.resize(row.len(), 0);
        let shared = vectorised(
            #[inline(always)]
            || {
                let shared =
                    row.iter().fold(1, |all, x| all | (key(x) ^ key(&row[0]))).leading_zeros();
                for (index, (to, x)) in packed.iter_mut().zip(row).enumerate() {
                    *to = key(x) << shared & !indices | index as u64;
                }
                shared
            },
        );
        integers::sort(threads, instructions, &mut packed);
        if shared < indices.count_ones() {
            // Where only the bits that were cut off tell keys apart, those take the place of the others.
            let bits = indices.count_ones();
            for run in packed.chunk_by_mut(|a, b| a ^ b <= indices).filter(|run| run.len() > 1) {
                for one in run.iter_mut() {
                    let index = *one & indices;
                    *one = (key(&row[index as usize]) << shared & indices) << bits | index;
                }
                integers::sort(threads, instructions, run);
            }
        }
        out.iter_mut().zip(&packed).for_each(|(index, one)| *index = (one & indices) as i32);
    })
}

/// Gives the indices of the greatest elements, as many as the result has room for.
pub fn top_k(context: Context, x: &Input, out: Output) -> Result<()> {
    check_indices(&x.shape, &out.shape)?;
    with_type!(x.shape.dtype(), T in [f32, f64, i32, i64, u32, u64] => top_k_of::<T>(context, x, out))
}

/// Keeps the best so far, and skips each block that has nothing to beat the worst of them.
fn top_k_of<T: Keyed>(context: Context, x: &Input, out: Output) -> Result<()> {
    const BLOCK: usize = 32;
    const FEW: usize = 8;

    let Context { threads, instructions, .. } = context;
    let _charge = charge_for_rows::<T::Pair>(threads, x, 2 * width(&out.shape))?;
    let together = indices_by_network(context, x, true);
    rows(threads, x, out, together, |threads, row: &[T], out| {
        let k = out.len();
        let pair = |index: usize| T::pair(!row[index].key(), index);
        let mut best: SmallVec<[_; 2 * BLOCK]> = (0..k).map(pair).collect();
        if k <= FEW && row.len() <= FEW * BLOCK / k {
            best.sort_unstable();
            (k..row.len()).for_each(|index| insert(&mut best, pair(index)));
            return write_indices::<T>(&best, out);
        }
        let mut bar = row[..k].iter().map(|x| x.key()).min().expect("rows are not empty");
        vectorised(
            #[inline(always)]
            || {
                for (start, block) in (k..).step_by(BLOCK).zip(row[k..].chunks(BLOCK)) {
                    if block.iter().fold(false, |any, x| any | (x.key() > bar)) {
                        let indices = start..start + block.len();
                        best.extend(indices.filter(|&index| row[index].key() > bar).map(pair));
                        if best.len() >= 2 * k {
                            bar = row[T::index(*best.select_nth_unstable(k - 1).1)].key();
                            best.truncate(k);
                        }
                    }
                }
            },
        );
        integers::sort(threads, instructions, &mut best);
        write_indices::<T>(&best, out);
    })
}

/// For many rows that are short. Wider keys fill fewer lanes, so their rows have to be shorter.
fn network_for<Key>(context: Context, x: &Input) -> Option<Network> {
    let length = width(&x.shape);
    let longest = match size_of::<Key>() {
        4 => network::LONGEST,
        8 => network::LONGEST / 2,
        _ => network::LONGEST / 8,
    };
    let is_short = (2..=longest).contains(&length);
    (is_short && context.pays(x.shape.count() / length, LEAST_ROWS)).then(|| Network::new(length))
}

fn indices_by_network<T: Keyed>(
    context: Context,
    x: &Input,
    descending: bool,
) -> impl Fn(&[T], &mut [i32]) -> Option<()> + use<T> {
    let network = network_for::<T::Pair>(context, x);
    let instructions = context.instructions;
    move |x, out| {
        let pair = |x: T, index| T::pair(directed::<T>(x.key(), descending), index);
        network.as_ref()?.sort(instructions, x, out, pair, |pair| T::index(pair) as i32);
        Some(())
    }
}

/// Into a sorted list, whose greatest drops out. It has no branch to guess wrong.
fn insert<T: Copy + Ord>(sorted: &mut [T], mut new: T) {
    for old in sorted {
        (*old, new) = (new.min(*old), new.max(*old));
    }
}

/// For so many items in each of the rows that are worked on at once.
fn charge_for_rows<Item>(threads: Threads, x: &Input, count: usize) -> Result<Charge> {
    let rows = x.shape.count() / width(&x.shape).max(1);
    Charge::of(rows.min(threads.count()) * count * size_of::<Item>())
}

fn write_indices<T: Keyed>(pairs: &[T::Pair], out: &mut [i32]) {
    out.iter_mut().zip(pairs).for_each(|(index, &pair)| *index = T::index(pair) as i32);
}

fn width(shape: &Shape) -> usize {
    shape.dims().last().map_or(1, |&last| last as usize)
}

/// Returns how many indices each row has.
fn check_indices(x: &Shape, indices: &Shape) -> Result<usize> {
    let [rows, index_rows] = [x, indices].map(|shape| shape.dims().split_last().map(|all| all.1));
    require!(
        indices.dtype() == DType::S32
            && rows == index_rows
            && (width(indices)..=i32::MAX as usize).contains(&width(x)),
        "{indices} cannot hold indices into the rows of {x}"
    );
    Ok(width(indices))
}

/// Many rows are divided among the threads. A few get all the threads, one after another.
/// Those that are not done `together` are done `each` alone.
fn rows<T: Keyed, Out: Pod + Send>(
    threads: Threads,
    x: &Input,
    out: Output,
    together: impl Fn(&[T], &mut [Out]) -> Option<()> + Sync,
    each: impl Fn(Threads, &[T], &mut [Out]) + Sync,
) -> Result<()> {
    if out.shape.count() == 0 {
        return Ok(());
    }
    let width_in = width(&x.shape);
    let width_out = width(&out.shape);
    // The padding at the end of a batch is equal rows, of which only the first is sorted.
    let mut backwards = x.bytes.rchunks(width_in * size_of::<T>());
    let last = backwards.next();
    let count = x.shape.count() / width_in - backwards.take_while(|&row| Some(row) == last).count();
    let x = &x.elements::<T>()?[..count * width_in];
    let (out, repeats) = out.elements::<Out>()?.split_at_mut(count * width_out);
    let parts = threads.parts(x.len(), MIN_TASK);
    let in_turn = |threads: Threads, x: &[T], out: &mut [Out]| {
        if together(x, out).is_none() {
            let rows = x.chunks(width_in).zip(out.chunks_mut(width_out));
            rows.for_each(|(x, out)| each(threads, x, out));
        }
    };
    if count < parts {
        in_turn(threads, x, out);
    } else {
        let step = count.div_ceil(threads.tasks(x.len(), MIN_TASK));
        let groups = x.chunks(step * width_in).zip(out.chunks_mut(step * width_out));
        threads.each(groups, |(x, out)| in_turn(Threads::ONE, x, out));
    }
    for row in repeats.chunks_mut(width_out) {
        row.copy_from_slice(&out[out.len() - width_out..]);
    }
    Ok(())
}
