//! Moving elements, with all their bits.

mod columns;
mod transpose;
mod update;
mod windows;

pub(crate) use columns::{columns_of, room_for_columns};
pub use transpose::transpose;
pub(crate) use transpose::transpose_floats;
pub use update::{Block, update};
pub use windows::{Windows, gather, read, scatter, write};
