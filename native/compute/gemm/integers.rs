//! The product of two matrices of integers, which wraps around.

use std::array::from_fn;

use crate::matrix::{Matrix, MatrixMut};
use crate::number::Number;
use crate::simd::Instructions;

/// So many rows and terms are taken together, so that most multiplications need no load.
const ROWS: usize = 4;
const TERMS: usize = 4;
/// The sums of so many columns stay in the first-level cache.
const COLUMNS: usize = 256;

/// The elements of each row lie side by side.
pub fn multiply<T: Number>(mut out: MatrixMut, left: Matrix, right: Matrix) {
    let [rows, columns] = out.sizes();
    let [_, depth] = left.sizes();
    let mut sums = [[T::zero(); COLUMNS]; ROWS];
    for first in (0..columns).step_by(COLUMNS) {
        let width = COLUMNS.min(columns - first);
        let right_row = |index: usize| {
            &right.row::<T>(index.min(depth - 1)).expect("checked")[first..][..width]
        };
        for top in (0..rows).step_by(ROWS) {
            // Beyond an edge the last row is repeated, and the factors are zero.
            let lefts: [_; ROWS] =
                from_fn(|row| left.row::<T>((top + row).min(rows - 1)).expect("checked"));
            sums.iter_mut().for_each(|sums| sums[..width].fill(T::zero()));
            Instructions::best().widest(
                #[inline(always)]
                || {
                    for term in (0..depth).step_by(TERMS) {
                        let factors = lefts.map(|row| {
                            from_fn(|next| row.get(term + next).copied().unwrap_or(T::zero()))
                        });
                        add_products(&mut sums, factors, from_fn(|next| right_row(term + next)));
                    }
                },
            );
            for (row, sums) in (top..rows).zip(&sums) {
                out.row::<T>(row)[first..][..width].copy_from_slice(&sums[..width]);
            }
        }
    }
}

#[inline(always)]
fn add_products<T: Number>(
    sums: &mut [[T; COLUMNS]; ROWS],
    factors: [[T; TERMS]; ROWS],
    [a, b, c, d]: [&[T]; TERMS],
) {
    for (column, (((&a, &b), &c), &d)) in (0..COLUMNS).zip(a.iter().zip(b).zip(c).zip(d)) {
        for (sums, [p, q, r, s]) in sums.iter_mut().zip(factors) {
            let products = p.times(a).plus(q.times(b)).plus(r.times(c).plus(s.times(d)));
            sums[column] = sums[column].plus(products);
        }
    }
}
