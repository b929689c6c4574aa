//! The gradient of a dense convolution's kernel that has few channels, with the input read where it lies.
//! To copy its windows for a product would take a third of the time.

use std::ops::Range;

use super::geometry::Geometry;
use super::lanes::{Float, Lanes, Task};
use crate::simd::MOST_LANES;

/// So many pixels of both operands stay in the first-level cache.
const PIXELS: usize = 128;

pub struct Layer {
    pub geometry: Geometry,
    pub inputs: usize,
    pub outputs: usize,
}

impl Layer {
    /// With more channels, a pixel's neighbours are too far away for the cache.
    pub fn is_narrow(&self) -> bool {
        (3..=256).contains(&self.inputs) && (MOST_LANES..=128).contains(&self.outputs)
    }
}

/// Adds what some pixels give to some rows of the result, for a narrow layer.
pub struct Correlation<'a, T> {
    pub layer: &'a Layer,
    pub x: &'a [T],
    pub gradient: &'a [T],
    pub pixels: Range<usize>,
    pub rows: Range<usize>,
    pub sums: &'a mut [T],
}

/// Where one tap first meets the input in a line, where the gradient of that pixel is, and how many follow.
type Meeting = (usize, usize, usize);

impl<T: Float> Task<T> for Correlation<'_, T> {
    #[inline(always)]
    fn run(self, zero: impl Lanes<T>) {
        self.choose(zero);
    }
}

impl<T: Float> Correlation<'_, T> {
    #[inline(always)]
    fn choose<L: Lanes<T>>(self, zero: L) {
        // Only the widest vectors come with enough registers for eight rows.
        let most = if L::COUNT == MOST_LANES { 8 } else { 4 };
        match (self.layer.inputs.min(most), self.layer.outputs >= 2 * L::COUNT) {
            (8, true) => self.by_tiles::<L, 8, 2>(zero),
            (8, false) => self.by_tiles::<L, 8, 1>(zero),
            (4.., true) => self.by_tiles::<L, 4, 2>(zero),
            (_, true) => self.by_tiles::<L, 3, 2>(zero),
            (_, false) => self.by_tiles::<L, 3, 1>(zero),
        }
    }

    /// The last tile of either axis overlaps the one before it.
    #[inline(always)]
    fn by_tiles<L: Lanes<T>, const ROWS: usize, const VECTORS: usize>(self, zero: L) {
        let Self { layer: Layer { geometry, inputs, outputs }, x, gradient, pixels, rows, sums } =
            self;
        let (axis, swapped) = (geometry.last, geometry.last.swapped());
        let steps = (swapped.index_step * inputs, swapped.tap_step * outputs);
        let width = VECTORS * L::COUNT;
        let mut meetings = Vec::new();

        for first in pixels.clone().step_by(PIXELS) {
            for tap in rows.start / inputs..rows.end.div_ceil(*inputs) {
                let whole = swapped.run(tap % axis.taps);
                meetings.clear();
                for (line, positions) in geometry.lines(first..pixels.end.min(first + PIXELS)) {
                    let Some(input) = geometry.source(line, tap / axis.taps) else { continue };
                    let run = swapped.within(whole, &positions);
                    let (from, to) =
                        (input * axis.size + run.index, line * axis.positions + run.tap);
                    meetings.push((from * inputs, to * outputs, run.count));
                }

                let end = rows.end.min((tap + 1) * inputs);
                for left in (0..*outputs).step_by(width) {
                    let column = left.min(outputs - width);
                    for top in (rows.start.max(tap * inputs)..end).step_by(ROWS) {
                        let channel = (top - tap * inputs).min(inputs - ROWS);
                        let operands = (&x[channel..], &gradient[column..]);
                        let tile = tile::<T, L, ROWS, VECTORS>(zero, operands, &meetings, steps);
                        for row in top..end.min(top + ROWS) {
                            let terms = &tile[row - tap * inputs - channel][left - column..width];
                            let sums = &mut sums[(row - rows.start) * outputs + left..];
                            sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += term);
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn tile<T: Float, L: Lanes<T>, const ROWS: usize, const VECTORS: usize>(
    zero: L,
    (x, gradient): (&[T], &[T]),
    meetings: &[Meeting],
    steps: (usize, usize),
) -> [[T; 2 * MOST_LANES]; ROWS] {
    let mut sums = [[zero; VECTORS]; ROWS];
    for &(from, to, count) in meetings {
        for pixel in 0..count {
            let channels = &x[from + pixel * steps.0..][..ROWS];
            let features = &gradient[to + pixel * steps.1..][..VECTORS * L::COUNT];
            let mut vectors = [zero; VECTORS];
            for (index, vector) in vectors.iter_mut().enumerate() {
                *vector = zero.read(&features[index * L::COUNT..]);
            }
            for (row, &channel) in sums.iter_mut().zip(channels) {
                for (sum, &vector) in row.iter_mut().zip(&vectors) {
                    *sum = sum.plus_product(zero.filled(channel), vector);
                }
            }
        }
    }
    let mut tile = [[T::ZERO; 2 * MOST_LANES]; ROWS];
    for (out, row) in tile.iter_mut().zip(&sums) {
        for (index, sum) in row.iter().enumerate() {
            sum.write(&mut out[index * L::COUNT..]);
        }
    }
    tile
}
