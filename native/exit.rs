//! The end of the process. The VM runs no destructors of ours when it halts, but C runs XLA's.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::os;

static BUSY: AtomicUsize = AtomicUsize::new(0);
static EXITING: AtomicBool = AtomicBool::new(false);
static HOOKS: Mutex<Vec<fn()>> = Mutex::new(Vec::new());

/// Has `hook` called when the process exits.
pub fn at_exit(hook: fn()) {
    HOOKS.lock().push(hook);
    register();
}

/// As [`busy`], for work that makes new globals, also where the VM does not say that it halts.
pub fn guarded<T>(work: impl FnOnce() -> T) -> T {
    // XLA makes most of them early.
    static CALLS: AtomicUsize = AtomicUsize::new(1);
    let count = CALLS.fetch_add(1, SeqCst);
    if count < 64 || count.is_power_of_two() {
        register();
    }
    busy(work)
}

/// If the process exits during `work`, it skips the destructors of the globals that XLA is using.
/// Freeing machine code is such work too: libgcc aborts if its table of frames is gone.
pub fn busy<T>(work: impl FnOnce() -> T) -> T {
    struct Busy;

    impl Drop for Busy {
        fn drop(&mut self) {
            BUSY.fetch_sub(1, SeqCst);
        }
    }

    BUSY.fetch_add(1, SeqCst);
    let _busy = Busy;
    // The VM's schedulers go on during the exit, when those globals may be gone already.
    while EXITING.load(SeqCst) {
        std::thread::park();
    }
    work()
}

/// Ends the process with no destructors.
pub fn at_once(status: c_int) -> ! {
    // SAFETY: it takes no pointer, and does not return.
    unsafe { libc::_exit(status) }
}

/// The last handler runs first, so this puts ours before the destructors of XLA's globals so far.
pub fn register() {
    os::on_exit(|status| {
        EXITING.store(true, SeqCst);
        std::mem::take(&mut *HOOKS.lock()).iter().for_each(|hook| hook());
        if let Some(status) = status.filter(|_| BUSY.load(SeqCst) > 0) {
            at_once(status);
        }
    });
}
