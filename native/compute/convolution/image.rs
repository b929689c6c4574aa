//! The images of a dense convolution, and where its windows lie in them once they are padded.

use crate::context::Threads;
use crate::error::{Error, Result, require};
use crate::gemm::Word;
use crate::scratch::Scratch;

/// Fewer words are written before another thread has joined in.
const MIN_TASK: usize = 1 << 14;
/// No size comes near this, and below it no sum or product of two overflows.
const LARGEST: usize = 1 << 31;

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

    pub(super) fn channels(&self) -> usize {
        self.channels
    }

    pub(super) fn has_padding(&self) -> bool {
        self.padded != self.size
    }

    /// Which pixel of the padded images the window of a pixel of the result starts at.
    pub(super) fn start(&self, pixel: usize) -> usize {
        let line = pixel / self.positions[1];
        let column = pixel % self.positions[1];
        let image = line / self.positions[0];
        let row = line % self.positions[0];
        (image * self.padded[0] + row * self.strides[0]) * self.padded[1] + column * self.strides[1]
    }

    /// The offsets of a window's segments, and their length, in words.
    pub(super) fn segments(&self, word: Word) -> (Vec<usize>, usize) {
        let Self { window: [height, width], dilations: [down, across], .. } = *self;
        let pixel = word.count(self.channels);
        let joined = if across == 1 { width } else { 1 };
        let row = |row: usize| {
            (0..width / joined).map(move |column| row * down * self.padded[1] + column * across)
        };
        ((0..height).flat_map(row).map(|offset| offset * pixel).collect(), joined * pixel)
    }

    /// The padded images. Each task makes itself a `writer`, and gives it rows of [`Self::pixels`], with
    /// room for their words.
    pub(super) fn pad<Writer: FnMut(usize, &mut [f32])>(
        &self,
        threads: Threads,
        word: Word,
        writer: impl Fn() -> Writer + Sync,
    ) -> Result<Scratch> {
        let &Self { size, margins, padded, .. } = self;
        let pixel = word.count(self.channels);
        let len = product(&[self.images, padded[0], padded[1], pixel])?;
        let mut copy = Scratch::large(len)?;
        let line = padded[1] * pixel;
        let step = (len / line).div_ceil(threads.tasks(len / pixel * self.channels, MIN_TASK));
        threads.each(copy.chunks_mut(step * line).enumerate(), |(task, lines)| {
            let mut write = writer();
            for (index, line) in (task * step..).zip(lines.chunks_exact_mut(line)) {
                let row = (index % padded[0]).checked_sub(margins[0]).filter(|&row| row < size[0]);
                let Some(row) = row else {
                    line.fill(0.0);
                    continue;
                };
                let (before, rest) = line.split_at_mut(margins[1] * pixel);
                let (inside, after) = rest.split_at_mut(size[1] * pixel);
                before.fill(0.0);
                write(index / padded[0] * size[0] + row, inside);
                after.fill(0.0);
            }
        });
        Ok(copy)
    }
}
