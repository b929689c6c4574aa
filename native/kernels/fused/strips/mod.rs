//! The product of rows and a matrix that is packed in strips.
//!
//! A strip has two vectors' worth of columns, one row after another, so a product reads it from
//! start to end. A tile of up to six rows by one or two strips is summed in registers.

mod format;
mod left;
mod multiplier;
mod pack;
mod tile;

pub use format::Format;
pub use left::Left;
pub use multiplier::{Multiplier, Tiled};
pub use tile::ROWS as TILE_ROWS;
