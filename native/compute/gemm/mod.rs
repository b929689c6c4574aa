//! Products of matrices.
//!
//! [`dense`] multiplies by weights, and applies a formula to the result. The weights are packed in
//! *panels*: a panel has two vectors' worth of columns, one *step* of rows after another, so a
//! product reads it from start to end. A *microkernel* sums a *tile* of a few rows by a panel or two
//! in registers. `formats/` lists the microkernels of each format of panel.
//!
//! [`batched`] is the plain product, of any type. Both leave a single row to the GEMV, which reads
//! the matrix where it lies.

mod activations;
mod batched;
mod blocks;
mod bytes;
mod choice;
mod dense;
mod format;
mod formats;
mod gemv;
mod integers;
mod lossless;
mod microkernel;
pub(crate) mod outliers;
mod pack;
mod quantized;
mod reused;
mod tasks;
#[cfg(test)]
mod tests;
mod tiny;

pub use batched::batched;
pub(crate) use blocks::Gemm;
pub(crate) use bytes::{Extent, Rounder};
pub use choice::format_names;
pub(crate) use choice::{Needs, choose};
pub use dense::{Dense, Layer, Right, dense};
pub(crate) use format::{GROUP, Word};
pub(crate) use gemv::gemv;
pub(crate) use microkernel::Microkernel;
pub use quantized::{Quantized, panel_width};
pub(crate) use reused::Reused;
pub(crate) use tasks::{Product, Tasks, Weights};
