//! The C library's allocator, from which XLA takes its results and temporaries.
//!
//! glibc learns to keep large blocks that are freed and asked for again. The VM turns that off, by
//! setting a threshold of its own at start, so every run would fault in fresh pages. The VM's own
//! memory does not come from here.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::glibc;
use crate::runtime::cleanup;

/// Free memory is given back after between one and two of these without large work.
const QUIET: Duration = Duration::from_millis(1500);

static WATCHING: AtomicBool = AtomicBool::new(false);
static BUSY: AtomicBool = AtomicBool::new(false);

/// Sets the thresholds to the values at which glibc's learning ends.
pub fn keep_warm() {
    // Whoever has tuned the allocator knows better.
    let tuned = ["MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"];
    if tuned.iter().all(|name| std::env::var_os(name).is_none()) {
        glibc::keep_warm();
    }
}

/// Notes that memory may have been freed. Only `large` work puts off giving it back.
pub fn trim_when_idle(large: bool) {
    if large && !BUSY.load(Relaxed) {
        BUSY.store(true, Relaxed);
    }
    if !WATCHING.load(Relaxed) && !WATCHING.swap(true, Relaxed) {
        cleanup::repeat(trim_if_quiet);
    }
}

fn trim_if_quiet() -> Option<Instant> {
    static DUE: Mutex<Option<Instant>> = Mutex::new(None);
    let (mut due, now) = (DUE.lock(), Instant::now());
    if due.is_none_or(|due| due <= now) {
        let was_quiet = !BUSY.swap(false, Relaxed) && due.is_some();
        *due = (!was_quiet).then(|| now + QUIET);
        if was_quiet {
            WATCHING.store(false, Relaxed);
            glibc::trim();
        }
    }
    *due
}
