//! Rounds a row on the left to bytes, with a scale for each group.

use std::ops::RangeInclusive;

use bytemuck::cast_slice_mut;

use super::format::{GROUP, GROUP_STEPS, GROUP_WORDS, OFFSET};
use super::pack::{extent, magnitude, rounded};
use crate::scratch::Scratch;
use crate::simd::{MOST_LANES, ROUND, Vector};

const LEVELS: f32 = i8::MAX as f32;
/// A row gets a remainder if its bytes err by more than this share of a typical element.
const MOST_NOISE: f32 = 0.125;
/// With an extent in here, a row's sums stay within f32 also before they are scaled by it.
const MODERATE: RangeInclusive<f32> = 1e-15..=1e15;

#[derive(Clone, Copy, Default)]
pub struct Extent {
    /// The largest magnitude of a row.
    pub size: f32,
    /// Whether outliers leave the row's bytes too coarse. What they miss then follows as a second
    /// row, half a stride on.
    pub has_remainder: bool,
}

impl Extent {
    /// Of [unscaled](Rounder::round_unscaled) words.
    pub const ONE: Self = Self { size: 1.0, has_remainder: false };
}

/// Holds a number for each group of a row.
pub struct Rounder {
    /// At first the largest magnitudes, and then their shares of the extent.
    scales: Scratch,
    /// The square of each turns a group into levels. That itself could overflow.
    roots: Scratch,
}

impl Rounder {
    pub fn new(depth: usize) -> Self {
        let count = (depth / GROUP).next_multiple_of(MOST_LANES);
        Self { scales: Scratch::new(count), roots: Scratch::new(count) }
    }

    /// `row` is whole groups, and `words` has room for them twice.
    #[inline(always)]
    pub fn round<V: Vector>(&mut self, zero: V, row: &[f32], words: &mut [f32]) -> Extent {
        let groups = row.as_chunks::<GROUP>().0;
        let (first, second) = words.as_chunks_mut::<GROUP_WORDS>().0.split_at_mut(groups.len());
        let extent = self.measure(zero, groups);
        self.write::<V, false>(zero, groups, 1.0, first);
        if extent.has_remainder {
            self.write::<V, true>(zero, groups, 1.0, second);
        }
        extent
    }

    /// Gives each group its whole scale, so that groups of different rows can be added up. Says whether
    /// that is possible, and fine enough without a remainder.
    #[inline(always)]
    pub fn round_unscaled<V: Vector>(&mut self, zero: V, row: &[f32], words: &mut [f32]) -> bool {
        let groups = row.as_chunks::<GROUP>().0;
        let Extent { size, has_remainder } = self.measure(zero, groups);
        self.write::<V, false>(zero, groups, size, words.as_chunks_mut().0);
        !has_remainder && (size == 0.0 || MODERATE.contains(&size))
    }

    #[inline(always)]
    fn measure<V: Vector>(&mut self, zero: V, groups: &[[f32; GROUP]]) -> Extent {
        for (some, largest) in groups.chunks(V::LANES).zip(self.scales.chunks_mut(V::LANES)) {
            store(largest_of_each(zero, some), largest);
        }
        let scales = &mut self.scales[..groups.len().next_multiple_of(V::LANES)];
        let (typical, largest) = survey(groups.as_flattened());
        let size = extent(largest).max(f32::MIN_POSITIVE);

        let mut squares = zero;
        for (scales, roots) in scales.chunks_mut(V::LANES).zip(self.roots.chunks_mut(V::LANES)) {
            let most = load(zero, scales);
            let scale = most / zero.splat(size);
            let root = zero.splat(LEVELS.sqrt()) / most.sqrt();
            store(V::select(most.equals(zero), zero, root), roots);
            store(scale, scales);
            squares = scale.mul_add(scale, squares);
        }

        // An error that is spread evenly over a step has a variance of a twelfth.
        let noise = (squares.sum().first() / groups.len() as f32 / 12.0).sqrt() / LEVELS;
        let has_remainder = noise > MOST_NOISE * (typical / size);
        Extent { size: extent(largest), has_remainder }
    }

    #[inline(always)]
    fn write<V: Vector, const REMAINDER: bool>(
        &self,
        zero: V,
        groups: &[[f32; GROUP]],
        factor: f32,
        out: &mut [[f32; GROUP_WORDS]],
    ) {
        let fineness = if REMAINDER { 2.0 * LEVELS } else { 1.0 };
        for (block, (groups, out)) in
            groups.chunks(V::LANES).zip(out.chunks_mut(V::LANES)).enumerate()
        {
            let mut sums = [zero; MOST_LANES];
            for (index, (group, words)) in groups.iter().zip(&mut *out).enumerate() {
                let root = zero.splat(self.roots[block * V::LANES + index]);
                let bytes: &mut [i8] = cast_slice_mut(words);
                for (elements, bytes) in group.chunks(V::LANES).zip(bytes.chunks_mut(V::LANES)) {
                    let exact = load(zero, elements) * root * root;
                    let exact = if REMAINDER {
                        (exact - rounded(exact)) * zero.splat(fineness)
                    } else {
                        exact
                    };
                    // SAFETY: a group's bytes are whole vectors.
                    unsafe { (exact + zero.splat(ROUND)).store_low_bytes(bytes.as_mut_ptr()) };
                    sums[index] = sums[index] + rounded(exact);
                }
            }
            let mut totals = [0.0; MOST_LANES];
            let sums = V::fold_each(
                sums,
                #[inline(always)]
                |x, y| x + y,
            );
            store(sums, &mut totals);
            for (index, (words, total)) in out.iter_mut().zip(totals).enumerate() {
                words[GROUP_STEPS] = self.scales[block * V::LANES + index] * (factor / fineness);
                // The sum is a whole number, which `ROUND` leaves in the lowest bits.
                let sum = (total + ROUND).to_bits().wrapping_sub(ROUND.to_bits());
                words[GROUP_STEPS + 1] =
                    f32::from_bits(sum.wrapping_neg().wrapping_mul(OFFSET.into()));
            }
        }
    }
}

/// A lane for each of at most so many groups.
#[inline(always)]
fn largest_of_each<V: Vector>(zero: V, groups: &[[f32; GROUP]]) -> V {
    // Negated, the largest magnitude is the least.
    let sign = zero.splat(-0.0);
    let mut least = [sign; MOST_LANES];
    for (least, group) in least.iter_mut().zip(groups) {
        for elements in group.chunks(V::LANES) {
            *least = least.lesser(load(zero, elements) | sign);
        }
    }
    V::fold_each(
        least,
        #[inline(always)]
        |x, y| x.lesser(y),
    ) ^ sign
}

/// The size of a typical element, and the bits of the largest. The first is about the geometric mean of
/// those that are not zero, since a float's bits are about its logarithm. It is infinite if there is none.
#[inline(always)]
fn survey(row: &[f32]) -> (f32, u32) {
    let mut sum = 0;
    let mut count = 0;
    let mut largest = 0;
    for run in row.chunks(1 << 15) {
        let [mut bits, mut nonzero] = [0, 0];
        for &x in run {
            bits += magnitude(x) >> 16;
            nonzero += magnitude(x).min(1);
            largest = largest.max(magnitude(x));
        }
        sum += u64::from(bits);
        count += u64::from(nonzero);
    }
    let mean = sum.checked_div(count).map(|mean| f32::from_bits((mean as u32) << 16));
    (mean.unwrap_or(f32::INFINITY), largest)
}

#[inline(always)]
fn load<V: Vector>(zero: V, from: &[f32]) -> V {
    // SAFETY: the slice is one vector long.
    unsafe { zero.load(from[..V::LANES].as_ptr()) }
}

#[inline(always)]
fn store<V: Vector>(vector: V, to: &mut [f32]) {
    // SAFETY: the slice is one vector long.
    unsafe { vector.store(to[..V::LANES].as_mut_ptr()) }
}
