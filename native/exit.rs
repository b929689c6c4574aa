//! The end of the process. The VM runs no destructors of ours when it halts, but C runs XLA's.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;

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
    _exit(status)
}

unsafe extern "C" {
    safe fn _exit(status: c_int) -> !;
    #[cfg(target_env = "gnu")]
    safe fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    #[cfg(not(target_env = "gnu"))]
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}

extern "C" fn run_hooks() {
    EXITING.store(true, SeqCst);
    std::mem::take(&mut *HOOKS.lock()).iter().for_each(|hook| hook());
}

/// The last handler runs first, so this puts ours before the destructors of XLA's globals so far.
#[cfg(target_env = "gnu")]
pub fn register() {
    extern "C" fn leave(status: c_int, _argument: *mut c_void) {
        run_hooks();
        if BUSY.load(SeqCst) > 0 {
            at_once(status);
        }
    }
    on_exit(leave, std::ptr::null_mut());
}

/// Only glibc tells a handler the status that it would have to exit with.
#[cfg(not(target_env = "gnu"))]
pub fn register() {
    atexit(run_hooks);
}
