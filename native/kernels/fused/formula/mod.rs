//! Elementwise arithmetic on matrices, with sums and maxima of rows, given as data.

mod block;
mod chain;
mod functions;
mod machine;
mod row;
mod steps;

pub use steps::Formula;
