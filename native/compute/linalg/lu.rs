//! LU with partial pivoting, and the systems that it solves.

use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::{
    solve_unit_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Par, c64};

use super::matrix::{Matrix, Scalar, in_strips, real, subtract_scaled};
use super::{batch, square, with_scalar};
use crate::context::{Context, Threads};
use crate::error::Result;
use crate::shape::{Input, Output};
use crate::simd::vectorised;

const PANEL: usize = 32;

/// Gives P, L and U, whose product is the matrix.
pub fn lu(context: Context, inputs: [Input; 1], outputs: [Output; 3]) -> Result<()> {
    with_scalar!(inputs[0].shape.dtype(), lu_in(context.threads, inputs, outputs))
}

fn lu_in<T: Scalar>(threads: Threads, inputs: [Input; 1], outputs: [Output; 3]) -> Result<()> {
    let n = square(&inputs[0].shape)?;
    batch::for_each(threads, inputs, outputs, [&[n, n]; 3], |threads, [mut a], [p, l, u]| {
        let order = factor::<T>(threads, &mut a)?;
        let one_if = |holds: bool| real::<T>(u8::from(holds).into());
        p.write(|i, j| one_if(order[j] == i))?;
        l.write(|i, j| if i > j { a[(i, j)] } else { one_if(i == j) })?;
        u.write(|i, j| if i <= j { a[(i, j)] } else { real(0.0) })
    })
}

pub fn determinant(context: Context, inputs: [Input; 1], outputs: [Output; 1]) -> Result<()> {
    with_scalar!(inputs[0].shape.dtype(), determinant_in(context.threads, inputs, outputs))
}

fn determinant_in<T: Scalar>(
    threads: Threads,
    inputs: [Input; 1],
    outputs: [Output; 1],
) -> Result<()> {
    let n = square(&inputs[0].shape)?;
    batch::for_each(threads, inputs, outputs, [&[]], |threads, [mut a], [out]| {
        let sign = if is_odd(factor::<T>(threads, &mut a)?) { -1.0 } else { 1.0 };
        let pivots = (0..n).map(|index| a[(index, index)]);
        // As in Nx, a zero wins over an infinity or a NaN.
        let product = match pivots.clone().any(|x| x == real(0.0)) {
            true => c64::new(0.0, 0.0),
            false if T::IS_REAL => (pivots.map(|x| x.parts().0).product::<f64>() * sign).into(),
            false => pivots.map(|x| c64::new(x.parts().0, x.parts().1)).product::<c64>() * sign,
        };
        out.write(|_, _| product)
    })
}

/// Whether a permutation takes an odd number of swaps.
fn is_odd(mut order: Vec<usize>) -> bool {
    let mut is_odd = false;
    for place in 0..order.len() {
        while let home = order[place]
            && home != place
        {
            order.swap(place, home);
            is_odd = !is_odd;
        }
    }
    is_odd
}

/// A singular matrix gives infinities or NaN.
pub fn solve(context: Context, inputs: [Input; 2], outputs: [Output; 1]) -> Result<()> {
    with_scalar!(inputs[0].shape.dtype(), solve_in(context.threads, inputs, outputs))
}

fn solve_in<T: Scalar>(threads: Threads, inputs: [Input; 2], outputs: [Output; 1]) -> Result<()> {
    let n = square(&inputs[0].shape)?;
    let (_, width) = batch::sizes(&inputs[1].shape)?;
    batch::for_each(threads, inputs, outputs, [&[n, width]], |threads, [mut a, b], [out]| {
        let mut x = Matrix::<T>::zeros(n, width)?;
        for (row, source) in factor::<T>(threads, &mut a)?.into_iter().enumerate() {
            x.row_mut(row).copy_from_slice(b.row(source));
        }
        if n <= PANEL {
            substitute(&a, &mut x);
        } else {
            in_strips(threads, x.view_mut(), n, |_, mut strip| {
                solve_unit_lower_triangular_in_place(a.view(), strip.rb_mut(), Par::Seq);
                solve_upper_triangular_in_place(a.view(), strip, Par::Seq);
            });
        }
        out.write(|i, j| x[(i, j)])
    })
}

/// For systems so small that faer's recursion would take longer than the arithmetic.
fn substitute<T: Scalar>(lu: &Matrix<T>, x: &mut Matrix<T>) {
    for lower in 1..lu.rows {
        for upper in 0..lower {
            let (source, target) = x.two_rows(upper, lower);
            subtract_scaled(target, lu[(lower, upper)], source);
        }
    }
    for lower in (0..lu.rows).rev() {
        x.row_mut(lower).iter_mut().for_each(|x| *x = x.over(lu[(lower, lower)]));
        for upper in 0..lower {
            let (target, source) = x.two_rows(upper, lower);
            subtract_scaled(target, lu[(upper, lower)], source);
        }
    }
}

/// Leaves L and U in `a`, and returns which of its rows each of theirs was.
fn factor<T: Scalar>(threads: Threads, a: &mut Matrix<T>) -> Result<Vec<usize>> {
    let mut order: Vec<_> = (0..a.rows).collect();
    for start in (0..a.rows).step_by(PANEL) {
        let end = a.rows.min(start + PANEL);
        if a.rows - start > PANEL {
            by_columns(a, start, &mut order)?;
        } else {
            vectorised(
                #[inline(always)]
                || (start..end).for_each(|column| order.swap(column, eliminate(a, column))),
            );
        }
        if end < a.rows {
            let (panel, rest) = a.view_mut().get_mut(start.., start..).split_at_col_mut(PANEL);
            let (corner, below) = panel.rb().split_at_row(PANEL);
            in_strips(threads, rest, PANEL, |_, strip| {
                let (mut top, bottom) = strip.split_at_row_mut(PANEL);
                solve_unit_lower_triangular_in_place(corner, top.rb_mut(), Par::Seq);
                matmul(bottom, Accum::Add, below, top.rb(), real(-1.0), Par::Seq);
            });
        }
    }
    Ok(order)
}

/// Clears the columns of a tall panel, in a transposed copy where vectors can run down them.
fn by_columns<T: Scalar>(a: &mut Matrix<T>, start: usize, order: &mut [usize]) -> Result<()> {
    let mut columns = Matrix::zeros(PANEL, a.rows - start)?;
    columns.view_mut().copy_from(a.view().get(start.., start..start + PANEL).transpose());
    for index in 0..PANEL {
        let below = &columns.row(index)[index..];
        let best = index + pivot_among(below.iter().copied());
        if best != index {
            (0..PANEL).for_each(|column| columns.row_mut(column).swap(index, best));
            let (upper, lower) = a.two_rows(start + index, start + best);
            upper.swap_with_slice(lower);
            order.swap(start + index, start + best);
        }
        let pivot = columns[(index, index)];
        if pivot.size() != 0.0 {
            vectorised(
                #[inline(always)]
                || {
                    for x in &mut columns.row_mut(index)[index + 1..] {
                        *x = x.over(pivot);
                    }
                    for column in index + 1..PANEL {
                        let (factors, target) = columns.two_rows(index, column);
                        let top = target[index];
                        subtract_scaled(&mut target[index + 1..], top, &factors[index + 1..]);
                    }
                },
            );
        }
    }
    a.view_mut().get_mut(start.., start..start + PANEL).copy_from(columns.view().transpose());
    Ok(())
}

/// The place of the first that is largest, of those that are not NaN.
#[inline(always)]
fn pivot_among<T: Scalar>(candidates: impl Iterator<Item = T>) -> usize {
    let mut best = 0;
    let mut largest = 0.0;
    for (place, size) in candidates.map(T::size).enumerate() {
        if size > largest {
            (best, largest) = (place, size);
        }
    }
    best
}

/// Clears one of the last columns below the diagonal, and returns the pivot's row.
#[inline(always)]
fn eliminate<T: Scalar>(a: &mut Matrix<T>, column: usize) -> usize {
    let best = column + pivot_among((column..a.rows).map(|row| a[(row, column)]));
    if best != column {
        let (upper, lower) = a.two_rows(column, best);
        upper.swap_with_slice(lower);
    }
    let pivot = a[(column, column)];
    for row in (column + 1..a.rows).filter(|_| pivot.size() != 0.0) {
        let (source, target) = a.two_rows(column, row);
        let factor = target[column].over(pivot);
        target[column] = factor;
        subtract_scaled(&mut target[column + 1..], factor, &source[column + 1..]);
    }
    best
}
