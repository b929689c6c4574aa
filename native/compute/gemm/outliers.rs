//! Weights whose outliers would leave the others too few of int8's levels. They stay as they are.
//!
//! The first 3x3 window of ResNet-50 is like that. Alone in int8, it changes the choice for one picture in ten.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::bytes::MOST_NOISE;
use super::formats::int8::LEVELS;
use super::pack::{extent, magnitude, widened};
use crate::context::Context;
use crate::matrix::Matrix;
use crate::memory::{Form, Keep};
use crate::simd::{MOST_LANES, Vector, Work};
use crate::view::View;

const WIDTH: usize = 2 * MOST_LANES;

/// Whether the format is int8, and would make over a quarter of the columns coarse.
pub fn spoil(context: Context, format: Option<&[u8]>, weights: &View) -> bool {
    if format != Some(b"int8") {
        return false;
    }
    let matrix = weights.matrix(0);
    let ([depth, columns], [down, across]) = (matrix.sizes(), matrix.strides());
    let look = || {
        let coarse = AtomicUsize::new(0);
        context.threads.for_each(columns.div_ceil(WIDTH), |task| {
            let some = task * WIDTH..columns.min((task + 1) * WIDTH);
            let count = context.instructions.run(CountCoarse(matrix.part(&(0..depth), &some)));
            coarse.fetch_add(count, Relaxed);
        });
        4 * coarse.into_inner() > columns
    };
    let form = Form([0, matrix.dtype() as usize, depth, columns, down, across, 0, 2]);
    let answer = context.remembered(weights.bytes, form, Keep::AtOnce, || look().into());
    answer.map_or_else(look, |answer| answer == 1)
}

/// A column is coarse by the rule that gives a row on the left a remainder.
struct CountCoarse<'a>(Matrix<'a>);

impl Work for CountCoarse<'_> {
    type Output = usize;

    #[inline(always)]
    fn run<V: Vector>(self, zero: V) -> usize {
        let [depth, columns] = self.0.sizes();
        let width = 2 * V::LANES;
        let mut coarse = 0;
        for left in (0..columns).step_by(width) {
            let some = left..columns.min(left + width);
            let mut largest = [0; WIDTH];
            let [mut bits, mut counts] = [[0_u64; WIDTH]; 2];
            for row in widened(zero, self.0.part(&(0..depth), &some)).chunks_exact(width) {
                for (column, size) in row.iter().map(|&x| magnitude(x)).enumerate() {
                    largest[column] = largest[column].max(size);
                    bits[column] += u64::from(size);
                    counts[column] += u64::from(size > 0);
                }
            }
            for column in 0..some.len() {
                // A float's bits are about its logarithm, so this is about the geometric mean.
                let typical = f32::from_bits((bits[column] / counts[column].max(1)) as u32);
                let noise = extent(largest[column]) / (LEVELS * 12_f32.sqrt());
                coarse += usize::from(noise > MOST_NOISE * typical);
            }
        }
        coarse
    }
}
