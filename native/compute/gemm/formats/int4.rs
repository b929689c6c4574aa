//! Weights rounded to 4 bits, with a scale for each group of 32 in a column.

use bytemuck::cast_slice_mut;

use crate::gemm::format::{Format, GROUP, GROUP_WORDS, OFFSET, Scales, Traits, Word};
use crate::gemm::pack::{in_groups, store_extents};
use crate::matrix::Matrix;
use crate::simd::{Lanes, Vector};

/// What the four bits stand for. Most weights are small, so levels that lie closer there lose less
/// than even ones. These are the Lloyd-Max levels for groups of normal numbers, with the largest at -128.
pub const LEVELS: [i8; 16] =
    [-128, -103, -83, -66, -51, -38, -25, -12, 0, 13, 26, 40, 55, 71, 90, 113];
/// A group's largest weight is tried at each of these, and the least error wins.
const CANDIDATES: [f32; 6] = [-128.0, -120.0, -136.0, -112.0, -144.0, 113.0];

/// A byte has a column of the first vector in its low half, and one of the second in its high.
pub struct Int4;

impl Format for Int4 {
    const TRAITS: Traits = Traits {
        holds: &[],
        name: Some("int4"),
        bits: 4,
        word: Word::FourI8,
        block: 24 * GROUP_WORDS,
        scales: Scales::Groups { levels: 1.0 },
    };

    #[inline(always)]
    fn pack<V: Vector>(zero: V, columns: Matrix, panel: &mut [u8]) {
        let width = 2 * V::LANES;
        let mut floats = in_groups(zero, columns);
        let (groups, extents) = panel.split_at_mut(panel.len() - width * size_of::<f32>());
        store_extents(&mut floats, cast_slice_mut(extents));
        let groups = cast_slice_mut::<_, f32>(groups);
        let size = Self::TRAITS.size(GROUP_WORDS, width) / size_of::<f32>();
        groups.fill(0.0);

        for (rows, out) in floats.chunks_exact(GROUP * width).zip(groups.chunks_exact_mut(size)) {
            for half in 0..2 {
                let mut weights = [zero; GROUP];
                for (weight, row) in weights.iter_mut().zip(rows.chunks_exact(width)) {
                    // SAFETY: a row has two vectors.
                    *weight = unsafe { zero.load(row.as_ptr().add(half * V::LANES)) };
                }
                let [factor, scale] = best_scale(&mut weights);
                let mut put = |vector: usize, bits: V| {
                    let to = out[vector * V::LANES..][..V::LANES].as_mut_ptr();
                    // SAFETY: the slice is one vector long.
                    unsafe { (zero.load(to) | bits).store(to) };
                };
                for (row, &weight) in weights.iter().enumerate() {
                    let index = nearest(weight * factor, |index| zero.bits(index as u32));
                    put(row / 4, index.shift_left((8 * (row % 4) + 4 * half) as u32));
                }
                put(GROUP / 4, scale.shift_right(16 - 16 * half as u32));
            }
        }
    }

    #[inline(always)]
    unsafe fn load<V: Vector>(zero: V, step: *const u8) -> [V; 2] {
        // SAFETY: a step has one vector of lanes.
        let bytes = unsafe { zero.load(step.cast()) };
        let unsigned = LEVELS.map(|level| level as u8 ^ OFFSET);
        let low_halves = zero.bits(0x0F0F_0F0F);
        [
            (bytes & low_halves).look_up(&unsigned),
            (bytes.shift_right(4) & low_halves).look_up(&unsigned),
        ]
    }
}

/// What `of` gives for the index of the nearest level.
#[inline(always)]
fn nearest<V: Lanes>(x: V, of: impl Fn(usize) -> V) -> V {
    let mut found = of(0);
    for index in 1..LEVELS.len() {
        let middle = (f32::from(LEVELS[index - 1]) + f32::from(LEVELS[index])) / 2.0;
        found = V::select(x.splat(middle).less(x), of(index), found);
    }
    found
}

/// Divides each lane's weights by their largest. Gives the factor that then turns them into levels,
/// and the bf16 that turns those back into the weights as they were.
#[inline(always)]
fn best_scale<V: Lanes>(weights: &mut [V; GROUP]) -> [V; 2] {
    let zero = weights[0].splat(0.0);
    let size = |x: V| x & zero.bits(0x7FFF_FFFF);
    let mut largest = zero.splat(1e-30);
    for &weight in &*weights {
        largest = V::select(size(largest).less(size(weight)), weight, largest);
    }
    let mut squares = zero.splat(1e-30);
    for weight in &mut *weights {
        *weight = *weight / largest;
        squares = squares + *weight * *weight;
    }
    // A model suffers more from the error of a large weight.
    let mut importance = [zero; GROUP];
    for (importance, &weight) in importance.iter_mut().zip(&*weights) {
        *importance = (squares / zero.splat(GROUP as f32) + weight * weight).sqrt();
    }

    let [mut factor, mut step, mut explained] = [zero; 3];
    for candidate in CANDIDATES {
        let candidate = zero.splat(candidate);
        let [mut products, mut squares] = [zero; 2];
        for (&weight, &importance) in weights.iter().zip(&importance) {
            let level = nearest(weight * candidate, |index| zero.splat(LEVELS[index].into()));
            products = products + importance * level * weight;
            squares = squares + importance * level * level;
        }
        // By least squares. In a tie, the first candidate's step is the exact one.
        let its_step = products / squares;
        let is_better = (explained * zero.splat(1.00001)).less(products * its_step);
        factor = V::select(is_better, candidate, factor);
        step = V::select(is_better, its_step, step);
        explained = V::select(is_better, products * its_step, explained);
    }
    [factor, (step * largest).rounded_to_bf16()]
}
