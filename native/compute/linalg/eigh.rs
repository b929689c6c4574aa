//! Eigenvalues and eigenvectors of Hermitian matrices.

use faer::diag::Diag;

use super::matrix::{Matrix, Scalar, real};
use super::spectral::{fail, normalise, signs};
use super::{batch, cleaned, hermitian, jacobi, square, with_scalar};
use crate::context::{Context, Threads};
use crate::error::Result;
use crate::shape::{Input, Output};

/// Gives the values, largest in size first, and the vectors as columns.
pub fn eigh(context: Context, eps: f64, inputs: [Input; 1], outputs: [Output; 2]) -> Result<()> {
    with_scalar!(inputs[0].shape.dtype(), eigh_in(context.threads, eps, inputs, outputs))
}

fn eigh_in<T: Scalar>(
    threads: Threads,
    eps: f64,
    inputs: [Input; 1],
    outputs: [Output; 2],
) -> Result<()> {
    let n = square(&inputs[0].shape)?;
    batch::for_each(threads, inputs, outputs, [&[n], &[n, n]], |threads, [mut a], targets| {
        let Some(scale) = normalise::<T>(&mut a) else { return fail(targets) };
        for i in 0..n {
            for j in i..n {
                let mean = (a[(i, j)] + a[(j, i)].conjugate()) * real::<T>(0.5);
                (a[(i, j)], a[(j, i)]) = (mean, mean.conjugate());
            }
        }
        let mut values = Diag::<T>::zeros(n);
        let mut vectors = Matrix::identity(n, n)?;
        let (mut order, signs): (Vec<_>, _) = if n <= jacobi::LARGEST {
            let order = jacobi::diagonalise(&mut a, &mut vectors);
            values.copy_from(a.view().diagonal());
            (order, vec![real(1.0); n])
        } else if hermitian::solve(threads, &mut a, &mut values, &mut vectors)? {
            ((0..n).rev().collect(), signs(&vectors))
        } else {
            return fail(targets);
        };
        order.sort_by(|&i, &j| values[j].size().total_cmp(&values[i].size()));
        let [values_out, vectors_out] = targets;
        values_out.write(|_, j| cleaned(values[order[j]] * real::<T>(scale), eps))?;
        vectors_out.write(|i, j| cleaned(vectors[(order[j], i)] * signs[order[j]], eps))
    })
}
