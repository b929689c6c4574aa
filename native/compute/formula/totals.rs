//! Adds the terms of a block to the totals of a reduction, which are f64.

use super::operations::Operation;
use crate::dtype::DType;
use crate::matrix::Matrix;
use crate::reduce::{Extreme, Fold};
use crate::scratch::Scratch;
use crate::simd::vectorised;

/// Rows are added up by halves, which is exact for equal elements.
pub fn absorb_rows(reduction: Operation, totals: &mut [f64], terms: Matrix) {
    let [rows, columns] = terms.sizes();
    let quarter = rows / 4;
    // Short rows that follow each other are quicker as four long ones.
    if quarter >= 2 && rows.is_multiple_of(4) && terms.strides()[0] == columns {
        let mut fewer = Scratch::new(quarter * columns);
        vectorised(
            #[inline(always)]
            || of_four(reduction, terms.joined(quarter), 0, &mut fewer, |to, term| *to = term),
        );
        return absorb_rows(
            reduction,
            totals,
            Matrix::of_floats(&fewer, [quarter, columns], columns),
        );
    }
    vectorised(
        #[inline(always)]
        || {
            for top in (0..quarter).map(|index| 4 * index) {
                match reduction {
                    Operation::Greatest => of_four(reduction, terms, top, totals, keep_greater),
                    _ => of_four(reduction, terms, top, totals, |total, term| {
                        *total += f64::from(term)
                    }),
                }
            }
            for index in 4 * quarter..rows {
                absorb(reduction, totals, row(terms, index).iter().map(|&term| term.into()));
            }
        },
    );
}

/// Reduces four rows from `top` on, and gives `put` each term with its place in `out`.
#[inline(always)]
fn of_four<T>(
    reduction: Operation,
    terms: Matrix,
    top: usize,
    out: &mut [T],
    put: impl Fn(&mut T, f32),
) {
    let [a, b, c, d] =
        [row(terms, top), row(terms, top + 1), row(terms, top + 2), row(terms, top + 3)];
    let four = out.iter_mut().zip(a.iter().zip(b).zip(c).zip(d));
    if reduction == Operation::Greatest {
        for (to, (((&a, &b), &c), &d)) in four {
            put(to, greatest([a, b, c, d]));
        }
    } else {
        for (to, (((a, b), c), d)) in four {
            put(to, (a + b) + (c + d));
        }
    }
}

#[inline(always)]
fn row(terms: Matrix<'_>, index: usize) -> &[f32] {
    terms.row(index).expect("they lie side by side")
}

#[inline(always)]
pub fn absorb(reduction: Operation, totals: &mut [f64], terms: impl Iterator<Item = f64>) {
    if reduction == Operation::Greatest {
        for (total, term) in totals.iter_mut().zip(terms) {
            keep_greater(total, term as f32);
        }
    } else {
        for (total, term) in totals.iter_mut().zip(terms) {
            *total += term;
        }
    }
}

#[inline(always)]
fn keep_greater(total: &mut f64, term: f32) {
    *total = greatest([*total as f32, term]).into();
}

#[inline(always)]
fn greatest<const N: usize>(terms: [f32; N]) -> f32 {
    let extreme = Extreme::<i32>::new(DType::F32, Fold::Max).expect("f32 has a maximum");
    extreme.of(terms)
}
