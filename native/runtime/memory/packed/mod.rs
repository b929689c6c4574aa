//! Where the [packed copies](crate::kernels::packed) of buffers are kept.

mod arena;
mod copies;
mod store;

pub use copies::Copies;
pub use store::Store;
