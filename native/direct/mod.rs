//! The steps that a small eager operation is made of, computed on the caller's thread.
//!
//! Arrays are flat here. `EXLA.Direct` knows the shapes and Nx's rules, and puts each operation
//! together from these steps. They check every access, so a wrong step can only fail.

mod array;
mod convert;
mod elementwise;
mod functions;
mod layout;
mod movement;
mod number;
mod product;
mod rows;

pub use array::Array;
pub use convert::{convert, iota};
pub use elementwise::{map, select};
pub use layout::{Axes, Layout};
pub use movement::{Windows, gather, scatter, view, write};
pub use product::matmul;
pub use rows::{argsort, position, reduce, scan};
