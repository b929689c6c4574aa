//! Operations on each element, in its own type.

mod complex;
mod convert;
mod function;
mod libmvec;
mod map;
mod polynomials;
mod quick;
mod scalar;
mod series;
mod wider;

pub use convert::iota;
pub use function::Function;
pub use libmvec::has_vector_math;
