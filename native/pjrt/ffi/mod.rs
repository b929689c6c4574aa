//! Handlers that a program reaches by `stablehlo.custom_call`.

mod abi;
mod call;
mod export;
mod handler;
mod host;
pub mod read_ahead;
mod shares;
mod threads;

pub use call::{Call, Tensor};
pub use export::export_api;
pub use handler::Handler;
