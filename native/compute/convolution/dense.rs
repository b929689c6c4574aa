//! A dense convolution with channels last, and a formula of the result: its batch norm,
//! activation and residual.
//!
//! It is a product with a row for each pixel of the result. That row is never copied out: it is
//! read from the image, a segment for each row or point of the window.

use crate::context::{Context, Threads};
use crate::dtype::DType;
use crate::error::{Error, Result, require};
use crate::formula::Epilogue;
use crate::gemm::{self, Gemm, Needs, Product, Tasks, Weights};
use crate::matrix::Matrix;
use crate::memory::Keep;
use crate::scratch::Scratch;
use crate::simd::{Instructions, Vector, Work};
use crate::view::View;

/// Fewer elements are copied before another thread has joined in.
const MIN_TASK: usize = 1 << 15;
/// No size comes near this, and below it no sum or product of two overflows.
const LARGEST: usize = 1 << 31;

/// Each view is one matrix, of the sizes that `image` gives.
pub struct Dense<'a> {
    pub image: Image,
    pub pixels: View<'a>,
    pub weights: View<'a>,
    pub epilogue: Epilogue<'a>,
}

/// A batch of images, and how a window slides over them. Each pair is down and across.
pub struct Image {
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

pub fn dense(context: Context, Dense { image, pixels, weights, epilogue }: Dense) -> Result<()> {
    let [rows, depth] = image.windows()?;
    let [lines, line] = image.pixels();
    let sizes @ [_, _, features] = weights.stack_of_f32()?;
    require!(
        pixels.stack_of_f32()? == [1, lines, line] && sizes == [1, depth, features],
        "the pixels and the weights do not go with the image"
    );
    epilogue.check(rows, features, 0)?;

    let pixels = pixels.matrix(0);
    let ready =
        pixels.dtype() == DType::F32 && image.padded == image.size && pixels.strides()[0] == line;
    let copy;
    let words = match pixels.words() {
        Some(words) if ready => words,
        _ => {
            copy = image.pad(pixels, context.instructions, context.threads)?;
            &copy[..]
        }
    };
    let (segments, length) = image.segments();
    let microkernel = gemm::choose(context.instructions, Needs::exact(weights.dtype()))?;
    let product = Product {
        gemm: Gemm::segmented(microkernel, &segments, length),
        weights: Weights::Plain(&weights, Some(Keep::WhenReused)),
        formula: &epilogue.formula,
        others: &epilogue.others.iter().map(|view| view.matrix(0)).collect::<Vec<_>>(),
        result: &epilogue.result,
    };
    Tasks { rows, words, start: |row| image.start(row), extents: &[] }.run(context, &[product]);
    Ok(())
}

fn product(sizes: &[usize]) -> Result<usize> {
    let product = sizes.iter().try_fold(1, |product: usize, &size| product.checked_mul(size));
    product.ok_or_else(|| Error::Argument(format!("the product of {sizes:?} overflows")))
}

impl Image {
    /// `padding` is above, below, left and right.
    pub fn new(
        sizes @ [images, height, width, channels]: [usize; 4],
        window: [usize; 2],
        strides: [usize; 2],
        dilations: [usize; 2],
        padding: [usize; 4],
    ) -> Result<Self> {
        let mut positive = [&sizes[..], &window, &strides, &dilations].into_iter().flatten();
        require!(
            positive.all(|size| (1..LARGEST).contains(size))
                && padding.iter().all(|&edge| edge < LARGEST),
            "expected no size to be negative or huge"
        );
        let size = [height, width];
        let margins = [padding[0], padding[2]];
        let padded = [0, 1].map(|axis| margins[axis] + size[axis] + padding[2 * axis + 1]);
        let spans = [0, 1].map(|axis| (window[axis] - 1) * dilations[axis] + 1);
        require!(
            spans[0] <= padded[0] && spans[1] <= padded[1],
            "the window is larger than the image"
        );
        let positions = [0, 1].map(|axis| (padded[axis] - spans[axis]) / strides[axis] + 1);
        Ok(Self { images, size, channels, window, strides, dilations, margins, padded, positions })
    }

    /// The sizes of the images as a matrix, with a row for each of theirs.
    pub fn pixels(&self) -> [usize; 2] {
        [self.images * self.size[0], self.size[1] * self.channels]
    }

    /// How many windows there are, and how many elements each has.
    pub fn windows(&self) -> Result<[usize; 2]> {
        Ok([
            product(&[self.images, self.positions[0], self.positions[1]])?,
            product(&[self.window[0], self.window[1], self.channels])?,
        ])
    }

    /// Where the window of a pixel of the result starts, in the padded images.
    fn start(&self, pixel: usize) -> usize {
        let line = pixel / self.positions[1];
        let column = pixel % self.positions[1];
        let image = line / self.positions[0];
        let row = line % self.positions[0];
        self.offset(image * self.padded[0] + row * self.strides[0], column * self.strides[1])
    }

    fn offset(&self, row: usize, column: usize) -> usize {
        (row * self.padded[1] + column) * self.channels
    }

    /// The offsets of a window's segments, and their length.
    fn segments(&self) -> (Vec<usize>, usize) {
        let Self { window: [height, width], dilations: [down, across], .. } = *self;
        let joined = if across == 1 { width } else { 1 };
        let row =
            |row| (0..width / joined).map(move |column| self.offset(row * down, column * across));
        ((0..height).flat_map(row).collect(), joined * self.channels)
    }

    fn pad(&self, pixels: Matrix, instructions: Instructions, threads: Threads) -> Result<Scratch> {
        let len = product(&[self.images, self.padded[0], self.padded[1], self.channels])?;
        let mut copy = Scratch::large(len)?;
        let line = self.offset(1, 0);
        let step = (len / line).div_ceil(threads.tasks(len, MIN_TASK));
        threads.each(copy.chunks_mut(step * line).enumerate(), |(task, lines)| {
            instructions.run(Pad { image: self, pixels, first: task * step, lines });
        });
        Ok(copy)
    }
}

/// Fills lines of the padded images, from the line `first` on.
struct Pad<'a> {
    image: &'a Image,
    pixels: Matrix<'a>,
    first: usize,
    lines: &'a mut [f32],
}

impl Work for Pad<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector>(self, zero: V) {
        let &Image { size, channels, margins, padded, .. } = self.image;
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
