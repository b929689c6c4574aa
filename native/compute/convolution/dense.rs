//! A dense convolution with channels last, and a formula of the result: its batch norm,
//! activation and residual.
//!
//! It is a product with a row for each pixel of the result. That row is never copied out: it is
//! read from the image, a segment for each row or point of the window.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::cast_slice_mut;

use super::image::Image;
use crate::context::Context;
use crate::dtype::DType;
use crate::error::{Result, require};
use crate::formula::Epilogue;
use crate::gemm::{self, Extent, GROUP, Gemm, Needs, Product, Rounder, Tasks, Weights, Word};
use crate::matrix::Matrix;
use crate::memory::Keep;
use crate::scratch::Scratch;
use crate::simd::{Vector, Work};
use crate::view::View;

/// Each view is one matrix, of the sizes that `image` gives.
pub struct Dense<'a> {
    pub image: Image,
    pub pixels: View<'a>,
    pub weights: View<'a>,
    /// The name of a format to round the weights to. Integers are taken only where bytes suit the pixels.
    pub narrowed: Option<&'a [u8]>,
    pub epilogue: Epilogue<'a>,
}

pub fn dense(context: Context, layer: Dense) -> Result<()> {
    let Dense { ref image, ref weights, narrowed, ref epilogue, .. } = layer;
    let [rows, depth] = image.windows()?;
    let [lines, line] = image.pixels();
    let sizes @ [_, _, features] = weights.stack_of_f32()?;
    require!(
        layer.pixels.stack_of_f32()? == [1, lines, line] && sizes == [1, depth, features],
        "the pixels and the weights do not go with the image"
    );
    epilogue.check(rows, features, 0)?;

    let pixels = layer.pixels.matrix(0);
    let channels = image.channels();
    let has_pairs = pixels.dtype() == DType::Bf16 && pixels.strides()[1] == 1;
    let bf16_words = has_pairs && channels.is_multiple_of(2);
    let byte_words = channels.is_multiple_of(GROUP);
    let narrowed =
        narrowed.filter(|_| !(byte_words && gemm::outliers::spoil(context, narrowed, weights)));
    let needs = Needs { weights: weights.dtype(), narrowed, bf16_words, byte_words };
    let microkernel = gemm::choose(context.instructions, needs)?;
    let word = microkernel.format.word;

    let is_dense = !image.has_padding() && pixels.strides()[0] == line;
    let is_ready = matches!((word, pixels.dtype()), (Word::F32, DType::F32) | (Word::TwoBf16, _));
    let copy;
    let words = match pixels.words() {
        Some(words) if is_dense && is_ready => words,
        _ => match padded(context, image, pixels, word)? {
            Some(words) => {
                copy = words;
                &copy[..]
            }
            None => return dense(context, Dense { narrowed: None, ..layer }),
        },
    };

    let (segments, length) = image.segments(word);
    let is_exact = microkernel.format.holds.contains(&weights.dtype());
    let product = Product {
        gemm: Gemm::segmented(microkernel, &segments, length),
        weights: Weights::Plain(
            weights,
            Some(if is_exact { Keep::WhenReused } else { Keep::AtOnce }),
        ),
        formula: &epilogue.formula,
        others: &epilogue.others.iter().map(|view| view.matrix(0)).collect::<Vec<_>>(),
        result: &epilogue.result,
    };
    let start = |row| image.start(row) * word.count(channels);
    let extent = |_row| (word == Word::FourI8).then_some(Extent::ONE);
    Tasks { rows, words, start, extent }.run(context, &[product]);
    Ok(())
}

/// The padded images as words, unless those would lose too much of them.
fn padded(context: Context, image: &Image, pixels: Matrix, word: Word) -> Result<Option<Scratch>> {
    let Context { threads, instructions, .. } = context;
    let are_fine = &AtomicBool::new(true);
    let words = match word {
        Word::F32 => image.pad(threads, word, || {
            |row, out: &mut [f32]| instructions.run(Widen { pixels, row, out })
        }),
        Word::TwoBf16 => image.pad(threads, word, || {
            |row, out: &mut [f32]| {
                cast_slice_mut(out).copy_from_slice(pixels.row_bytes(row).expect("it has pairs"));
            }
        }),
        Word::FourI8 => image.pad(threads, word, || {
            let mut rounder = Rounder::new(pixels.sizes()[1]);
            move |row, out: &mut [f32]| {
                if !instructions.run(Round { pixels, row, out, rounder: &mut rounder }) {
                    are_fine.store(false, Relaxed);
                }
            }
        }),
        // Windows overlap, so they cannot have a scale each.
        Word::TwoI16 => return Ok(None),
    };
    Ok(Some(words?).filter(|_| are_fine.load(Relaxed)))
}

struct Widen<'a> {
    pixels: Matrix<'a>,
    row: usize,
    out: &'a mut [f32],
}

impl Work for Widen<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector>(self, zero: V) {
        self.pixels.read_row(zero, self.row, self.out);
    }
}

struct Round<'a> {
    pixels: Matrix<'a>,
    row: usize,
    out: &'a mut [f32],
    rounder: &'a mut Rounder,
}

impl Work for Round<'_> {
    type Output = bool;

    #[inline(always)]
    fn run<V: Vector>(self, zero: V) -> bool {
        let mut room = None;
        let row = self.pixels.floats(zero, self.row, self.pixels.sizes()[1], &mut room);
        self.rounder.round_unscaled(zero, row, self.out)
    }
}
