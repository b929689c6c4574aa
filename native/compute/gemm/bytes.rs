//! Rounds a row on the left to bytes, with a scale for each group.

use std::ops::RangeInclusive;

use bytemuck::cast_slice_mut;

use super::format::{GROUP, GROUP_STEPS, GROUP_WORDS, OFFSET};
use super::pack::extent;
use crate::scratch::Scratch;
use crate::simd::{MOST_LANES, ROUND, Vector};

const LEVELS: f32 = i8::MAX as f32;
/// A row gets a remainder if its bytes err by more than this share of a typical element.
pub const MOST_NOISE: f32 = 0.125;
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
        let mut survey = Survey { largest: zero, bits: zero, count: zero };
        let blocks = self.scales.chunks_mut(V::LANES).zip(self.roots.chunks_mut(V::LANES));
        for (some, (scales, roots)) in groups.chunks(V::LANES).zip(blocks) {
            let most = survey.add(some);
            let root = zero.splat(LEVELS.sqrt()) / most.sqrt();
            store(V::select(most.equals(zero), zero, root), roots);
            store(most, scales);
        }
        let size = extent(survey.largest());
        let divisor = zero.splat(size.max(f32::MIN_POSITIVE));

        let mut squares = zero;
        for scales in self.scales.chunks_mut(V::LANES).take(groups.len().div_ceil(V::LANES)) {
            let scale = load(zero, scales) / divisor;
            store(scale, scales);
            squares = scale.mul_add(scale, squares);
        }

        // An error that is spread evenly over a step has a variance of a twelfth.
        let most_noise = MOST_NOISE * LEVELS * (survey.typical() / divisor.first());
        let most_squares = most_noise * most_noise * 12.0 * groups.len() as f32;
        Extent { size, has_remainder: squares.sum().first() > most_squares }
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
        let mut sums = [zero; MOST_LANES];
        let blocks = self.scales.chunks(V::LANES).zip(self.roots.chunks(V::LANES));
        for ((groups, out), (scales, roots)) in
            groups.chunks(V::LANES).zip(out.chunks_mut(V::LANES)).zip(blocks)
        {
            for ((group, words), (&root, sum)) in
                groups.iter().zip(&mut *out).zip(roots.iter().zip(&mut sums))
            {
                let root = zero.splat(root);
                let bytes: &mut [i8] = cast_slice_mut(words);
                *sum = zero;
                for (elements, bytes) in group.chunks(V::LANES).zip(bytes.chunks_mut(V::LANES)) {
                    let half_way = load(zero, elements) * root;
                    let mut level = half_way.mul_add(root, zero.splat(ROUND));
                    if REMAINDER {
                        let missed = half_way.mul_add(root, zero.splat(ROUND) - level);
                        level = missed.mul_add(zero.splat(fineness), zero.splat(ROUND));
                    }
                    // SAFETY: a group's bytes are whole vectors.
                    unsafe { level.store_low_bytes(bytes.as_mut_ptr()) };
                    *sum = sum.add_integers(level);
                }
            }
            let mut totals = [0.0; MOST_LANES];
            store(
                V::fold_each(
                    sums,
                    #[inline(always)]
                    |x, y| x.add_integers(y),
                ),
                &mut totals,
            );
            for (words, (scale, total)) in out.iter_mut().zip(scales.iter().zip(&totals)) {
                // Each level came with the bits of `ROUND`.
                let negated =
                    ROUND.to_bits().wrapping_mul(GROUP as u32).wrapping_sub(total.to_bits());
                let offset = f32::from_bits(negated.wrapping_mul(OFFSET.into()));
                // Plain stores would be joined into scatters, which are slower.
                // SAFETY: both addresses are those of borrowed elements.
                unsafe {
                    (&raw mut words[GROUP_STEPS]).write_volatile(scale * (factor / fineness));
                    (&raw mut words[GROUP_STEPS + 1]).write_volatile(offset);
                }
            }
        }
    }
}

/// What each lane has seen of a row's magnitudes. They are compared as integers, which puts NaN on top.
struct Survey<V> {
    largest: V,
    /// The sum of their high halves, and how many are not zero.
    bits: V,
    count: V,
}

impl<V: Vector> Survey<V> {
    /// Gives the largest magnitude of each group, in a lane of its own.
    #[inline(always)]
    fn add(&mut self, groups: &[[f32; GROUP]]) -> V {
        let zero = self.count.bits(0);
        let mut each = [zero; MOST_LANES];
        let [mut bits, mut count] = [zero; 2];
        for (most, group) in each.iter_mut().zip(groups) {
            for (index, elements) in group.chunks(V::LANES).enumerate() {
                let size = load(zero, elements) & zero.bits(0x7FFF_FFFF);
                *most = if index == 0 { size } else { most.max_integers(size) };
                bits = bits.add_integers(size.shift_right(16));
                count =
                    count.add_integers(size.add_integers(zero.bits(0x7FFF_FFFF)).shift_right(31));
            }
        }
        let most = V::fold_each(
            each,
            #[inline(always)]
            |x, y| x.max_integers(y),
        );
        self.largest = self.largest.max_integers(most);
        self.bits = self.bits + bits.integers_to_floats();
        self.count = self.count + count.integers_to_floats();
        most
    }

    #[inline(always)]
    fn largest(&self) -> u32 {
        self.largest
            .fold(
                #[inline(always)]
                |x, y| x.max_integers(y),
            )
            .first()
            .to_bits()
    }

    /// About the geometric mean of those that are not zero, since a float's bits are about its logarithm.
    #[inline(always)]
    fn typical(&self) -> f32 {
        let mean = self.bits.sum().first() / self.count.sum().first().max(1.0);
        f32::from_bits((mean as u32) << 16)
    }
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
