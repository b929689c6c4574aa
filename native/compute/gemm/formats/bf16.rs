//! Weights in bf16, two to a lane.

use bytemuck::cast_slice_mut;

use super::exact::F32;
use crate::dtype::DType;
use crate::gemm::format::{Format, Traits, Word};
use crate::gemm::pack::widened;
use crate::matrix::Matrix;
use crate::simd::Vector;

/// A lane has a column of the first vector in its low half, and one of the second in its high.
pub struct Bf16;

impl Format for Bf16 {
    const TRAITS: Traits =
        Traits { name: Some("bf16"), ..Traits::floats(&[DType::Bf16, DType::U8, DType::Pred], 16) };

    #[inline(always)]
    fn pack<V: Vector>(zero: V, columns: Matrix, panel: &mut [u8]) {
        join_bf16(zero, &widened(zero, columns), V::LANES, cast_slice_mut(panel));
    }

    #[inline(always)]
    unsafe fn load<V: Vector>(zero: V, step: *const u8) -> [V; 2] {
        // SAFETY: a step has one vector of lanes.
        unsafe { zero.load(step.cast()) }.bf16_halves()
    }
}

/// For bf16 on the left too. A lane has two rows, and one instruction does the work of both.
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub struct Bf16Pairs;

impl Format for Bf16Pairs {
    const TRAITS: Traits = Traits { word: Word::TwoBf16, ..Bf16::TRAITS };

    #[inline(always)]
    fn pack<V: Vector>(zero: V, columns: Matrix, panel: &mut [u8]) {
        join_bf16(zero, &widened(zero, columns), 2 * V::LANES, cast_slice_mut(panel));
    }

    #[inline(always)]
    unsafe fn load<V: Vector>(zero: V, step: *const u8) -> [V; 2] {
        // SAFETY: its steps are as long as those of f32.
        unsafe { F32::load(zero, step) }
    }
}

/// Makes one word of each float in a run of `length`, and of the one `length` further on.
#[inline(always)]
fn join_bf16<V: Vector>(zero: V, floats: &[f32], length: usize, words: &mut [f32]) {
    for (runs, words) in floats.chunks_exact(2 * length).zip(words.chunks_exact_mut(length)) {
        for at in (0..length).step_by(V::LANES) {
            // SAFETY: `length` is a number of whole vectors.
            unsafe {
                let low = zero.load(runs.as_ptr().add(at)).rounded_to_bf16();
                let high = zero.load(runs.as_ptr().add(length + at)).rounded_to_bf16();
                (low.shift_right(16) | high).store(words.as_mut_ptr().add(at));
            }
        }
    }
}
