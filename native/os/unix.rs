//! What any Unix has, and so macOS.

use std::ffi::c_int;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

pub const DESCRIPTORS: &str = "/dev/fd";

pub fn scratch_file() -> io::Result<File> {
    let path = std::env::temp_dir().join(format!("exla-{:x}", RandomState::new().hash_one(())));
    let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
    fs::remove_file(path).map(|()| file)
}

pub fn volunteer_to_be_killed() {}

pub fn is_readable(_wanted: &Range<usize>) -> Option<bool> {
    None
}

pub fn advise_huge_pages(_start: *mut u8, _len: usize, _huge: bool) {}

pub fn prepare_to_write(_bytes: &[u8]) {}

pub fn fill_with_zeros(bytes: &mut [u8]) {
    bytes.fill(0);
}

pub fn current_core() -> Option<usize> {
    None
}

pub fn leave_core() {}

pub fn keep_freed_memory(_plugin: *const ()) {}

pub fn trim_freed_memory() {}

pub fn make_room(_size: usize) {}

pub fn release_recycled(_unused_for: Duration) {}

/// The handler, which is always the same one, is not told the status.
pub fn on_exit(handler: fn(Option<c_int>)) {
    static HANDLER: OnceLock<fn(Option<c_int>)> = OnceLock::new();

    extern "C" fn leave() {
        HANDLER.get().inspect(|handler| handler(None));
    }

    HANDLER.get_or_init(|| handler);
    // SAFETY: the function takes no arguments, and this library is never unloaded.
    unsafe { libc::atexit(leave) };
}

/// No limit is known, and the system swaps before it kills.
pub struct SystemMemory;

impl SystemMemory {
    pub fn under(_root: &Path) -> Self {
        Self
    }

    pub fn measure(&self) -> Option<(usize, usize)> {
        None
    }
}

pub fn use_all_cores() {}

/// No thread can be kept to particular cores, so there is no such set.
#[derive(Clone, Copy)]
pub enum CoreSet {}

impl CoreSet {
    pub fn choose(_count: usize) -> Option<Self> {
        None
    }

    pub fn confine<T>(&self, _work: impl FnOnce() -> T) -> T {
        match *self {}
    }
}
