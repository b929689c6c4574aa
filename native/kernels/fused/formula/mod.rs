//! Elementwise arithmetic on matrices, with sums and maxima of rows, given as data.

mod block;
mod chain;
mod functions;
mod machine;
mod steps;

pub use functions::rounded_to_bf16;
pub use steps::Formula;
