//! Who owns memory, and when it is released. No BEAM type appears here.

mod aligned;
mod buffer;
pub mod cleanup;
mod client;
mod executable;
mod ledger;
mod packing;
mod pages;
mod run;
mod transfer;

pub use buffer::{Buffer, Gone};
pub use client::Client;
pub use executable::{Executable, Program};
pub use run::{Argument, Outputs};
pub use transfer::{Contents, HostData};

#[cfg(test)]
mod tests;
