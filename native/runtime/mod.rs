//! Who owns memory, and where and when a program runs. No BEAM type appears here.
//!
//! A [`Client`] and its [`Executable`]s put together three parts, each of which uses those after it:
//! [`scheduling`], [`host_io`] and [`memory`]. All rest on an [`engine`], a client of the plugin.

pub mod cleanup;
mod client;
mod compilers;
mod cores;
mod dry_run;
mod engine;
mod executable;
mod host_calls;
pub mod host_io;
mod memory;
mod probes;
mod revocable;
mod scheduling;
mod settings;
mod spin;
mod staged;
pub mod threads;
mod timeline;
mod tuning;

pub use client::Client;
pub use compilers::Patience;
pub use dry_run::DryRun;
pub use executable::{Executable, Program, Thread};
pub use memory::{
    AlignedBytes, Buffer, Contents, Gone, HostBytes, HostData, Need, Pointer, Stage, Upload, settle,
};
pub use scheduling::{Argument, Caller, Outputs, Run};
pub use settings::Settings;

#[cfg(test)]
mod tests;
