//! Maxima, minima and sums of axes and of windows, and the positions of maxima and minima.

mod monoid;
mod pieces;
mod pool;
mod position;
mod reduce;

pub use pool::Pool;
pub use position::Position;
pub use reduce::Reduce;
