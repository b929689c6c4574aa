//! The left factor, as the rows of 32-bit words that a format multiplies.

use bytemuck::cast_slice_mut;

use super::format::Format;
use super::pack::{magnitude, nearest, scale};
use crate::kernels::fused::matrix::{Matrix, Number};
use crate::kernels::fused::scratch::Scratch;
use crate::kernels::simd::{Instructions, Vector, Work};
use crate::kernels::threads::Threads;

/// Fewer elements are converted before another thread has joined in.
const MIN_TASK: usize = 1 << 14;

/// Activations have outliers, which would leave 8 bits too few levels for the rest.
const LEVELS: f32 = i16::MAX as f32;

pub struct Left<'a> {
    words: Words<'a>,
    pub row_stride: usize,
    /// For integers, what 1 stands for in each row.
    pub scales: Vec<f32>,
}

enum Words<'a> {
    InPlace(&'a [f32]),
    Converted(Scratch),
}

impl<'a> Left<'a> {
    /// For `Format::Bf16Pairs`, the matrix must have whole words.
    pub fn new(
        matrix: Matrix<'a>,
        format: Format,
        instructions: Instructions,
        threads: Threads,
    ) -> Self {
        let ([rows, depth], quantise) = (matrix.sizes(), format == Format::I8Pairs);
        let ready = format == Format::Bf16Pairs || (matrix.number() == Number::F32 && !quantise);
        if ready && let Some(words) = matrix.words() {
            let row_stride = matrix.strides()[0] * matrix.number().size() / 4;
            return Self { words: Words::InPlace(words), row_stride, scales: vec![] };
        }
        assert!(format != Format::Bf16Pairs);

        let row_stride = format.steps(depth);
        let (mut words, mut scales) = (Scratch::new(rows * row_stride), vec![0.0; rows]);
        let height = rows.div_ceil(threads.tasks(rows * depth, MIN_TASK));
        let parts = words.chunks_mut(height * row_stride).zip(scales.chunks_mut(height));
        threads.each(parts.enumerate(), |(part, (words, scales))| {
            let matrix = matrix.part(&(part * height..part * height + scales.len()), &(0..depth));
            instructions.run(Convert { matrix, words, scales: quantise.then_some(scales) });
        });
        scales.truncate(if quantise { rows } else { 0 });
        Self { words: Words::Converted(words), row_stride, scales }
    }

    pub fn words(&self) -> &[f32] {
        match &self.words {
            Words::InPlace(words) => words,
            Words::Converted(words) => words,
        }
    }
}

/// To f32, or with `scales` to i16.
struct Convert<'a> {
    matrix: Matrix<'a>,
    words: &'a mut [f32],
    scales: Option<&'a mut [f32]>,
}

impl Work for Convert<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector>(self, zero: V) {
        let [rows, depth] = self.matrix.sizes();
        let outs = self.words.chunks_exact_mut(self.words.len() / rows).enumerate();
        let Some(scales) = self.scales else {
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
                *to = nearest(x / f32::from_bits(largest) * LEVELS) as u16;
            }
            scales[row] = scale(largest, LEVELS);
        }
    }
}
