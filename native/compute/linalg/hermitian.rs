//! Eigenvectors by way of a tridiagonal matrix, which faer solves.

use faer::diag::Diag;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::tridiag::tridiag_in_place;
use faer::linalg::evd::{
    ComputeEigenvectors, self_adjoint_evd_scratch, tridiagonal_self_adjoint_evd,
};
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_scratch as reflection_scratch,
    apply_block_householder_sequence_on_the_left_in_place_with_conj as apply_reflections,
};
use faer::linalg::matmul::matmul;
use faer::{Accum, Conj, Mat, MatRef, Par};

use super::householder::{reflect, reflect_row, reflector};
use super::matrix::{Matrix, Scalar, in_strips, real, scratch};
use crate::context::Threads;
use crate::error::Result;
use crate::subnormals::with_subnormals;

/// Up to this size, faer's preparations for reflecting take longer than the arithmetic.
const SMALL: usize = 16;
const PANEL: usize = 32;
const PARALLEL: usize = 96;

/// Fills in the values, ascending, and their vectors as rows. Returns whether that converged.
pub fn solve<T: Scalar>(
    threads: Threads,
    a: &mut Matrix<T>,
    values: &mut Diag<T>,
    vectors: &mut Matrix<T>,
) -> Result<bool> {
    let n = a.rows;
    let yes = ComputeEigenvectors::Yes;
    let (mut memory, _charge) =
        scratch(self_adjoint_evd_scratch::<T>(n, yes, Par::Seq, Default::default()))?;
    let stack = MemStack::new(&mut memory);
    if n <= SMALL {
        return small(a, values, vectors, stack);
    }
    // faer is quick by columns, and the conjugate by columns is the matrix itself.
    if !T::IS_REAL {
        a.map(T::conjugate);
    }
    let mut triangles = Mat::zeros(PANEL.min(n / 2), n - 1);
    let by_columns = a.view_mut().transpose_mut();
    tridiag_in_place(by_columns, triangles.as_mut(), Par::Seq, stack, Default::default());

    // The reflections are multiplied out on one thread while another solves the tridiagonal matrix.
    let a = a.view().transpose();
    let mut q = Matrix::identity(n, n)?;
    let mut inner = Matrix::zeros(n, n)?;
    let mut converged = false;
    let mut solve = || converged = tridiagonal(a, values, &mut inner, stack);
    let mut multiply_out = || multiply_out(a.get(1.., ..n - 1), triangles.as_ref(), &mut q);
    let both: [&mut (dyn FnMut() + Send); 2] = [&mut multiply_out, &mut solve];
    let threads_for_both = if n >= PARALLEL { threads } else { Threads::ONE };
    threads_for_both.each(both.into_iter(), with_subnormals);

    in_strips(threads, vectors.view_mut().transpose_mut(), n, |start, strip| {
        let inner = inner.view().transpose().subcols(start, strip.ncols());
        matmul(strip, Accum::Replace, q.view().transpose(), inner, real(1.0), Par::Seq);
    });
    Ok(converged)
}

/// Turns the identity into the product, by columns. Going backwards, each panel meets only a corner.
fn multiply_out<T: Scalar>(reflections: MatRef<T>, triangles: MatRef<T>, q: &mut Matrix<T>) {
    let count = reflections.ncols();
    let panel = triangles.nrows();
    let mut memory = MemBuffer::new(reflection_scratch::<T>(count, panel, count));
    for start in (0..count).step_by(panel).rev() {
        let end = count.min(start + panel);
        let stack = MemStack::new(&mut memory);
        let corner = q.view_mut().transpose_mut().get_mut(start + 1.., start + 1..);
        let basis = reflections.get(start.., start..end);
        let triangle = triangles.get(..end - start, start..end);
        apply_reflections(basis, triangle, Conj::No, corner, Par::Seq, stack);
    }
}

fn small<T: Scalar>(
    a: &mut Matrix<T>,
    values: &mut Diag<T>,
    vectors: &mut Matrix<T>,
    stack: &mut MemStack,
) -> Result<bool> {
    let n = a.rows;
    let mut sums = Vec::new();
    let mut reflections = Matrix::zeros(n - 2, n)?;
    for column in 0..n - 2 {
        let vector = &mut reflections.row_mut(column)[column + 1..];
        reflector(a, column + 1, column, vector);
        reflect(vector, a, column..n, &mut sums);
        (column + 1..n).for_each(|row| reflect_row(vector, a.row_mut(row)));
    }
    let converged = tridiagonal(a.view(), values, vectors, stack);
    // The vectors are rows, so they meet the transpose of each reflection.
    reflections.map(T::conjugate);
    for column in (0..n - 2).rev() {
        let vector = &reflections.row(column)[column + 1..];
        (0..n).for_each(|row| reflect_row(vector, vectors.row_mut(row)));
    }
    Ok(converged)
}

fn tridiagonal<T: Scalar>(
    a: MatRef<T>,
    values: &mut Diag<T>,
    vectors: &mut Matrix<T>,
    stack: &mut MemStack,
) -> bool {
    let on = a.diagonal();
    let below = a.get(1.., ..).diagonal();
    let values = values.as_mut();
    let vectors = Some(vectors.view_mut().transpose_mut());
    tridiagonal_self_adjoint_evd(on, below, values, vectors, Par::Seq, stack, Default::default())
        .is_ok()
}
