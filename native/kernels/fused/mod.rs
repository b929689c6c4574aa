//! The layers of neural networks, each with the elementwise work that surrounds it.
//!
//! That work reaches a kernel as a formula, so the kernels know of no particular activation, norm
//! or mask. docs/fusion.md describes the calls.

mod attention;
mod convolution;
mod formula;
mod matrix;
mod matvec;
mod operands;
mod product;
mod rows;
mod scratch;
mod streaming;
mod strips;
mod tiling;

pub use attention::Attention;
pub use convolution::Convolution;
pub use matvec::Matvec;
pub use product::Product;
pub use rows::Rows;
