//! Sums, products, maxima and minima: of an axis, of windows, and running. And the positions of
//! maxima and minima.

mod axis;
mod monoid;
mod pieces;
mod pool;
mod position;
mod scan;
#[cfg(test)]
mod tests;

pub use axis::reduce;
pub use monoid::Fold;
pub(crate) use monoid::{Bits, Extreme, with_extreme};
pub use pool::{Windows, pool};
pub use position::position;
pub use scan::scan;
