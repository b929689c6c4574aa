//! QR by Householder reflections, a panel at a time.

use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Mat, MatMut, Par};

use super::householder::{reflect, reflector};
use super::matrix::{Matrix, Scalar, in_strips, real};
use super::{batch, cleaned, tall, with_scalar};
use crate::context::{Context, Threads};
use crate::error::Result;
use crate::shape::{Input, Output};

const PANEL: usize = 32;

/// The shape of Q says whether the decomposition is reduced or complete.
pub fn qr(context: Context, eps: f64, inputs: [Input; 1], mut outputs: [Output; 2]) -> Result<()> {
    if eps == 0.0 && tall::qr(context.threads, &inputs[0], &mut outputs)? {
        return Ok(());
    }
    with_scalar!(inputs[0].shape.dtype(), qr_in(context.threads, eps, inputs, outputs))
}

fn qr_in<T: Scalar>(
    threads: Threads,
    eps: f64,
    inputs: [Input; 1],
    outputs: [Output; 2],
) -> Result<()> {
    let (m, n) = batch::sizes(&inputs[0].shape)?;
    let k = if batch::sizes(&outputs[0].shape)?.1 == m { m } else { m.min(n) };
    batch::for_each(
        threads,
        inputs,
        outputs,
        [&[m, k], &[k, n]],
        |threads, [mut a], [q_out, r_out]| {
            let q = factor::<T>(threads, &mut a, k)?;
            q_out.write(|i, j| cleaned(q[(i, j)], eps))?;
            r_out.write(|i, j| if i <= j { cleaned(a[(i, j)], eps) } else { real(0.0) })
        },
    )
}

/// Leaves R in the upper triangle of `a`, and returns the first `k` columns of Q.
fn factor<T: Scalar>(threads: Threads, a: &mut Matrix<T>, k: usize) -> Result<Matrix<T>> {
    let steps = if a.rows == a.columns { a.rows - 1 } else { a.rows.min(a.columns) };
    let mut panels = Vec::new();
    for start in (0..steps).step_by(PANEL) {
        let width = PANEL.min(steps - start);
        let mut sums = Vec::new();
        let end = if a.columns - start <= PANEL { a.columns } else { start + width };
        let mut vectors = Matrix::zeros(width, a.rows - start)?;
        for index in 0..width {
            let column = start + index;
            let vector = &mut vectors.row_mut(index)[index..];
            reflector(a, column, column, vector);
            reflect(vector, a, column..end, &mut sums);
        }
        let panel = Panel::new(start, vectors, end < a.columns || k - start > PANEL);
        panel.apply(threads, a.view_mut().get_mut(start.., end..), true);
        panels.push(panel);
    }
    let mut q = Matrix::identity(a.rows, k)?;
    for panel @ Panel { start, vectors, .. } in panels.iter().rev() {
        if panel.triangle.is_some() {
            panel.apply(threads, q.view_mut().get_mut(*start.., *start..), false);
        } else {
            let mut sums = Vec::new();
            for index in (0..vectors.rows).rev() {
                reflect(&vectors.row(index)[index..], &mut q, start + index..k, &mut sums);
            }
        }
    }
    Ok(q)
}

/// Several reflections, whose product is `I - V T⁻¹ Vᴴ`.
struct Panel<T> {
    start: usize,
    /// The columns of V, as rows.
    vectors: Matrix<T>,
    /// T, unless there is too little to reflect for it to be worth making.
    triangle: Option<Mat<T>>,
}

impl<T: Scalar> Panel<T> {
    fn new(start: usize, vectors: Matrix<T>, blocked: bool) -> Self {
        let triangle = blocked.then(|| {
            let v = vectors.view().transpose();
            let mut t = Mat::zeros(vectors.rows, vectors.rows);
            matmul(&mut t, Accum::Replace, v.adjoint(), v, real(1.0), Par::Seq);
            t.diagonal_mut().fill(real(0.5));
            t
        });
        Self { start, vectors, triangle }
    }

    fn apply(&self, threads: Threads, target: MatMut<T>, adjoint: bool) {
        let (v, Some(t)) = (self.vectors.view().transpose(), &self.triangle) else { return };
        in_strips(threads, target, 2 * v.ncols(), |_, mut strip| {
            let mut sums = Mat::zeros(strip.ncols(), v.ncols());
            let mut sums = sums.transpose_mut();
            matmul(sums.rb_mut(), Accum::Replace, v.adjoint(), strip.rb(), real(1.0), Par::Seq);
            if adjoint {
                solve_lower_triangular_in_place(t.adjoint(), sums.rb_mut(), Par::Seq);
            } else {
                solve_upper_triangular_in_place(t.as_ref(), sums.rb_mut(), Par::Seq);
            }
            matmul(strip.rb_mut(), Accum::Add, v, sums.rb(), real(-1.0), Par::Seq);
        });
    }
}
