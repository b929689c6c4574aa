//! The second half of a convolution whose products have been taken for each pixel of its input.

use super::geometry::{Geometry, dims};
use super::lanes::{Float, Lanes, Task};
use super::products::Products;
use super::with_float;
use crate::error::{Error, Result};
use crate::kernels::simd::{Instructions, MOST_LANES};
use crate::kernels::threads::Threads;
use crate::pjrt::ffi::{Call, Handler};

/// Fewer additions are done before another thread has woken up.
const MIN_TASK: usize = 1 << 16;

/// `[batch, sizes.., taps.., channels]` gives `[batch, positions.., channels]`: at each position,
/// the sum of what each tap has for the pixel that it meets.
pub struct OverlapAdd;

impl Handler for OverlapAdd {
    const NAME: &str = "exla_overlap_add";

    fn call(call: &Call) -> Result<()> {
        let ([parts], [out]) = call.host_buffers()?;
        if let [batch, spatial @ .., channels] = dims(&parts.shape)
            && let [out_batch, positions @ .., out_channels] = dims(&out.shape)
            && (batch, channels) == (out_batch, out_channels)
        {
            let (sizes, taps) = spatial.split_at(spatial.len() / 2);
            let geometry = Geometry::new(call, *batch, [sizes, taps, positions])?;
            let (channels, instructions) = (*channels as usize, Instructions::of(call)?);
            let layer = Layer { geometry, channels, instructions };
            return with_float!(add(Threads::of(call), &layer), parts, out);
        }
        Err(Error::Argument(format!("{} does not add up to {}", parts.shape, out.shape)))
    }
}

struct Layer {
    geometry: Geometry,
    channels: usize,
    instructions: Instructions,
}

fn add<T: Float>(threads: Threads, layer: &Layer, parts: &[T], out: &mut [T]) {
    let step = layer.geometry.pixels().div_ceil(threads.tasks(parts.len(), MIN_TASK));
    threads.each(out.chunks_mut(step * layer.channels).enumerate(), |(task, out)| {
        T::run(layer.instructions, Add { layer, parts, first: task * step, out });
    });
}

/// Fills the pixels from `first` on.
struct Add<'a, T> {
    layer: &'a Layer,
    parts: &'a [T],
    first: usize,
    out: &'a mut [T],
}

impl<T: Float> Task<T> for Add<'_, T> {
    #[inline(always)]
    fn run(self, zero: impl Lanes<T>) {
        let Self { layer: &Layer { ref geometry, channels, .. }, parts, first, out } = self;
        let (axis, pixel) = (geometry.last, geometry.taps() * channels);
        let (ones, mut starts) = (vec![T::ONE; channels.max(MOST_LANES)], Vec::new());
        let mut pixels = out.chunks_exact_mut(channels);
        for (line, positions) in geometry.lines(first..first + pixels.len()) {
            geometry.sources(line, &mut starts);
            for pair in &mut starts {
                *pair = (pair.0 * axis.size * pixel + pair.1 * axis.taps * channels, 0);
            }
            for (position, out) in positions.zip(&mut pixels) {
                let run = axis.run(position);
                let products = Products {
                    factors: (&parts[run.index * pixel + run.tap * channels..], &ones),
                    starts: &starts,
                    steps: (axis.index_step * pixel + axis.tap_step * channels, 0),
                    count: run.count,
                };
                products.sum(zero, out);
            }
        }
    }
}
