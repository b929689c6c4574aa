//! Linux.

mod cores;
#[cfg(target_env = "gnu")]
mod glibc;
mod maps;
mod memory;

use std::fs::File;
use std::io;
use std::ops::Range;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{Advice, madvise};

#[cfg(not(target_env = "gnu"))]
pub use super::unix::{keep_freed_memory, on_exit, trim_freed_memory};
pub use cores::{CoreSet, use_all_cores};
#[cfg(target_env = "gnu")]
pub use glibc::{keep_freed_memory, on_exit, trim_freed_memory};
pub use memory::SystemMemory;

/// Lists the descriptors that this process has open.
pub const DESCRIPTORS: &str = "/proc/self/fd";

/// A file that has no name.
pub fn scratch_file() -> io::Result<File> {
    Ok(memfd_create("exla", MemfdFlags::CLOEXEC)?.into())
}

/// If memory runs out, the kernel is to choose this process.
pub fn volunteer_to_be_killed() {
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
}

/// Whether this process can read those addresses, if that can be told.
pub fn is_readable(wanted: &Range<usize>) -> Option<bool> {
    let list = std::fs::read("/proc/self/maps").ok()?;
    Some(maps::covers(&String::from_utf8_lossy(&list), wanted))
}

/// Says whether a mapping is better off with huge pages.
pub fn advise_huge_pages(start: *mut u8, len: usize, huge: bool) {
    let advice = if huge { Advice::LinuxHugepage } else { Advice::LinuxNoHugepage };
    // SAFETY: this advice leaves the contents of any memory alone.
    let _ = unsafe { madvise(start.cast(), len, advice) };
}
