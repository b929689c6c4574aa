//! The C library's allocator, from which XLA takes its results and temporaries.
//! The VM's own memory does not come from there.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::os;
use crate::runtime::cleanup;

/// Free memory is given back after between one and two of these without large work.
const QUIET: Duration = Duration::from_millis(1500);

static WATCHING: AtomicBool = AtomicBool::new(false);
static BUSY: AtomicBool = AtomicBool::new(false);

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
            os::trim_freed_memory();
        }
    }
    *due
}
