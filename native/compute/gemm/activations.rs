//! The left factor, as the rows of 32-bit words that a format multiplies.

use bytemuck::cast_slice_mut;

use super::bytes::{Extent, Rounder};
use super::format::{GROUP, Word};
use super::pack::{extent, magnitude, nearest};
use crate::context::Threads;
use crate::dtype::DType;
use crate::matrix::{Matrix, round_to_bf16};
use crate::scratch::Scratch;
use crate::simd::{Instructions, Vector, Work};

/// Fewer elements are converted before another thread has joined in.
const MIN_TASK: usize = 1 << 13;

pub struct Activations<'a> {
    words: Words<'a>,
    pub row_stride: usize,
    /// For integers, that of each row.
    pub extents: Vec<Extent>,
}

enum Words<'a> {
    InPlace(&'a [f32]),
    Converted(Scratch),
}

impl<'a> Activations<'a> {
    pub fn new(
        matrix: Matrix<'a>,
        word: Word,
        instructions: Instructions,
        threads: Threads,
    ) -> Self {
        let [rows, depth] = matrix.sizes();
        let ready = match word {
            Word::F32 => matrix.dtype() == DType::F32,
            Word::TwoBf16 => matrix.dtype() == DType::Bf16 && depth.is_multiple_of(2),
            Word::TwoI16 | Word::FourI8 => false,
        };
        if ready && let Some(words) = matrix.words() {
            let row_stride = matrix.strides()[0] * matrix.dtype().size() / 4;
            return Self { words: Words::InPlace(words), row_stride, extents: vec![] };
        }

        let row_stride = word.count(depth) * if word == Word::FourI8 { 2 } else { 1 };
        let mut words = Scratch::new(rows * row_stride);
        let mut extents = vec![Extent::default(); rows];
        let height = rows.div_ceil(threads.tasks(rows * depth, MIN_TASK));
        let parts = words.chunks_mut(height * row_stride).zip(extents.chunks_mut(height));
        threads.each(parts.enumerate(), |(part, (words, extents))| {
            let matrix = matrix.part(&(part * height..part * height + extents.len()), &(0..depth));
            instructions.run(Convert { matrix, word, words, extents });
        });
        extents.truncate(if word.levels().is_some() { rows } else { 0 });
        Self { words: Words::Converted(words), row_stride, extents }
    }

    pub fn words(&self) -> &[f32] {
        match &self.words {
            Words::InPlace(words) => words,
            Words::Converted(words) => words,
        }
    }
}

struct Convert<'a> {
    matrix: Matrix<'a>,
    word: Word,
    words: &'a mut [f32],
    extents: &'a mut [Extent],
}

impl Work for Convert<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector>(self, zero: V) {
        let [rows, depth] = self.matrix.sizes();
        let outs = self.words.chunks_exact_mut(self.words.len() / rows).enumerate();
        let mut room = None;
        let Some(levels) = self.word.levels() else {
            for (row, out) in outs {
                if self.word == Word::F32 {
                    self.matrix.read_row(zero, row, out);
                } else {
                    // An odd row ends in half a word.
                    out[out.len() - 1] = 0.0;
                    let elements = self.matrix.floats(zero, row, depth, &mut room);
                    round_to_bf16(zero, elements, cast_slice_mut(out));
                }
            }
            return;
        };
        let len = depth.next_multiple_of(GROUP);
        let mut rounder = (self.word == Word::FourI8).then(|| Rounder::new(len));
        for (row, out) in outs {
            let elements = self.matrix.floats(zero, row, len, &mut room);
            self.extents[row] = match &mut rounder {
                Some(rounder) => rounder.round(zero, elements, out),
                None => to_halves(elements, levels, cast_slice_mut(out)),
            };
        }
    }
}

#[inline(always)]
fn to_halves(row: &[f32], levels: f32, out: &mut [u16]) -> Extent {
    let mut largest = 0;
    for &x in row {
        largest = largest.max(magnitude(x));
    }
    for (to, x) in out.iter_mut().zip(row) {
        *to = nearest(x / f32::from_bits(largest) * levels) as u16;
    }
    Extent { size: extent(largest), has_remainder: false }
}
