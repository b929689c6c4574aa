//! Weights rounded to 8 bits, with a scale for each column.

use bytemuck::cast_slice_mut;

use super::exact::F32;
use crate::gemm::format::{Format, GROUP_WORDS, OFFSET, Scales, Traits, Word};
use crate::gemm::pack::{in_groups, nearest, store_extents, widened};
use crate::matrix::Matrix;
use crate::simd::Vector;

/// The integer that stands for the largest magnitude of a column.
pub const LEVELS: f32 = i8::MAX as f32;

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
        scales: Scales::Columns { levels: LEVELS },
    };

    #[inline(always)]
    fn pack<V: Vector>(zero: V, columns: Matrix, panel: &mut [u8]) {
        interleave::<2>(&mut widened(zero, columns), 0, panel);
    }

    #[inline(always)]
    unsafe fn load<V: Vector>(zero: V, step: *const u8) -> [V; 2] {
        // SAFETY: a step has two vectors' worth of columns.
        unsafe {
            [zero.load_i8_pairs(step.cast()), zero.load_i8_pairs(step.add(2 * V::LANES).cast())]
        }
    }
}

/// For bytes on the left too. A lane has four rows, and one instruction may do the work of all.
pub struct Int8Quads;

impl Format for Int8Quads {
    const TRAITS: Traits = Traits { word: Word::FourI8, block: 24 * GROUP_WORDS, ..Int8::TRAITS };

    #[inline(always)]
    fn pack<V: Vector>(zero: V, columns: Matrix, panel: &mut [u8]) {
        interleave::<4>(&mut in_groups(zero, columns), OFFSET, panel);
    }

    #[inline(always)]
    unsafe fn load<V: Vector>(zero: V, step: *const u8) -> [V; 2] {
        // SAFETY: its steps are as long as those of f32.
        unsafe { F32::load(zero, step) }
    }
}

/// Puts the levels of `ROWS` rows side by side for each column, with `offset` added.
#[inline(always)]
fn interleave<const ROWS: usize>(floats: &mut [f32], offset: u8, panel: &mut [u8]) {
    let (steps, extents) = panel.split_at_mut(floats.len());
    let width = extents.len() / size_of::<f32>();
    store_extents(floats, cast_slice_mut(extents));
    for (rows, step) in floats.chunks_exact(ROWS * width).zip(steps.chunks_exact_mut(ROWS * width))
    {
        for (column, bytes) in step.as_chunks_mut::<ROWS>().0.iter_mut().enumerate() {
            for (row, byte) in bytes.iter_mut().enumerate() {
                *byte = nearest(rows[row * width + column] * LEVELS) as u8 ^ offset;
            }
        }
    }
}
