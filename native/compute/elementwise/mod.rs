//! Operations on each element, in its own type. An operand of one element stands for as many as
//! the result has.

mod convert;
mod functions;
mod map;

pub use convert::{convert, iota};
pub use map::{map, result_type, select};
