//! The second half of a convolution whose products have been taken for each pixel of its input.

use super::geometry::{Geometry, Sliding, common_type, dims};
use super::lanes::{Float, Lanes, Task};
use super::products::Products;
use crate::context::{Context, Threads};
use crate::dtype::with_type;
use crate::error::{Error, Result};
use crate::shape::{Input, Output};
use crate::simd::{Instructions, MOST_LANES};

/// Fewer additions are done before another thread has woken up.
const MIN_TASK: usize = 1 << 16;

/// `[batch, sizes.., taps.., channels]` gives `[batch, positions.., channels]`: at each position,
/// the sum of what each tap has for the pixel that it meets.
pub fn overlap_add(context: Context, sliding: Sliding, parts: &Input, out: Output) -> Result<()> {
    if let [batch, spatial @ .., channels] = dims(&parts.shape)
        && let [out_batch, positions @ .., out_channels] = dims(&out.shape)
        && (batch, channels) == (out_batch, out_channels)
    {
        let (sizes, taps) = spatial.split_at(spatial.len() / 2);
        let geometry = Geometry::new(sliding, *batch, [sizes, taps, positions])?;
        let layer =
            Layer { geometry, channels: *channels as usize, instructions: context.instructions };
        return with_type!(common_type(&parts.shape, &[&out.shape])?, T in floats => {
            add::<T>(context.threads, &layer, parts.elements()?, out.elements()?);
            Ok(())
        });
    }
    Err(Error::Argument(format!("{} does not add up to {}", parts.shape, out.shape)))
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
        let axis = geometry.last;
        let pixel = geometry.taps() * channels;
        let ones = vec![T::ONE; channels.max(MOST_LANES)];
        let mut starts = Vec::new();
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
