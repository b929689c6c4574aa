//! Elementwise work on any type of number, with perhaps one reduction at its end.
//!
//! The work is done a block at a time, so no value between its steps leaves the cache. Where a
//! [formula](crate::formula) keeps f32 and may reduce many times, each step here has its own type.

mod blocks;
mod operand;
mod program;
mod run;
#[cfg(test)]
mod tests;

pub use operand::Operand;
pub use run::{Ending, Loop, reduce};
