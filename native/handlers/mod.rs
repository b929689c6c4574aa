//! XLA's custom calls of the compute crate. Each reads a call's buffers and attributes, and no more.

mod context;
mod fused;
mod migration;
mod plain;
mod registry;
mod runs;
mod views;

pub use registry::{Registrar, linear_algebra, register};
#[cfg(test)]
pub use runs::find as find_run;
pub use runs::{RunState, announce};
