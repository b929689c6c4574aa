//! The left factor, as the rows of 32-bit words that a format multiplies.

use bytemuck::cast_slice_mut;

use super::format::Word;
use super::pack::{extent, magnitude, nearest};
use crate::context::Threads;
use crate::dtype::DType;
use crate::matrix::Matrix;
use crate::scratch::Scratch;
use crate::simd::{Instructions, Vector, Work};

/// The integer that stands for the largest magnitude of a row.
pub const ROW_LEVELS: f32 = i16::MAX as f32;

/// Fewer elements are converted before another thread has joined in.
const MIN_TASK: usize = 1 << 14;

pub struct Activations<'a> {
    words: Words<'a>,
    pub row_stride: usize,
    /// For integers, the largest magnitude of each row.
    pub extents: Vec<f32>,
}

enum Words<'a> {
    InPlace(&'a [f32]),
    Converted(Scratch),
}

impl<'a> Activations<'a> {
    /// For `Word::TwoBf16`, the matrix must have whole words.
    pub fn new(
        matrix: Matrix<'a>,
        word: Word,
        instructions: Instructions,
        threads: Threads,
    ) -> Self {
        let [rows, depth] = matrix.sizes();
        let quantize = word == Word::TwoI16;
        let ready = word == Word::TwoBf16 || (matrix.dtype() == DType::F32 && !quantize);
        if ready && let Some(words) = matrix.words() {
            let row_stride = matrix.strides()[0] * matrix.dtype().size() / 4;
            return Self { words: Words::InPlace(words), row_stride, extents: vec![] };
        }
        assert!(word != Word::TwoBf16);

        let row_stride = depth.div_ceil(word.depth());
        let mut words = Scratch::new(rows * row_stride);
        let mut extents = vec![0.0; rows];
        let height = rows.div_ceil(threads.tasks(rows * depth, MIN_TASK));
        let parts = words.chunks_mut(height * row_stride).zip(extents.chunks_mut(height));
        threads.each(parts.enumerate(), |(part, (words, extents))| {
            let matrix = matrix.part(&(part * height..part * height + extents.len()), &(0..depth));
            instructions.run(Convert { matrix, words, extents: quantize.then_some(extents) });
        });
        extents.truncate(if quantize { rows } else { 0 });
        Self { words: Words::Converted(words), row_stride, extents }
    }

    pub fn words(&self) -> &[f32] {
        match &self.words {
            Words::InPlace(words) => words,
            Words::Converted(words) => words,
        }
    }
}

/// To f32, or with `extents` to i16.
struct Convert<'a> {
    matrix: Matrix<'a>,
    words: &'a mut [f32],
    extents: Option<&'a mut [f32]>,
}

impl Work for Convert<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector>(self, zero: V) {
        let [rows, depth] = self.matrix.sizes();
        let outs = self.words.chunks_exact_mut(self.words.len() / rows).enumerate();
        let Some(extents) = self.extents else {
            for (row, out) in outs {
                self.matrix.read_row(zero, row, out);
            }
            return;
        };
        let mut floats = Scratch::new(depth.next_multiple_of(2));
        floats[depth..].fill(0.0);
        for (row, out) in outs {
            self.matrix.read_row(zero, row, &mut floats);
            let mut largest = 0;
            for &x in floats.iter() {
                largest = largest.max(magnitude(x));
            }
            for (to, x) in cast_slice_mut::<_, u16>(out).iter_mut().zip(floats.iter()) {
                *to = nearest(x / f32::from_bits(largest) * ROW_LEVELS) as u16;
            }
            extents[row] = extent(largest);
        }
    }
}
