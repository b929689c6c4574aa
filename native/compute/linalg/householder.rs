//! Reflections, each of which is a unit vector, or zero for none.
//!
//! As in Nx, a real column is reflected onto the positive axis unless it lies on the axis already,
//! and a complex one always, away from its first element.

use std::ops::Range;

use super::matrix::{Matrix, Scalar, real, subtract_scaled};
use crate::simd::vectorised;

/// Rows are summed this many at a time, so that the error of a tall matrix stays small.
const BLOCK: usize = 128;

/// Fills in the unit vector, or zero, whose reflection clears `column` below the row `top`.
pub fn reflector<T: Scalar>(a: &Matrix<T>, top: usize, column: usize, vector: &mut [T]) {
    vector.iter_mut().enumerate().for_each(|(index, x)| *x = a[(top + index, column)]);
    // Scaled, so that no square overflows.
    let sizes = (0..top).map(|row| a[(row, column)]).chain(vector.iter().copied());
    let scale = sizes.map(T::size).fold(f64::MIN_POSITIVE, f64::max);
    let (head, tail) = vector.split_first_mut().expect("`top` is inside the matrix");
    let shrink = scale.recip();
    let below: f64 = tail.iter().map(|x| (x.size() * shrink).powi(2)).sum();
    let size = head.size() * shrink;
    let norm = (size * size + below).sqrt();

    if if T::IS_REAL { below.sqrt() } else { norm } <= 4.0 * T::EPSILON {
        return vector.fill(real(0.0));
    }
    // The second form of `head - norm` does not cancel.
    let first = if T::IS_REAL && head.parts().0 > 0.0 {
        -below / (size + norm)
    } else if T::IS_REAL && size == 0.0 {
        -norm
    } else {
        size + norm
    };
    let length = (first * first + below).sqrt();
    *head = head.phase() * real::<T>(first / length);
    for x in tail {
        let (re, im) = x.parts();
        *x = T::new(re * shrink / length, im * shrink / length);
    }
}

/// Reflects those columns, of which `vector` stands for the last rows.
pub fn reflect<T: Scalar>(
    vector: &[T],
    a: &mut Matrix<T>,
    columns: Range<usize>,
    sums: &mut Vec<T>,
) {
    let top = a.rows - vector.len();
    sums.clear();
    sums.resize(2 * columns.len(), real(0.0));
    let (sums, partial) = sums.split_at_mut(columns.len());
    vectorised(
        #[inline(always)]
        || {
            for (start, block) in (top..).step_by(BLOCK).zip(vector.chunks(BLOCK)) {
                for (row, &x) in (start..).zip(block) {
                    let factor = real::<T>(-2.0) * x.conjugate();
                    subtract_scaled(partial, factor, &a.row(row)[columns.clone()]);
                }
                for (sum, part) in sums.iter_mut().zip(&mut *partial) {
                    *sum += std::mem::replace(part, real(0.0));
                }
            }
            for (row, &x) in (top..).zip(vector) {
                subtract_scaled(&mut a.row_mut(row)[columns.clone()], x, sums);
            }
        },
    );
}

/// Multiplies the end of a row by the reflection, from the right.
#[inline(always)]
pub fn reflect_row<T: Scalar>(vector: &[T], row: &mut [T]) {
    let start = row.len() - vector.len();
    let row = &mut row[start..];
    let sum = row.iter().zip(vector).fold(real::<T>(0.0), |sum, (&x, &y)| sum + x * y);
    row.iter_mut().zip(vector).for_each(|(x, y)| *x -= (sum + sum) * y.conjugate());
}
