//! The thin SVD of a tall matrix of f32, from the eigenvectors of `AᵀA` in f64.
//!
//! Squaring doubles the digits that a small value loses, and f64 has more than twice those of f32.

use faer::diag::Diag;
use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::{Accum, Par};

use super::hermitian;
use super::matrix::Matrix;
use super::spectral::{normalise, signs};
use crate::context::Threads;
use crate::dtype::DType;
use crate::error::Result;
use crate::shape::{Input, Output};
use crate::simd::vectorised;
use crate::subnormals::with_subnormals;

/// With a smaller value than this share of the largest, U would be less orthogonal than f32 can hold.
const LEAST_VALUE: f64 = 1e-4;
/// A smaller matrix, or one less tall, is as quick by reflections.
const LEAST: usize = 1 << 12;
const TALLNESS: usize = 3;
/// The rows that are widened at a time.
const ROWS: usize = 256;

/// Returns whether it has written the factors. It may have written a part of them if not.
pub fn svd(threads: Threads, x: &Input, [u, values, v]: &mut [Output; 3]) -> Result<bool> {
    let [ref batch @ .., m, n] = *x.shape.dims() else { return Ok(false) };
    let is = |out: &Output, sizes: &[i64]| {
        out.shape.dtype() == DType::F32 && out.shape.dims() == [batch, sizes].concat()
    };
    let is_thin = is(u, &[m, n]) && is(values, &[n]) && is(v, &[n, n]);
    let [m, n] = [m as usize, n as usize];
    if x.shape.dtype() != DType::F32 || !is_thin || n < 2 || m < TALLNESS * n || m * n < LEAST {
        return Ok(false);
    }
    let [u, values, v] = [u, values, v].map(|out| bytemuck::cast_slice_mut::<_, f32>(out.bytes));
    let outs = u.chunks_mut(m * n).zip(values.chunks_mut(n)).zip(v.chunks_mut(n * n));
    for (a, ((u, values), v)) in x.elements()?.chunks(m * n).zip(outs) {
        if !with_subnormals(|| decompose(threads, a, [u, values, v]))? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn decompose(threads: Threads, a: &[f32], [u, values, v]: [&mut [f32]; 3]) -> Result<bool> {
    let n = values.len();
    let mut gram = gram(threads, a, n)?;
    let mut squares = Diag::zeros(n);
    let mut vectors = Matrix::identity(n, n)?;
    let Some(scale) = normalise(&mut gram) else { return Ok(false) };
    let is_sound = hermitian::solve(threads, &mut gram, &mut squares, &mut vectors)?
        && squares[0] > squares[n - 1] * LEAST_VALUE.powi(2);
    if !is_sound {
        return Ok(false);
    }

    // Its rows are the vectors over their values, the largest first.
    let mut factor = Matrix::zeros(n, n)?;
    for (place, (index, sign)) in signs(&vectors).into_iter().enumerate().rev().enumerate() {
        let value = (squares[index] * scale).sqrt();
        values[place] = value as f32;
        for (column, x) in vectors.row(index).iter().enumerate() {
            v[place * n + column] = (sign * x) as f32;
            factor[(place, column)] = sign * x / value;
        }
    }
    let share = share(threads, a, n);
    in_parallel(threads, a.chunks(share).zip(u.chunks_mut(share)), |(a, u)| {
        let mut images = Matrix::zeros(ROWS, n)?;
        let mut outs = u.chunks_mut(n);
        each_block(a, n, |block, rows| {
            let out = images.view_mut().subrows_mut(0, rows);
            matmul(
                out,
                Accum::Replace,
                block.view().subrows(0, rows),
                factor.view().transpose(),
                1.0,
                Par::Seq,
            );
            for (row, out) in (0..rows).zip(&mut outs) {
                out.iter_mut().zip(images.row(row)).for_each(|(to, &x)| *to = x as f32);
            }
        })
    })?;
    Ok(true)
}

fn gram(threads: Threads, a: &[f32], n: usize) -> Result<Matrix<f64>> {
    let parts = a.chunks(share(threads, a, n));
    let mut sums = parts.clone().map(|_| Matrix::zeros(n, n)).collect::<Result<Vec<_>>>()?;
    in_parallel(threads, parts.zip(&mut sums), |(a, sum)| {
        each_block(a, n, |block, rows| {
            let (block, whole) = (block.view().subrows(0, rows), BlockStructure::Rectangular);
            let half = BlockStructure::TriangularLower;
            triangular::matmul(
                sum.view_mut(),
                half,
                Accum::Add,
                block.transpose(),
                whole,
                block,
                whole,
                1.0,
                Par::Seq,
            );
        })
    })?;
    let mut gram = Matrix::zeros(n, n)?;
    for (i, j) in (0..n).flat_map(|i| (0..=i).map(move |j| (i, j))) {
        gram[(i, j)] = sums.iter().map(|sum| sum[(i, j)]).sum();
        gram[(j, i)] = gram[(i, j)];
    }
    Ok(gram)
}

/// The elements of one thread's rows.
fn share(threads: Threads, a: &[f32], n: usize) -> usize {
    (a.len() / n).div_ceil(threads.parts(a.len() * n, 1 << 19)) * n
}

/// Gives `each` one block of rows after another, in f64, with their number.
fn each_block(a: &[f32], n: usize, mut each: impl FnMut(&Matrix<f64>, usize)) -> Result<()> {
    let mut block = Matrix::zeros(ROWS, n)?;
    for rows in a.chunks(ROWS * n) {
        vectorised(
            #[inline(always)]
            || {
                for (index, row) in rows.chunks(n).enumerate() {
                    block.row_mut(index).iter_mut().zip(row).for_each(|(to, &x)| *to = x.into());
                }
            },
        );
        each(&block, rows.len() / n);
    }
    Ok(())
}

fn in_parallel<T: Send>(
    threads: Threads,
    items: impl Iterator<Item = T>,
    task: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    threads.try_each(items, |item| with_subnormals(|| task(item)))
}
