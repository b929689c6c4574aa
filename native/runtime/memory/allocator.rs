//! The C library's allocator, from which XLA takes its results and temporaries.
//! The VM's own memory does not come from there.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::os;
use crate::runtime::cleanup;

/// Free memory is given back after between one and two of these without large work.
const QUIET: Duration = Duration::from_millis(1500);

/// And after this many with it. Or each arena would come to keep the most that it has ever held.
const BUSY_ROUNDS: u32 = 4;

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

/// Gives free memory back to the system, but for the large blocks that were freed this `recently`.
pub fn trim(recently: Duration) {
    os::release_recycled(recently);
    os::trim_freed_memory();
}

fn trim_if_quiet() -> Option<Instant> {
    /// When to look next, and how many times in a row there has been large work.
    static WATCH: Mutex<Option<(Instant, u32)>> = Mutex::new(None);
    let mut watch = WATCH.lock();
    let now = Instant::now();
    *watch = match *watch {
        Some((due, _)) if due > now => return Some(due),
        None => {
            BUSY.store(false, Relaxed);
            Some((now + QUIET, 0))
        }
        Some((_, rounds)) if BUSY.swap(false, Relaxed) => {
            let rounds = (rounds + 1) % BUSY_ROUNDS;
            if rounds == 0 {
                trim(QUIET * BUSY_ROUNDS);
            }
            Some((now + QUIET, rounds))
        }
        Some(_) => {
            WATCHING.store(false, Relaxed);
            trim(Duration::ZERO);
            None
        }
    };
    watch.map(|(due, _)| due)
}
