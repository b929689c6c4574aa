//! Keeps the rounding error of a sum of f32 from growing with its length.
//!
//! A running sum of `n` equal terms can be off by `1.5e-8 * n`. So terms are added up in runs, a few
//! runs one after another, and anything longer by halves or in f64. docs/accuracy.md states the bound.

use faer::linalg::matmul::matmul;
use faer::reborrow::ReborrowMut;
use faer::traits::RealField;
use faer::{Accum, MatMut, MatRef, Par};

/// The most terms of a running sum. `EXLA.Passes.LongSums` has the same.
pub const RUN: usize = 512;
/// The most runs that are added up one after another.
pub const RUNS: usize = 32;

/// `out = left * right`, on this thread.
pub fn product<T: RealField>(mut out: MatMut<T>, left: MatRef<T>, right: MatRef<T>) {
    // faer multiplies matrices in runs of that length, and a vector in one.
    let most = if out.nrows() > 1 && out.ncols() > 1 { RUN * RUNS } else { RUN };
    if left.ncols() <= most || size_of::<T>() > size_of::<f32>() {
        return matmul(out, Accum::Replace, left, right, T::one_impl(), Par::Seq);
    }
    let half = (left.ncols() / 2).next_multiple_of(RUN);
    let (left_front, left_back) = left.split_at_col(half);
    let (right_front, right_back) = right.split_at_row(half);
    let mut back = vec![T::zero_impl(); out.nrows() * out.ncols()];
    let mut back = MatMut::from_row_major_slice_mut(&mut back, out.nrows(), out.ncols());
    product(out.rb_mut(), left_front, right_front);
    product(back.rb_mut(), left_back, right_back);
    out += back;
}
