//! What the VM cannot tell Elixir of its own process and terms.

use std::path::Path;

use rustler::{Binary, NifResult, Term};

use crate::os::SystemMemory;

#[rustler::nif]
fn user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// The bytes that the machine has, or the control group if that has less.
#[rustler::nif(schedule = "DirtyIo")]
fn system_memory() -> Option<usize> {
    SystemMemory::under(Path::new("/")).measure().map(|(total, _free)| total)
}

#[rustler::nif(schedule = "DirtyIo")]
fn has_vector_math() -> bool {
    exla_compute::elementwise::has_vector_math()
}

/// To inspect a binary fixes it in place, also if it could still be appended to. One that starts
/// in the middle of a byte has no address, and is copied each time.
#[rustler::nif]
fn binary_address(binary: Term) -> NifResult<Option<usize>> {
    let address = || binary.decode().map(|bytes: Binary| bytes.as_ptr().addr());
    let first = address()?;
    Ok((first == address()?).then_some(first))
}
