//! The steps that a small eager operation is made of. Each makes room for its result, and calls the
//! compute crate on this thread.
//!
//! Arrays are flat here. `EXLA.Direct` knows the shapes and Nx's rules, and puts each operation
//! together from these steps. They check every access, so a wrong step can only fail.

mod array;
mod steps;

pub use array::Array;
pub use steps::*;
