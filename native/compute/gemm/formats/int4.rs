//! Weights rounded to 4 bits, with a scale for each group of rows. Only the tests have this format.
//! It shows that one with groups needs nothing but its file and its row.

use bytemuck::cast_slice_mut;

use crate::gemm::format::{Format, Scales, Traits, Word};
use crate::gemm::pack::widened;
use crate::matrix::Matrix;
use crate::simd::Vector;

const GROUP: usize = 32;

/// A byte is a column of the first vector, plus 16 times one of the second.
pub struct Int4;

impl Format for Int4 {
    const TRAITS: Traits = Traits {
        holds: &[],
        name: Some("int4"),
        bits: 4,
        word: Word::F32,
        block: GROUP,
        scales: Scales::EachBlock,
    };

    fn pack<V: Vector>(zero: V, columns: Matrix, mut panel: &mut [u8]) {
        let width = 2 * V::LANES;
        for group in widened(zero, columns)[..columns.sizes()[0] * width].chunks(GROUP * width) {
            let steps = panel.split_off_mut(..group.len() / 2).unwrap();
            let scales: &mut [f32] = cast_slice_mut(panel.split_off_mut(..4 * width).unwrap());
            for (column, scale) in scales.iter_mut().enumerate() {
                let sizes = group[column..].iter().step_by(width).map(|x| x.abs());
                *scale = sizes.fold(f32::MIN_POSITIVE, f32::max) / 7.0;
            }
            for (step, row) in steps.chunks_mut(V::LANES).zip(group.chunks(width)) {
                let level = |column: usize| (row[column] / scales[column]).round() as i8;
                for (lane, byte) in step.iter_mut().enumerate() {
                    *byte = (level(lane) + 16 * level(V::LANES + lane)) as u8;
                }
            }
        }
    }

    unsafe fn load<V: Vector>(zero: V, step: *const u8) -> [V; 2] {
        // SAFETY: a step has a byte for each lane.
        let bytes = unsafe { zero.load_i8(step.cast()) };
        let round = zero.splat(12_582_912.0);
        let second = bytes / zero.splat(16.0) + round - round;
        [bytes - second * zero.splat(16.0), second]
    }
}
