//! The thin SVD and QR of a tall matrix of f32, from the eigenvectors and the Cholesky factor of `AᵀA` in f64.
//!
//! Squaring doubles the digits that a small value loses, and f64 has more than twice those of f32.

use faer::diag::Diag;
use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::{Accum, Par};

use super::matrix::Matrix;
use super::spectral::{normalise, signs};
use super::{cholesky, hermitian};
use crate::context::Threads;
use crate::dtype::DType;
use crate::error::Result;
use crate::shape::{Input, Output};
use crate::simd::vectorised;
use crate::subnormals::with_subnormals;

/// With a smaller value than this share of the largest, U or Q would be less orthogonal than f32 can hold.
const LEAST_VALUE: f64 = 1e-4;
/// A smaller matrix, or one less tall, is as quick by reflections.
const LEAST: usize = 1 << 12;
const TALLNESS: usize = 3;
/// The rows that are widened at a time.
const ROWS: usize = 256;

/// The sizes of the matrices, if they are tall, and all results are f32 of the sizes that `thin` gives.
fn sizes<const N: usize>(
    x: &Input,
    outputs: &[Output; N],
    thin: impl Fn(i64, i64) -> [Vec<i64>; N],
) -> Option<[usize; 2]> {
    let [ref batch @ .., m, n] = *x.shape.dims() else { return None };
    let is_thin = outputs.iter().zip(thin(m, n)).all(|(out, sizes)| {
        out.shape.dtype() == DType::F32 && out.shape.dims() == [batch, &sizes].concat()
    });
    let [m, n] = [m as usize, n as usize];
    (x.shape.dtype() == DType::F32 && is_thin && n >= 2 && m >= TALLNESS * n && m * n >= LEAST)
        .then_some([m, n])
}

/// Here and in `svd`, returns whether it has written the factors. It may have written a part of them if not.
pub fn qr(threads: Threads, x: &Input, outputs: &mut [Output; 2]) -> Result<bool> {
    let Some([m, n]) = sizes(x, outputs, |m, n| [vec![m, n], vec![n, n]]) else { return Ok(false) };
    let [q, r] = outputs.each_mut().map(|out| bytemuck::cast_slice_mut::<_, f32>(out.bytes));
    let outs = q.chunks_mut(m * n).zip(r.chunks_mut(n * n));
    for (a, (q, r)) in x.elements()?.chunks(m * n).zip(outs) {
        if !with_subnormals(|| orthogonalise(threads, a, n, [q, r]))? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// R gets a positive diagonal. So it does from Nx's reflections, unless a column comes to lie on its axis,
/// which none can if the rows below the top square have full rank by themselves.
fn orthogonalise(threads: Threads, a: &[f32], n: usize, [q, r]: [&mut [f32]; 2]) -> Result<bool> {
    let (top, rest) = a.split_at(n * n);
    let mut below = gram(threads, rest, n)?;
    let mut whole = gram(Threads::ONE, top, n)?;
    let mut sums = whole.view_mut();
    sums += below.view();
    let lengths: Vec<_> = (0..n).map(|index| whole[(index, index)].sqrt()).collect();
    let (Some(inverse_below), Some(inverse)) =
        (inverse_factor(&mut below)?, inverse_factor(&mut whole)?)
    else {
        return Ok(false);
    };
    // With columns of length 1, this bounds the reciprocal of the least singular value.
    let squares = (0..n).flat_map(|row| inverse_below.row(row).iter().zip(&lengths));
    let is_sound =
        squares.map(|(x, length)| (x * length).powi(2)).sum::<f64>() < LEAST_VALUE.powi(-2);
    if is_sound {
        for (i, row) in r.chunks_mut(n).enumerate() {
            row[..i].fill(0.0);
            (i..n).for_each(|j| row[j] = whole[(j, i)] as f32);
        }
        multiply(threads, a, &inverse, q)?;
    }
    Ok(is_sound)
}

/// Leaves the Cholesky factor in the lower triangle, and returns its inverse.
fn inverse_factor(gram: &mut Matrix<f64>) -> Result<Option<Matrix<f64>>> {
    if !cholesky::definite(gram)? {
        return Ok(None);
    }
    let mut inverse = Matrix::identity(gram.rows, gram.rows)?;
    solve_lower_triangular_in_place(gram.view(), inverse.view_mut(), Par::Seq);
    Ok(Some(inverse))
}

pub fn svd(threads: Threads, x: &Input, outputs: &mut [Output; 3]) -> Result<bool> {
    let thin = |m, n| [vec![m, n], vec![n], vec![n, n]];
    let Some([m, n]) = sizes(x, outputs, thin) else { return Ok(false) };
    let [u, values, v] =
        outputs.each_mut().map(|out| bytemuck::cast_slice_mut::<_, f32>(out.bytes));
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
    multiply(threads, a, &factor, u).map(|()| true)
}

/// By the transpose of `factor`.
fn multiply(threads: Threads, a: &[f32], factor: &Matrix<f64>, u: &mut [f32]) -> Result<()> {
    let n = factor.rows;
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
    })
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
