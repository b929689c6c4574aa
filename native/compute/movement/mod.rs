//! Moving elements, with all their bits.

mod columns;
mod join;
mod transpose;
mod update;
mod windows;

pub(crate) use columns::{columns_of, room_for_columns};
pub use join::join;
pub use transpose::transpose;
pub(crate) use transpose::{transpose_floats, transpose_within};
pub use update::{Block, update};
pub use windows::{Windows, gather, read, scatter, write};
