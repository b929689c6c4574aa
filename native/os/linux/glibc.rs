//! What only glibc has.

use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::thread;

use crossbeam_channel::bounded;
use parking_lot::Mutex;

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

/// Whether the thresholds are ours.
static KEEPING: Mutex<bool> = Mutex::new(false);

/// Has the allocator reuse blocks of up to 32 MiB. It would learn to, but the VM turns that off by
/// setting a threshold of its own, so every run would fault in fresh pages. The library that
/// holds the address `plugin` has its larger blocks [recycled](super::recycling) too.
pub fn keep_freed_memory(plugin: *const ()) {
    // Whoever has tuned it knows better.
    let tuned = ["MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"];
    if tuned.iter().all(|name| std::env::var_os(name).is_none()) {
        let mut keeping = KEEPING.lock();
        c::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        keep_at_top(KEPT_AT_TOP);
        super::recycling::recycle_blocks_of(plugin);
        *keeping = true;
    }
}

/// How much free memory each arena may keep at its top.
const KEPT_AT_TOP: c_int = 64 << 20;

fn keep_at_top(bytes: c_int) {
    c::mallopt(libc::M_TRIM_THRESHOLD, bytes);
    // Or a thread's second heap of 64 MiB is unmapped each time that it is empty.
    c::mallopt(libc::M_TOP_PAD, bytes / 2);
}

/// Gives the pages of free blocks back to the system.
pub fn trim_freed_memory() {
    let keeping = KEEPING.lock();
    // This merges the free blocks of all arenas, but leaves their tops, except the first's.
    c::malloc_trim(0);
    if *keeping {
        keep_at_top(0);
        free_in_every_arena();
        keep_at_top(KEPT_AT_TOP);
    }
}

/// Only the freeing of a large block trims an arena's top, and only a thread of that arena gets one.
/// New threads are given the arenas that have none, then new ones, and then each in its turn.
fn free_in_every_arena() {
    /// Arenas grow by heaps of this size and alignment.
    const HEAP: usize = 64 << 20;
    const LARGE: usize = 128 << 10;

    // Each thread stays until the last has been, or its arena would go to the next.
    let (going_on, over) = bounded::<()>(0);
    let mut seen = BTreeSet::new();
    let mut repeats = 0;
    while repeats <= seen.len() {
        let (report, reported) = bounded(1);
        let over = over.clone();
        let visit = move || {
            let block = black_box(Vec::<u8>::with_capacity(LARGE));
            let heap = block.as_ptr().addr() / HEAP;
            drop(block);
            let _ = report.send(heap);
            let _ = over.recv();
        };
        // A thread that does not start drops its end of the channel.
        let _ = thread::Builder::new().name("exla_trim".into()).spawn(visit);
        let Ok(heap) = reported.recv() else { break };
        repeats = if seen.insert(heap) { 0 } else { repeats + 1 };
    }
    drop(going_on);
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
