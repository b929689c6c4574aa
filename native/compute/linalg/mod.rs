//! Decompositions of batches of matrices, with Nx's conventions.
//!
//! They work in f32, in f64, or for complex numbers in pairs of f64. faer does the products, the
//! triangular systems and the iterations. The panels of QR and LU are ours, because Nx chooses
//! other reflections than faer, and goes on after a zero pivot.

mod batch;
mod cholesky;
mod eigh;
mod hermitian;
mod householder;
mod jacobi;
mod lu;
mod matrix;
mod qr;
mod spectral;
mod svd;
mod tall;
mod triangular;

pub use cholesky::cholesky;
pub use eigh::eigh;
pub use lu::{determinant, lu, solve};
pub use qr::qr;
pub use svd::svd;
pub use triangular::{Triangle, triangular_solve};

use crate::error::{Result, require};
use crate::shape::Shape;
use matrix::{Scalar, real};

/// Calls a function that is generic over the type in which to work on elements of `dtype`.
macro_rules! with_scalar {
    ($dtype:expr, $function:ident($($argument:expr),*)) => {
        $crate::dtype::with_type!($dtype,
            _T in [[f32; 2], [f64; 2]] => $function::<faer::c64>($($argument),*),
            _T in [f64] => $function::<f64>($($argument),*),
            _T in [f32, half::f16, half::bf16] => $function::<f32>($($argument),*)
        )
    };
}
use with_scalar;

fn square(shape: &Shape) -> Result<usize> {
    let (rows, columns) = batch::sizes(shape)?;
    require!(rows == columns, "expected square matrices, got {shape}");
    Ok(rows)
}

/// Nx's `:eps`: what is no larger becomes zero.
fn cleaned<T: Scalar>(x: T, eps: f64) -> T {
    if x.size() <= eps { real(0.0) } else { x }
}
