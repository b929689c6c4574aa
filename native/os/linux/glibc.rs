//! What only glibc has.

use std::ffi::{c_int, c_void};

mod c {
    use super::*;

    unsafe extern "C" {
        pub safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
        pub safe fn malloc_trim(padding: usize) -> c_int;
        pub safe fn on_exit(
            handler: extern "C" fn(c_int, *mut c_void),
            argument: *mut c_void,
        ) -> c_int;
    }
}

/// Has the allocator reuse blocks of up to 32 MiB. It would learn to, but the VM turns that off by
/// setting a threshold of its own, so every run would fault in fresh pages.
pub fn keep_freed_memory() {
    // Whoever has tuned it knows better.
    let tuned = ["MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"];
    if tuned.iter().all(|name| std::env::var_os(name).is_none()) {
        c::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        c::mallopt(libc::M_TRIM_THRESHOLD, 64 << 20);
        // Or a thread's second heap of 64 MiB is unmapped each time that it is empty.
        c::mallopt(libc::M_TOP_PAD, 32 << 20);
    }
}

/// Gives the pages of free blocks back to the system.
pub fn trim_freed_memory() {
    c::malloc_trim(0);
}

/// Has `handler` called with the status that the process exits with.
pub fn on_exit(handler: fn(Option<c_int>)) {
    extern "C" fn leave(status: c_int, handler: *mut c_void) {
        // SAFETY: this is the function that was passed below.
        let handler: fn(Option<c_int>) = unsafe { std::mem::transmute(handler) };
        handler(Some(status));
    }
    c::on_exit(leave, handler as *mut c_void);
}
