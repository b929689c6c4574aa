//! All the arithmetic that EXLA does itself, each piece once. It knows neither XLA nor the BEAM.
//!
//! An operation takes a [`Context`], its operands and room for its results. It checks their types
//! and sizes, so a wrong call is an [`Error`].
//!
//! - [`gemm`] multiplies matrices, and [`attention`] and [`convolution`] are built on it;
//! - [`formula`] runs elementwise work and reductions that are given as data, in f32;
//! - [`loops`] runs elementwise work of any type, with one reduction;
//! - [`reduce`], [`sort`], [`elementwise`] and [`movement`] take any type of number;
//! - [`linalg`] decomposes matrices, and [`fourier`] transforms signals;
//! - [`threefry`] makes random bits.

pub mod attention;
mod context;
pub mod convolution;
mod dtype;
pub mod elementwise;
mod equal_rows;
mod error;
pub mod formula;
pub mod fourier;
pub mod gemm;
mod layout;
pub mod linalg;
pub mod loops;
mod matrix;
pub mod memory;
pub mod movement;
mod number;
pub mod reduce;
mod scratch;
mod shape;
mod simd;
pub mod sort;
pub mod subnormals;
mod sums;
#[cfg(test)]
mod testing;
pub mod threefry;
mod view;

pub use context::{Context, ThreadPool};
pub use dtype::DType;
pub use equal_rows::Folding;
pub use error::{Error, Result};
pub use layout::{Axes, Layout};
pub use shape::{Input, Output, Shape};
pub use simd::{Instructions, LINE, prefetch_near};
pub use view::{View, ViewMut};
