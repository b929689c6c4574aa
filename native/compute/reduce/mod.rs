//! Sums, products, maxima and minima: of blocks, of windows, and running. And the positions of
//! maxima and minima, and their gradient over windows.

mod monoid;
mod pieces;
mod pool;
mod pool_gradient;
mod position;
mod reducer;
mod scan;
mod segments;
#[cfg(test)]
mod tests;
mod window;

pub use monoid::Fold;
pub(crate) use monoid::{Bits, Extreme, with_extreme};
pub use pool::pool;
pub use pool_gradient::pool_gradient;
pub(crate) use position::{Position, Ranked};
pub(crate) use reducer::{Absorb, Reducer, Widened};
pub use scan::scan;
pub use segments::add_rows;
pub use window::Windows;
