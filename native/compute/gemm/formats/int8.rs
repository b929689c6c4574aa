//! Weights rounded to 8 bits, with a scale for each column.

use bytemuck::cast_slice_mut;

use crate::gemm::format::{Format, Scales, Traits, Word};
use crate::gemm::pack::{extent, magnitude, nearest, widened};
use crate::matrix::Matrix;
use crate::simd::{MOST_LANES, Vector};

/// The integer that stands for the largest magnitude of a column.
const LEVELS: f32 = i8::MAX as f32;

/// A lane has two rows.
pub struct Int8;

impl Format for Int8 {
    const TRAITS: Traits = Traits {
        holds: &[],
        name: Some("int8"),
        bits: 8,
        word: Word::TwoI16,
        // The sum of this many pairs of products of i16 and i8 fits in an i32.
        block: 256,
        scales: Scales::AtEnd { levels: LEVELS },
    };

    #[inline(always)]
    fn pack<V: Vector>(zero: V, columns: Matrix, panel: &mut [u8]) {
        let width = 2 * V::LANES;
        let floats = widened(zero, columns);
        let (steps, extents) = panel.split_at_mut(floats.len());
        let mut largest = [0; 2 * MOST_LANES];
        for row in floats.chunks_exact(width) {
            largest.iter_mut().zip(row).for_each(|(most, &x)| *most = magnitude(x).max(*most));
        }
        let quantised = |x: f32, most: u32| nearest(x / f32::from_bits(most) * LEVELS) as u8;
        for (rows, step) in floats.chunks_exact(2 * width).zip(steps.chunks_exact_mut(2 * width)) {
            for column in 0..width {
                step[2 * column] = quantised(rows[column], largest[column]);
                step[2 * column + 1] = quantised(rows[width + column], largest[column]);
            }
        }
        for (to, most) in cast_slice_mut(extents).iter_mut().zip(largest) {
            *to = extent(most);
        }
    }

    #[inline(always)]
    unsafe fn load<V: Vector>(zero: V, step: *const u8) -> [V; 2] {
        // SAFETY: a step has two vectors' worth of columns.
        unsafe {
            [zero.load_i8_pairs(step.cast()), zero.load_i8_pairs(step.add(2 * V::LANES).cast())]
        }
    }
}
