//! A right factor that one thread multiplies by a few rows at a time, as attention does its keys.

use bytemuck::{cast_slice, cast_slice_mut};
use smallvec::SmallVec;

use super::blocks::Gemm;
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
    /// Of the rows of a product.
    pub stride: usize,
}

impl<'a> Reused<'a> {
    /// `microkernel` is one for f32, and `rows` how many there will be in all.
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
        Self { matrix, instructions, packed, stride: columns.next_multiple_of(microkernel.columns) }
    }

    pub fn times(&self, left: &[f32], rows: usize, row_stride: usize) -> Scratch {
        let [depth, columns] = self.matrix.sizes();
        let mut sums = Scratch::new(rows * self.stride);
        let starts: SmallVec<[_; 32]> = (0..rows).map(|row| row * row_stride).collect();
        match &self.packed {
            Some((gemm, panels)) => {
                gemm.multiply((left, &starts), cast_slice(panels), &mut sums, |_| {})
            }
            None => {
                for (&start, sums) in starts.iter().zip(sums.chunks_exact_mut(self.stride)) {
                    let row = &left[start..][..depth];
                    gemv(self.instructions, Threads::ONE, row, self.matrix, &mut sums[..columns]);
                }
            }
        }
        sums
    }
}
