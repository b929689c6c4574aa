//! Operations on each element, in its own type.

mod convert;
mod function;
mod libmvec;
mod map;
mod quick;
mod scalar;

pub use convert::iota;
pub use function::Function;
pub use libmvec::has_vector_math;
