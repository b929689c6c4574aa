//! Jacobi's rotations, in the round-robin order of Brent and Luk that Nx uses.
//!
//! For the smallest matrices this is quick, and ends at the very vectors that Nx does.

use super::matrix::{Matrix, Scalar, real};

pub const LARGEST: usize = 4;
const SWEEPS: usize = 30;

/// Makes the Hermitian `a` diagonal, and rotates the rows of `vectors` along with its columns.
/// Returns the indices in the order in which Nx would be left with them.
pub fn diagonalise<T: Scalar>(a: &mut Matrix<T>, vectors: &mut Matrix<T>) -> Vec<usize> {
    let n = a.rows;
    let half = a.rows.div_ceil(2);
    let (mut seats, mut order): (Vec<_>, _) = ((0..2 * half).collect(), None);
    for _ in 0..SWEEPS {
        if order.is_none() && share_off_diagonal(a) <= 1e-4 {
            order = Some(seats.clone());
        }
        if is_diagonal(a) {
            break;
        }
        for _ in 0..n {
            for (p, q) in (0..half).map(|index| (seats[index], seats[half + index])) {
                if p.max(q) < n {
                    rotate(a, vectors, p, q);
                }
            }
            // All but the first move on, around the table.
            if half > 1 {
                seats[1..=half].rotate_right(1);
                seats[half..].rotate_left(1);
            }
        }
    }
    order.unwrap_or(seats).into_iter().filter(|&index| index < n).collect()
}

/// Each element is measured by its own row and column, so that a large value hides no small ones.
fn is_diagonal<T: Scalar>(a: &Matrix<T>) -> bool {
    let root = |index| a[(index, index)].size().sqrt();
    (1..a.rows).all(|i| (0..i).all(|j| a[(j, i)].size() <= T::EPSILON * root(i) * root(j)))
}

fn share_off_diagonal<T: Scalar>(a: &Matrix<T>) -> f64 {
    let mut squares = [f64::MIN_POSITIVE, 0.0];
    for (i, j) in (0..a.rows).flat_map(|i| (0..a.rows).map(move |j| (i, j))) {
        squares[usize::from(i != j)] += a[(i, j)].size().powi(2);
    }
    (squares[1] / (squares[0] + squares[1])).sqrt()
}

/// Clears the elements at `(p, q)` and `(q, p)`, by the smaller of the two angles that do.
fn rotate<T: Scalar>(a: &mut Matrix<T>, vectors: &mut Matrix<T>, p: usize, q: usize) {
    let first = a[(p, p)].parts().0;
    let last = a[(q, q)].parts().0;
    let off = a[(p, q)];
    if off.size() == 0.0 {
        return;
    }
    let (size, turn) =
        if T::IS_REAL { (off.parts().0, real(1.0)) } else { (off.size(), off.phase().conjugate()) };
    // Each step is rounded as it is in Nx, where rounding decides the order of equal values.
    let round = |x: f64| real::<T>(x).parts().0;
    let secant = |x: f64| round(round(1.0 + round(x * x)).sqrt());
    let tau = round(round(last - first) / (2.0 * size));
    let tangent = round(round(tau + secant(tau) * if tau >= 0.0 { 1.0 } else { -1.0 }).recip());
    let cosine = round(secant(tangent).recip());
    let shift = round(tangent * size);
    let c = real::<T>(cosine);
    let s = real::<T>(tangent * cosine) * turn;
    let mix = |x: T, y: T, s: T| (x * c - y * s, x * s.conjugate() + y * c);
    for k in 0..a.rows {
        (a[(p, k)], a[(q, k)]) = mix(a[(p, k)], a[(q, k)], s.conjugate());
    }
    for k in 0..a.rows {
        (a[(k, p)], a[(k, q)]) = mix(a[(k, p)], a[(k, q)], s);
        (vectors[(p, k)], vectors[(q, k)]) = mix(vectors[(p, k)], vectors[(q, k)], s);
    }
    (a[(p, p)], a[(q, q)]) = (real(first - shift), real(last + shift));
    (a[(p, q)], a[(q, p)]) = (real(0.0), real(0.0));
}
