//! Sums, products, maxima and minima: of an axis, of windows, and running. And the positions of
//! maxima and minima, and their gradient over windows.

mod axis;
mod monoid;
mod pieces;
mod pool;
mod pool_gradient;
mod position;
mod scan;
#[cfg(test)]
mod tests;
mod window;

pub use axis::reduce;
pub use monoid::Fold;
pub(crate) use monoid::{Bits, Extreme, with_extreme};
pub use pool::pool;
pub use pool_gradient::pool_gradient;
pub use position::position;
pub use scan::scan;
pub use window::Windows;
