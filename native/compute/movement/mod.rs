//! Moving elements, with all their bits.

mod transpose;
mod update;
mod windows;

pub use transpose::transpose;
pub(crate) use transpose::transpose_floats;
pub use update::{Block, update};
pub use windows::{Windows, gather, read, scatter, write};
