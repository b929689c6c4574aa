//! A convolution that keeps each channel to itself, and the gradient of its kernel.

use std::ops::Range;

use super::geometry::{Geometry, Sliding, common_type, dims};
use super::lanes::{Float, Lanes, Task};
use super::products::{LONGEST_PART, Products, add_rows};
use crate::context::{Context, Threads};
use crate::dtype::with_type;
use crate::error::{Error, Result};
use crate::shape::{Input, Output, Shape};
use crate::simd::{Instructions, MOST_LANES};

/// Fewer multiplications are done before another thread has woken up.
const MIN_TASK: usize = 1 << 18;
/// How many elements of a line are summed at a time, which keeps them in cache and the error small.
const BLOCK: usize = 1 << 12;
/// Fewer sums than these wait for each other.
const WIDE: usize = 4 * MOST_LANES;

/// `[batch, sizes.., channels]` by `[taps.., channels]` gives `[batch, positions.., channels]`.
pub fn depthwise(
    context: Context,
    sliding: Sliding,
    x: &Input,
    kernel: &Input,
    out: Output,
) -> Result<()> {
    let layer = Layer::new(context.instructions, sliding, &x.shape, &kernel.shape, &out.shape)?;
    with_type!(common_type(&x.shape, &[&kernel.shape, &out.shape])?, T in floats => {
        convolve::<T>(context.threads, &layer, x.elements()?, kernel.elements()?, out.elements()?);
        Ok(())
    })
}

/// From the input of [`depthwise`] and the gradient of its output, gives that of its kernel.
pub fn depthwise_gradient(
    context: Context,
    sliding: Sliding,
    x: &Input,
    gradient: &Input,
    out: Output,
) -> Result<()> {
    let layer = Layer::new(context.instructions, sliding, &x.shape, &out.shape, &gradient.shape)?;
    with_type!(common_type(&x.shape, &[&gradient.shape, &out.shape])?, T in floats => {
        correlate::<T>(context.threads, &layer, x.elements()?, gradient.elements()?, out.elements()?);
        Ok(())
    })
}

struct Layer {
    geometry: Geometry,
    channels: usize,
    /// Too few channels to fill the vectors are worked on for this many neighbouring pixels at once.
    span: usize,
    instructions: Instructions,
}

impl Layer {
    fn new(
        instructions: Instructions,
        sliding: Sliding,
        x: &Shape,
        kernel: &Shape,
        y: &Shape,
    ) -> Result<Self> {
        if let [batch, sizes @ .., channels] = dims(x)
            && let [taps @ .., kernel_channels] = dims(kernel)
            && let [y_batch, positions @ .., y_channels] = dims(y)
            && (batch, channels, channels) == (y_batch, kernel_channels, y_channels)
        {
            let geometry = Geometry::new(sliding, *batch, [sizes, taps, positions])?;
            let channels = *channels as usize;
            let span = WIDE.div_ceil(channels);
            let span = span.min(geometry.last.interior().len()).max(1);
            return Ok(Self { geometry, channels, span, instructions });
        }
        Err(Error::Argument(format!("{y} is no depthwise convolution of {x} by {kernel}")))
    }

    fn multiplications(&self) -> usize {
        (self.geometry.pixels() * self.channels).saturating_mul(self.geometry.taps())
    }
}

fn convolve<T: Float>(threads: Threads, layer: &Layer, x: &[T], kernel: &[T], out: &mut [T]) {
    let Layer { ref geometry, channels, span, instructions } = *layer;
    let mut repeated = Vec::new();
    let kernel = if span > 1 {
        repeated.extend(kernel.chunks(channels).flat_map(|tap| tap.repeat(span)));
        // So that a short row at its end is read as fast as any other.
        repeated.extend([T::ZERO; MOST_LANES]);
        &repeated
    } else {
        kernel
    };
    let step = geometry.pixels().div_ceil(threads.tasks(layer.multiplications(), MIN_TASK));
    threads.each(out.chunks_mut(step * channels).enumerate(), |(task, out)| {
        T::run(instructions, Convolve { layer, x, kernel, first: task * step, out });
    });
}

/// Fills the pixels from `first` on. The kernel has each of its taps `span` times.
struct Convolve<'a, T> {
    layer: &'a Layer,
    x: &'a [T],
    kernel: &'a [T],
    first: usize,
    out: &'a mut [T],
}

impl<T: Float> Task<T> for Convolve<'_, T> {
    #[inline(always)]
    fn run(self, zero: impl Lanes<T>) {
        let Self { layer: &Layer { ref geometry, channels, span, .. }, x, kernel, first, mut out } =
            self;
        let axis = geometry.last;
        let interior = geometry.last.interior();
        let width = span * channels;
        let mut starts = Vec::new();
        for (line, mut positions) in geometry.lines(first..first + out.len() / channels) {
            geometry.sources(line, &mut starts);
            for (input, window) in &mut starts {
                (*input, *window) = (*input * axis.size * channels, *window * axis.taps * width);
            }
            while !positions.is_empty() {
                let pixels = match interior.contains(&positions.start) {
                    true => span.min(interior.end.min(positions.end) - positions.start),
                    false => 1,
                };
                let run = axis.run(positions.start);
                let products = Products {
                    factors: (&x[run.index * channels..], &kernel[run.tap * width..]),
                    starts: &starts,
                    steps: (axis.index_step * channels, axis.tap_step * width),
                    count: run.count,
                };
                let here;
                (here, out) = out.split_at_mut(pixels * channels);
                products.sum(zero, here);
                positions.start += pixels;
            }
        }
    }
}

fn correlate<T: Float>(threads: Threads, layer: &Layer, x: &[T], gradient: &[T], out: &mut [T]) {
    let pixels = layer.geometry.pixels();
    let size = out.len() * layer.span;
    let step = pixels.div_ceil(threads.parts(layer.multiplications(), MIN_TASK)).min(LONGEST_PART);
    let mut parts = vec![T::ZERO; pixels.div_ceil(step) * size];
    threads.each(parts.chunks_mut(size).enumerate(), |(part, sums)| {
        let pixels = part * step..pixels.min((part + 1) * step);
        T::run(layer.instructions, Correlate { layer, x, gradient, pixels, sums });
    });
    out.fill(T::ZERO);
    for sums in parts.chunks(size) {
        let taps = sums.chunks(layer.span * layer.channels).zip(out.chunks_mut(layer.channels));
        taps.for_each(|(sums, out)| add_rows(sums, out));
    }
}

/// Adds what `pixels` contribute to `sums`, where each tap has `span` for each channel.
struct Correlate<'a, T> {
    layer: &'a Layer,
    x: &'a [T],
    gradient: &'a [T],
    pixels: Range<usize>,
    sums: &'a mut [T],
}

impl<T: Float> Task<T> for Correlate<'_, T> {
    #[inline(always)]
    fn run(self, zero: impl Lanes<T>) {
        let Self { layer: &Layer { ref geometry, channels, span, .. }, x, gradient, pixels, sums } =
            self;
        let axis = geometry.last;
        let swapped = geometry.last.swapped();
        let width = span * channels;
        let block = (BLOCK / channels).max(64);
        let mut sources = Vec::new();
        let mut partial = vec![T::ZERO; width];
        for (line, positions) in geometry.lines(pixels) {
            geometry.sources(line, &mut sources);
            for first in positions.clone().step_by(block) {
                let positions = first..positions.end.min(first + block);
                for tap in 0..axis.taps {
                    let run = swapped.within(swapped.run(tap), &positions);
                    let whole = run.count / span;
                    let rest = run.count % span;
                    let pieces = [(0, whole, width), (whole * width, 1, rest * channels)];
                    for &(input, window) in &sources {
                        let x = &x[(input * axis.size + run.index) * channels..];
                        let gradient = &gradient[(line * axis.positions + run.tap) * channels..];
                        let sums = &mut sums[(window * axis.taps + tap) * width..];
                        for &(start, count, length) in &pieces[..1 + usize::from(rest > 0)] {
                            let products = Products {
                                factors: (x, gradient),
                                starts: &[(start, start)],
                                steps: (swapped.index_step * width, swapped.tap_step * width),
                                count,
                            };
                            products.sum(zero, &mut partial[..length]);
                            add_rows(&partial[..length], &mut sums[..length]);
                        }
                    }
                }
            }
        }
    }
}
