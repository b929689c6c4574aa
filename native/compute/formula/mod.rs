//! Elementwise arithmetic in f32 with sums and maxima, given as data.
//!
//! A formula is a list of steps, of which any may be a result. So the kernels know of no particular
//! activation, norm or mask. It runs on its own, or as the [`Epilogue`] of a product.

mod block;
mod epilogue;
mod evaluate;
mod functions;
mod hoisted;
mod machine;
mod operations;
mod passes;
mod registers;
mod softmax;
mod space;
mod stages;
mod steps;
#[cfg(test)]
mod tests;
mod totals;

pub use epilogue::Epilogue;
pub use evaluate::evaluate;
pub use operations::Operation;
pub(crate) use registers::Sums;
pub(crate) use softmax::Softmax;
pub use steps::Formula;
