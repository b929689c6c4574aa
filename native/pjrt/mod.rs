//! Safe owners of PJRT handles. No BEAM type appears here.

mod buffer;
mod client;
mod compile_options;
mod device;
mod dma;
mod environment;
mod event;
mod executable;
mod faults;
pub mod ffi;
mod hlo;
pub mod messages;
mod metadata;
mod named_value;
mod plugin;
mod raw;
mod signature;
mod stack;
#[allow(dead_code, reason = "only `exla_compiler` uses it")]
pub mod topology;
mod types;
mod upload;

pub use buffer::{Buffer, HOST_ALIGNMENT, HostMemory};
pub use client::{Client, Platform};
pub use compile_options::{CompileOptions, XlaOption};
pub use device::{Device, MemorySpace};
pub use dma::DmaMapping;
pub use environment::default_threads;
pub use executable::{Executable, Few, PerDevice, Target};
pub use exla_compute::Shape;
pub use metadata::MemoryAnalysis;
pub use named_value::Value;
pub use plugin::Plugin;
pub use signature::Signature;
pub use stack::on_large_stack;
pub use upload::Upload;

#[allow(dead_code, non_camel_case_types, non_snake_case, non_upper_case_globals)]
#[allow(clippy::undocumented_unsafe_blocks)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/pjrt.rs"));
}
