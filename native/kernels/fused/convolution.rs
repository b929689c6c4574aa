//! A dense convolution with channels last, and a formula of the result: its batch norm,
//! activation and residual.
//!
//! It is a product with a row for each pixel of the result. That row is never copied out: it is
//! read from the image, a segment for each row or point of the window.

use super::formula::Formula;
use super::matrix::{Matrix, Number};
use super::operands::{Operands, sizes};
use super::scratch::Scratch;
use super::strips::{Format, Multiplier};
use super::tiling::Tiling;
use crate::error::{Error, Result, require};
use crate::kernels::packed::Keep;
use crate::kernels::simd::{Instructions, Vector, Work};
use crate::kernels::threads::Threads;
use crate::pjrt::ffi::{Call, Handler};

/// Fewer elements are copied before another thread has joined in.
const MIN_TASK: usize = 1 << 15;
/// No size comes near this, and below it no sum or product of two overflows.
const LARGEST: usize = 1 << 31;

/// The operands are the images, with a matrix row for each of their rows, and the weights, with
/// one for each point of the window and channel.
pub struct Convolution;

/// Each pair is down and across.
struct Geometry {
    images: usize,
    size: [usize; 2],
    channels: usize,
    window: [usize; 2],
    strides: [usize; 2],
    dilations: [usize; 2],
    /// Before the first pixel.
    margins: [usize; 2],
    padded: [usize; 2],
    positions: [usize; 2],
}

impl Handler for Convolution {
    const NAME: &str = "exla_convolution";

    fn call(call: &Call) -> Result<()> {
        let (geometry, [features]) = (Geometry::of(call)?, sizes(call, "features")?);
        let Geometry { images, size, channels, window, positions, .. } = geometry;
        let (rows, depth) = (
            product(&[images, positions[0], positions[1]])?,
            product(&[window[0], window[1], channels])?,
        );
        let mut operands = Operands::of(call)?;
        let pixels = operands.take([images * size[0], size[1] * channels])?.matrix(0);
        let weights = operands.take([depth, features])?;
        let (others, results) = operands.finish([rows, features], [rows, features])?;
        let (results, formula) =
            (results.single()?, Formula::of(call, 1 + others.len())?.elementwise()?);
        let instructions = formula.instructions();

        let ready = pixels.number() == Number::F32
            && geometry.padded == size
            && pixels.strides()[0] == size[1] * channels;
        let copy;
        let words = match pixels.words() {
            Some(words) if ready => words,
            _ => {
                copy = geometry.pad(pixels, instructions, Threads::of(call))?;
                &copy[..]
            }
        };
        let (segments, length) = geometry.segments();
        let format = Format::exact(weights.matrix(0).number());
        let tiling = Tiling {
            multiplier: Multiplier::segmented(instructions, format, &segments, length),
            rows,
            words,
            start: |row| geometry.start(row),
            extents: &[],
            weights,
            keep: Keep::WhenReused,
            formula,
            others,
            results,
        };
        tiling.run(call);
        Ok(())
    }
}

fn product(sizes: &[usize]) -> Result<usize> {
    let product = sizes.iter().try_fold(1, |product: usize, &size| product.checked_mul(size));
    product.ok_or_else(|| Error::Argument(format!("the product of {sizes:?} overflows")))
}

impl Geometry {
    fn of(call: &Call) -> Result<Self> {
        let (image @ [images, height, width, channels], window) =
            (sizes(call, "image")?, sizes(call, "window")?);
        let (strides, dilations) = (sizes(call, "window_strides")?, sizes(call, "dilations")?);
        let padding: Vec<_> = call.integers("padding")?.iter().map(|&edge| edge as usize).collect();
        let all = [&image[..], &window, &strides, &dilations, &padding];
        require!(
            padding.len() == 4 && all.into_iter().flatten().all(|&size| size < LARGEST),
            "expected four amounts of padding, and no size to be negative or huge"
        );
        let (size, margins) = ([height, width], [padding[0], padding[2]]);
        let padded = [0, 1].map(|axis| margins[axis] + size[axis] + padding[2 * axis + 1]);
        let spans = [0, 1].map(|axis| (window[axis] - 1) * dilations[axis] + 1);
        require!(
            spans[0] <= padded[0] && spans[1] <= padded[1],
            "the window is larger than the image"
        );
        let positions = [0, 1].map(|axis| (padded[axis] - spans[axis]) / strides[axis] + 1);
        Ok(Self { images, size, channels, window, strides, dilations, margins, padded, positions })
    }

    /// Where the window of a pixel of the result starts, in the padded images.
    fn start(&self, pixel: usize) -> usize {
        let (line, column) = (pixel / self.positions[1], pixel % self.positions[1]);
        let (image, row) = (line / self.positions[0], line % self.positions[0]);
        self.offset(image * self.padded[0] + row * self.strides[0], column * self.strides[1])
    }

    fn offset(&self, row: usize, column: usize) -> usize {
        (row * self.padded[1] + column) * self.channels
    }

    /// The offsets of a window's segments, and their length.
    fn segments(&self) -> (Vec<usize>, usize) {
        let ([height, width], [down, across]) = (self.window, self.dilations);
        let joined = if across == 1 { width } else { 1 };
        let row =
            |row| (0..width / joined).map(move |column| self.offset(row * down, column * across));
        ((0..height).flat_map(row).collect(), joined * self.channels)
    }

    fn pad(&self, pixels: Matrix, instructions: Instructions, threads: Threads) -> Result<Scratch> {
        let len = product(&[self.images, self.padded[0], self.padded[1], self.channels])?;
        let (mut copy, line) = (Scratch::large(len)?, self.offset(1, 0));
        let step = (len / line).div_ceil(threads.tasks(len, MIN_TASK));
        threads.each(copy.chunks_mut(step * line).enumerate(), |(task, lines)| {
            instructions.run(Pad { geometry: self, pixels, first: task * step, lines });
        });
        Ok(copy)
    }
}

/// Fills lines of the padded images, from the line `first` on.
struct Pad<'a> {
    geometry: &'a Geometry,
    pixels: Matrix<'a>,
    first: usize,
    lines: &'a mut [f32],
}

impl Work for Pad<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector>(self, zero: V) {
        let &Geometry { size, channels, margins, padded, .. } = self.geometry;
        for (index, line) in (self.first..).zip(self.lines.chunks_exact_mut(padded[1] * channels)) {
            match (index % padded[0]).checked_sub(margins[0]).filter(|&row| row < size[0]) {
                Some(row) => {
                    let (before, rest) = line.split_at_mut(margins[1] * channels);
                    before.fill(0.0);
                    self.pixels.read_row(zero, index / padded[0] * size[0] + row, rest);
                    rest[size[1] * channels..].fill(0.0);
                }
                None => line.fill(0.0),
            }
        }
    }
}
