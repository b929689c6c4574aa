//! The gradient of a dense convolution's kernel, as products on faer.
//!
//! It is the matrix of all the input's windows, transposed, times the output's gradient. That
//! matrix is as many times larger than the input as there are taps, so it is made a block at a time.
//! A layer with few channels [does without it](super::direct).

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

use super::direct::{Correlation, Layer};
use super::geometry::{Geometry, Sliding, common_type, dims};
use super::lanes::Float;
use super::products::{LONGEST_PART, add_rows};
use crate::context::Context;
use crate::dtype::with_type;
use crate::error::{Error, Result};
use crate::shape::{Input, Output};

/// A task of fewer multiplications ends before another thread has woken up.
const MIN_TASK: usize = 1 << 20;
/// A block has at most so many windows and elements of each, to stay in the second-level cache.
const PIXELS: usize = 256;
const STRIP: usize = 384;
/// Fewer channels are copied faster one by one.
const WORTH_A_COPY: usize = 8;

/// `[batch, sizes.., inputs]` and `[batch, positions.., outputs]` give `[taps.., inputs, outputs]`.
pub fn kernel_gradient(
    context: Context,
    sliding: Sliding,
    x: &Input,
    gradient: &Input,
    out: Output,
) -> Result<()> {
    if let [batch, sizes @ .., inputs] = dims(&x.shape)
        && let [gradient_batch, positions @ .., outputs] = dims(&gradient.shape)
        && let [taps @ .., out_inputs, out_outputs] = dims(&out.shape)
        && (batch, inputs, outputs) == (gradient_batch, out_inputs, out_outputs)
    {
        let geometry = Geometry::new(sliding, *batch, [sizes, taps, positions])?;
        let layer = Layer { geometry, inputs: *inputs as usize, outputs: *outputs as usize };
        return with_type!(common_type(&x.shape, &[&gradient.shape, &out.shape])?, T in floats => {
            correlate::<T>(context, &layer, x.elements()?, gradient.elements()?, out.elements()?);
            Ok(())
        });
    }
    Err(Error::Argument(format!(
        "{} is no convolution of {} by {}",
        gradient.shape, x.shape, out.shape
    )))
}

/// Threads take strips of the result's rows. If those are too few, they also share the pixels out.
fn correlate<T: Float>(
    Context { threads, instructions, .. }: Context,
    layer: &Layer,
    x: &[T],
    gradient: &[T],
    out: &mut [T],
) {
    let pixels = layer.geometry.pixels();
    let size = out.len();
    let outputs = layer.outputs;
    let cores = threads.parts(pixels.saturating_mul(size), MIN_TASK);
    let (strips, parts) = match (size / outputs).div_ceil(STRIP) {
        strips if strips >= 2 * cores => (strips.next_multiple_of(cores), 1),
        strips => (strips, cores.min((2 * cores).div_ceil(strips))),
    };
    let strip = (size / outputs).div_ceil(strips);
    let step = pixels.div_ceil(parts).min(LONGEST_PART);
    let mut others = vec![T::ZERO; (pixels.div_ceil(step) - 1) * size];

    let results = std::iter::once(&mut *out).chain(others.chunks_mut(size)).enumerate();
    let tasks = results.flat_map(|(part, result)| {
        let pixels = part * step..pixels.min((part + 1) * step);
        let strips = result.chunks_mut(strip * outputs).enumerate();
        strips.map(move |(index, sums)| (pixels.clone(), index * strip, sums))
    });
    threads.each(tasks, |(pixels, first_row, sums)| {
        let rows = first_row..first_row + sums.len() / outputs;
        if layer.is_narrow() {
            sums.fill(T::ZERO);
            return T::run(instructions, Correlation { layer, x, gradient, pixels, rows, sums });
        }
        let mut sums = MatMut::from_row_major_slice_mut(sums, rows.len(), outputs);
        let mut windows = vec![T::ZERO; PIXELS.min(pixels.len()) * rows.len()];
        for first in pixels.clone().step_by(PIXELS) {
            let count = PIXELS.min(pixels.end - first);
            let windows = &mut windows[..count * rows.len()];
            gather(layer, x, first..first + count, &rows, windows);
            matmul(
                sums.as_mut(),
                if first == pixels.start { Accum::Replace } else { Accum::Add },
                MatRef::from_column_major_slice(windows, rows.len(), count),
                MatRef::from_row_major_slice(
                    &gradient[first * outputs..][..count * outputs],
                    count,
                    outputs,
                ),
                T::ONE,
                Par::Seq,
            );
        }
    });
    add_rows(&others, out);
}

/// Writes the `elements` of the window of each of `pixels`, one window after another.
fn gather<T: Float>(
    Layer { geometry, inputs, .. }: &Layer,
    x: &[T],
    pixels: Range<usize>,
    elements: &Range<usize>,
    mut windows: &mut [T],
) {
    let axis = geometry.last;
    let swapped = geometry.last.swapped();
    let width = elements.len();
    for (line, positions) in geometry.lines(pixels) {
        let here;
        (here, windows) = windows.split_at_mut(positions.len() * width);
        here.fill(T::ZERO);
        for tap in elements.start / inputs..elements.end.div_ceil(*inputs) {
            let Some(input) = geometry.source(line, tap / axis.taps) else { continue };
            let run = swapped.within(swapped.run(tap % axis.taps), &positions);
            let first = elements.start.max(tap * inputs);
            let channels = elements.end.min((tap + 1) * inputs) - first;
            let from = &x[(input * axis.size + run.index) * inputs + first % inputs..];
            let to = &mut here[(run.tap - positions.start) * width + first - elements.start..];
            let steps = (swapped.index_step * inputs, swapped.tap_step * width);
            copy_rows(from, to, steps, run.count, channels);
        }
    }
}

fn copy_rows<T: Copy>(from: &[T], to: &mut [T], steps: (usize, usize), rows: usize, width: usize) {
    if width >= WORTH_A_COPY {
        for row in 0..rows {
            to[row * steps.1..][..width].copy_from_slice(&from[row * steps.0..][..width]);
        }
    } else {
        for column in 0..width {
            (0..rows).for_each(|row| to[row * steps.1 + column] = from[row * steps.0 + column]);
        }
    }
}
