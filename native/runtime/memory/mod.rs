//! Buffers, the memory behind them, and transfers. Nothing here knows of programs or runs.

mod aligned;
pub mod allocator;
mod budget;
mod buffer;
pub mod deferred_free;
mod lending;
mod packed;
pub mod packing;
mod pages;
mod pointer;
mod pool;
pub mod pressure;
mod promise;
mod sharing;
mod slot;
mod statistics;
mod storage;
mod transfer;
mod upload;

pub use aligned::AlignedBytes;
pub use budget::Need;
pub use buffer::Buffer;
pub use deferred_free::FREE_IN_PLACE;
pub use packed::Copies;
pub use pointer::Pointer;
pub use pool::{Pool, Reservation, settle};
pub use promise::{Promise, Stage};
pub use slot::{Gone, Slot};
pub use storage::{HostBytes, HostData, Storage};
pub use transfer::Contents;
pub use upload::Upload;
