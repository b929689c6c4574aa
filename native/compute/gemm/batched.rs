//! The plain product of two stacks of matrices of one type, which are read where they lie.
//!
//! Matrices of floats go to faer. With nothing packed beforehand and no formula to apply, it is as
//! fast as our microkernels, and it has f64. docs/performance.md has the times.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::reborrow::ReborrowMut;
use faer::traits::ComplexField;
use faer::{Accum, MatMut, MatRef, Par};

use super::gemv::{self, gemv};
use super::{integers, tiny};
use crate::context::{Context, Threads};
use crate::dtype::{DType, Element, with_type};
use crate::error::{Result, require};
use crate::layout::Layout;
use crate::matrix::{Matrix, MatrixMut};
use crate::number::Number;
use crate::shape::Output;
use crate::sums::{RUN, RUNS};
use crate::view::{View, ViewMut};

/// A task of fewer multiplications ends before another thread has woken up.
const MIN_TASK: usize = 1 << 20;
/// faer packs all the columns of a tile, and more than this do not stay in the second-level cache.
const WIDEST: usize = 256;
/// The GEMV takes fewer elements in a row one at a time.
const GEMV_RUN: usize = 32;

/// Integers wrap around, and need the elements of each row side by side.
pub fn batched(context: Context, left: &View, right: &View, out: Output) -> Result<()> {
    let [count, rows, depth] = left.stack()?;
    let sizes @ [_, _, columns] = right.stack()?;
    let dtype = out.shape.dtype();
    require!(
        sizes == [count, depth, columns]
            && [left.dtype(), right.dtype()] == [dtype; 2]
            && [count, rows, columns].iter().try_fold(1, |all: usize, &size| all.checked_mul(size))
                == Some(out.shape.count()),
        "{left} times {right} is not {}",
        out.shape
    );
    let mut out = ViewMut::new(out, Layout::dense(&[count, rows, columns]))?;
    let sizes = [count, rows, depth, columns];
    let done = with_type!(dtype, T in floats => Ok(all_tiny::<T>(context.threads, [left, right], &mut out, sizes)));
    if let Ok(Some(())) = done {
        return Ok(());
    }
    let product = Product { left, right, out, sizes };

    if dtype == DType::F32 && product.gemv_factors(0).is_some() {
        product.by_vectors(context);
        return Ok(());
    }
    let multiply = with_type!(dtype,
        T in [f32, f64, faer::c32, faer::c64] => Ok(floats::<T> as Multiply),
        T in integers => {
            let has_rows = |view: &View| view.matrix(0).row::<T>(0).is_some();
            require!(has_rows(left) && has_rows(right), "expected integers in rows");
            Ok(integers::multiply::<T> as Multiply)
        }
    )?;
    product.by_tiles(context.threads, multiply);
    Ok(())
}

fn all_tiny<T: Number>(
    threads: Threads,
    factors: [&View; 2],
    out: &mut ViewMut,
    [count, rows, depth, columns]: [usize; 4],
) -> Option<()> {
    let multiply = tiny::product::<T>([depth, columns])?;
    let [left, right] = [factors[0].dense::<T>()?, factors[1].dense()?];
    let step = count.div_ceil(threads.tasks(count * rows * depth * columns, MIN_TASK / 16));
    let factors = left.chunks(step * rows * depth).zip(right.chunks(step * depth * columns));
    let outs = bytemuck::cast_slice_mut(out.bytes()).chunks_mut(step * rows * columns);
    threads.each(outs.zip(factors), |(out, (left, right))| multiply(out, left, right, rows));
    Some(())
}

type Multiply = fn(MatrixMut, Matrix, Matrix);

struct Product<'a> {
    left: &'a View<'a>,
    right: &'a View<'a>,
    out: ViewMut<'a>,
    /// The number of products, and the rows, the depth and the columns of each.
    sizes: [usize; 4],
}

impl<'a> Product<'a> {
    /// One product as a row times a matrix, if it is that or its transpose.
    fn gemv_factors(&self, index: usize) -> Option<(&'a [f32], Matrix<'a>)> {
        let left = self.left.matrix(index);
        let right = self.right.matrix(index);
        let (row, matrix) = match self.sizes {
            [_, 1, _, _] => (left, right),
            [_, _, _, 1] => (right.transposed(), left.transposed()),
            _ => return None,
        };
        let matrix = matrix.without_unit_strides();
        let run = |axis: usize| matrix.strides()[axis] == 1 && matrix.sizes()[axis] >= GEMV_RUN;
        (run(0) || run(1)).then_some((row.row(0)?, matrix))
    }

    /// Many products are divided among the threads. A few get all the threads, one after another.
    fn by_vectors(&self, Context { threads, instructions, .. }: Context) {
        let [count, rows, depth, columns] = self.sizes;
        let multiply = |threads: Threads, index: usize| {
            let (row, matrix) = self.gemv_factors(index).expect("all have the first's strides");
            // SAFETY: each product is computed once.
            let mut out = unsafe { self.out.part(index, &(0..rows), &(0..columns)) };
            gemv(instructions, threads, row, matrix, out.elements());
        };
        let tasks = threads.tasks(count * rows * columns * depth, gemv::MIN_TASK).min(count);
        if count < threads.count() {
            return (0..count).for_each(|index| multiply(threads, index));
        }
        threads.for_each(tasks, |task| {
            part(count, tasks, task, 1).for_each(|index| multiply(Threads::ONE, index));
        });
    }

    fn by_tiles(&self, threads: Threads, multiply: Multiply) {
        let [count, rows, depth, columns] = self.sizes;
        let parts = threads.parts((count * rows * columns).saturating_mul(depth), MIN_TASK);
        if parts == 1 && columns <= WIDEST {
            for index in 0..count {
                // SAFETY: each product is computed once.
                let out = unsafe { self.out.part(index, &(0..rows), &(0..columns)) };
                multiply(out, self.left.matrix(index), self.right.matrix(index));
            }
            return;
        }
        let groups = if count >= 4 * parts || count.is_multiple_of(parts) { parts } else { count };
        let (down, across) = grid(rows, columns, if groups == parts { 1 } else { parts });

        threads.for_each(groups * down * across, |task| {
            let rows = part(rows, down, task / across % down, 16);
            let columns = part(columns, across, task % across, 16);
            if rows.is_empty() || columns.is_empty() {
                return;
            }
            for index in part(count, groups, task / (down * across), 1) {
                let left = self.left.matrix(index).part(&rows, &(0..depth));
                let right = self.right.matrix(index).part(&(0..depth), &columns);
                // SAFETY: no two tasks have the same tile.
                multiply(unsafe { self.out.part(index, &rows, &columns) }, left, right);
            }
        });
    }
}

fn floats<T: Element + ComplexField>(out: MatrixMut, left: Matrix, right: Matrix) {
    by_halves::<T>(out.typed(), left.typed(), right.typed());
}

fn by_halves<T: Element + ComplexField>(mut out: MatMut<T>, left: MatRef<T>, right: MatRef<T>) {
    // faer multiplies matrices in runs of that length, and a vector in one.
    let most = if out.nrows() > 1 && out.ncols() > 1 { RUN * RUNS } else { RUN };
    if left.ncols() <= most || matches!(T::DTYPE, DType::F64 | DType::C128) {
        return matmul(out, Accum::Replace, left, right, T::one_impl(), Par::Seq);
    }
    let half = (left.ncols() / 2).next_multiple_of(RUN);
    let (left_front, left_back) = left.split_at_col(half);
    let (right_front, right_back) = right.split_at_row(half);
    let mut back = vec![T::zero_impl(); out.nrows() * out.ncols()];
    let mut back = MatMut::from_row_major_slice_mut(&mut back, out.nrows(), out.ncols());
    by_halves(out.rb_mut(), left_front, right_front);
    by_halves(back.rb_mut(), left_back, right_back);
    out += back;
}

/// Cuts a matrix into a multiple of `tiles`, as square as can be, since those reread the least.
fn grid(rows: usize, columns: usize, tiles: usize) -> (usize, usize) {
    let parts = columns.div_ceil(WIDEST).max(1);
    if parts >= tiles {
        return (1, parts.next_multiple_of(tiles));
    }
    let cuts =
        (1..=tiles).filter(|&down| tiles.is_multiple_of(down)).map(|down| (down, tiles / down));
    cuts.min_by_key(|(down, across)| rows / down + columns / across).unwrap_or((1, 1))
}

/// One of `parts` pieces of `0..size`, which start at multiples of `unit`.
fn part(size: usize, parts: usize, index: usize, unit: usize) -> Range<usize> {
    let step = size.div_ceil(parts).next_multiple_of(unit);
    (index * step).min(size)..((index + 1) * step).min(size)
}
