//! A right factor that one thread multiplies by a few rows at a time, as attention does its keys.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use smallvec::SmallVec;

use super::activations::Activations;
use super::blocks::{Gemm, Left};
use super::format::Word;
use super::gemv::gemv;
use super::microkernel::Microkernel;
use crate::context::Threads;
use crate::matrix::Matrix;
use crate::scratch::Scratch;
use crate::simd::Instructions;

/// For fewer rows in all, the matrix is read as it lies.
const LEAST_TO_PACK: usize = 4;

pub struct Reused<'a> {
    matrix: Matrix<'a>,
    instructions: Instructions,
    packed: Option<(Gemm<'static>, Scratch)>,
    /// Of a panel.
    pub width: usize,
}

impl<'a> Reused<'a> {
    /// `microkernel` takes floats on the left, and `rows` how many there will be in all.
    pub fn new(
        matrix: Matrix<'a>,
        microkernel: &'static Microkernel,
        instructions: Instructions,
        rows: usize,
    ) -> Self {
        let [depth, columns] = matrix.sizes();
        let packed = (rows >= LEAST_TO_PACK).then(|| {
            let gemm = Gemm::new(microkernel, depth);
            let mut panels = Scratch::new(gemm.packed_size(columns) / size_of::<f32>());
            gemm.pack(matrix, cast_slice_mut(&mut panels));
            (gemm, panels)
        });
        Self { matrix, instructions, packed, width: microkernel.columns }
    }

    /// The product of some rows with a part of the matrix, whose columns start at a panel.
    /// Its rows are whole panels wide.
    pub fn times(&self, left: Matrix, [depth, columns]: [&Range<usize>; 2]) -> Scratch {
        let [count, _] = left.sizes();
        let word =
            self.packed.as_ref().map_or(Word::F32, |(gemm, _)| gemm.microkernel().format.word);
        let left = Activations::new(left, word, self.instructions, Threads::ONE);
        let (left, row_stride) = (left.words(), left.row_stride);
        assert!(columns.start.is_multiple_of(self.width));
        let stride = columns.len().next_multiple_of(self.width);
        let mut sums = Scratch::new(count * stride);
        let starts: SmallVec<[_; 32]> = (0..count).map(|row| row * row_stride).collect();
        match &self.packed {
            Some((gemm, panels)) => {
                let bytes = gemm.packed_size(columns.start)..gemm.packed_size(columns.end);
                let panels = &cast_slice(panels)[bytes];
                let left = Left { words: left, starts: &starts, factors: &[], remainders: &[] };
                let part = (depth.len() < self.matrix.sizes()[0]).then(|| gemm.within(depth));
                part.as_ref().unwrap_or(gemm).multiply(left, panels, &mut sums, |_| {});
            }
            None => {
                let matrix = self.matrix.part(depth, columns);
                for (&start, sums) in starts.iter().zip(sums.chunks_exact_mut(stride)) {
                    let row = &left[start..][..depth.len()];
                    gemv(self.instructions, Threads::ONE, row, matrix, &mut sums[..columns.len()]);
                }
            }
        }
        sums
    }
}
