//! What eigenvalues and singular values have in common.
//!
//! A vector's sign is free. The largest element of each is made positive, which is where Nx's
//! rotations usually end. A matrix that is not finite gives NaN throughout.

use super::batch::Target;
use super::matrix::{Matrix, Scalar, largest, real};
use crate::error::Result;

/// Divides by a power of two near the largest element, so that the iterations
/// neither overflow nor underflow. Returns that divisor, or 0 for a matrix of zeros.
pub fn normalise<T: Scalar>(a: &mut Matrix<T>) -> Option<f64> {
    let largest = Some(largest(a.elements())).filter(|size| size.is_finite())?;
    let scale = f64::from_bits(largest.min(1e300).to_bits() & f64::INFINITY.to_bits());
    if (1e-3..1e3).contains(&scale) {
        return Some(1.0);
    }
    if scale > 0.0 {
        let shrink = scale.recip();
        a.map(|x| T::new(x.parts().0 * shrink, x.parts().1 * shrink));
    }
    Some(scale)
}

/// For each row, the factor that makes its largest element positive; of near equals, the first.
pub fn signs<T: Scalar>(vectors: &Matrix<T>) -> Vec<T> {
    let sign = |row: &[T]| {
        let bar = 0.9999 * largest(row);
        row.iter().find(|x| x.size() >= bar).map_or(real(1.0), |x| x.phase().conjugate())
    };
    (0..vectors.rows).map(|index| sign(vectors.row(index))).collect()
}

pub fn fail<const N: usize>(targets: [Target; N]) -> Result<()> {
    targets.into_iter().try_for_each(Target::write_nan)
}
