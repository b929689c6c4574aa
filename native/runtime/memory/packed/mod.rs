//! Where the [packed copies](exla_compute::memory) of buffers are kept.

mod arena;
mod copies;
mod store;

pub use copies::Copies;
pub use store::Store;
