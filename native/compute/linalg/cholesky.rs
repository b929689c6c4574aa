//! The lower Cholesky factor, from the lower triangle.

use faer::Par;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};

use super::matrix::{Matrix, Scalar, real};
use super::{batch, square, with_scalar};
use crate::context::{Context, Threads};
use crate::error::Result;
use crate::shape::{Input, Output};

/// Up to this size, faer's preparations take longer than the arithmetic.
const SMALL: usize = 16;

pub fn cholesky(context: Context, inputs: [Input; 1], outputs: [Output; 1]) -> Result<()> {
    with_scalar!(inputs[0].shape.dtype(), cholesky_in(context.threads, inputs, outputs))
}

fn cholesky_in<T: Scalar>(
    threads: Threads,
    inputs: [Input; 1],
    outputs: [Output; 1],
) -> Result<()> {
    let n = square(&inputs[0].shape)?;
    batch::for_each(threads, inputs, outputs, [&[n, n]], |_threads, [mut a], [out]| {
        if n <= SMALL || !definite::<T>(&mut a)? {
            by_columns(&mut a);
        }
        out.write_lower(&a)
    })
}

/// Puts the factor in the lower triangle, if the matrix is positive definite. faer is quick by columns.
pub fn definite<T: Scalar>(a: &mut Matrix<T>) -> Result<bool> {
    let mut transposed = Matrix::zeros(a.rows, a.rows)?;
    a.transpose_into(&mut transposed);
    let factor = transposed.view_mut().transpose_mut();
    let scratch = cholesky_in_place_scratch::<T>(a.rows, Par::Seq, Default::default());
    let mut scratch = MemBuffer::new(scratch);
    let stack = MemStack::new(&mut scratch);
    let outcome =
        cholesky_in_place(factor, Default::default(), Par::Seq, stack, Default::default());
    Ok(outcome.map(|_| transposed.transpose_into(a)).is_ok())
}

/// As in Nx, a zero on the diagonal is passed over, and a negative one gives NaN from there on.
fn by_columns<T: Scalar>(a: &mut Matrix<T>) {
    let rest = |row: &[T], pivot: &[T], j: usize| {
        row[..j].iter().zip(pivot).fold(row[j], |rest, (&x, y)| rest - x * y.conjugate())
    };
    for j in 0..a.rows {
        let diagonal = real(rest(a.row(j), a.row(j), j).parts().0.sqrt());
        a[(j, j)] = diagonal;
        for i in j + 1..a.rows {
            let (pivot, row) = a.two_rows(j, i);
            let rest = rest(row, pivot, j);
            row[j] = if rest == real(0.0) { rest } else { rest.over(diagonal) };
        }
    }
}
