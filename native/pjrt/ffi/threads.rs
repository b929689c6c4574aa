//! Parallel loops on XLA's own thread pool. A second pool would compete with it for the cores.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::{Call, abi};

/// Tasks are of one size, so the others tend to end within this of the caller's.
const SPIN: Duration = Duration::from_micros(200);

static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

struct Loop {
    /// Dangles once every index is done, so it is called only with an index in hand.
    task: *const (dyn Fn(usize) + Sync),
    count: usize,
    claimed: AtomicUsize,
    done: AtomicUsize,
    panicked: AtomicBool,
    caller: Thread,
}

// SAFETY: the task is `Sync`, and everything else is atomic or immutable.
unsafe impl Send for Loop {}
// SAFETY: as above.
unsafe impl Sync for Loop {}

impl Loop {
    fn work(&self) {
        while let index = self.claimed.fetch_add(1, SeqCst)
            && index < self.count
        {
            // SAFETY: `for_each` keeps the task alive until this index is counted as done.
            if catch_unwind(AssertUnwindSafe(|| unsafe { (*self.task)(index) })).is_err() {
                self.panicked.store(true, SeqCst);
            }
            if self.done.fetch_add(1, SeqCst) + 1 == self.count {
                self.caller.unpark();
            }
        }
    }
}

impl Call<'_> {
    pub fn cores(&self) -> usize {
        *CORES
    }

    /// Calls `task` with each index below `count`. The caller takes part, and waits only
    /// for tasks that have started, so a busy pool makes this slower but never stuck.
    pub fn for_each(&self, count: usize, task: impl Fn(usize) + Sync) {
        if count <= 1 {
            return (0..count).for_each(task);
        }
        let task: &(dyn Fn(usize) + Sync) = &task;
        let shared = Arc::new(Loop {
            // SAFETY: only the lifetime is erased, and `Loop::work` observes it.
            task: unsafe {
                std::mem::transmute::<&(dyn Fn(usize) + Sync), &'static (dyn Fn(usize) + Sync)>(
                    task,
                )
            },
            count,
            claimed: AtomicUsize::new(0),
            done: AtomicUsize::new(0),
            panicked: AtomicBool::new(false),
            caller: thread::current(),
        });
        (1..count.min(self.cores())).for_each(|_| self.recruit(shared.clone()));
        shared.work();

        let start = Instant::now();
        while shared.done.load(SeqCst) < count {
            if start.elapsed() < SPIN { std::hint::spin_loop() } else { thread::park() }
        }
        assert!(!shared.panicked.load(SeqCst), "a parallel task panicked");
    }

    fn recruit(&self, shared: Arc<Loop>) {
        unsafe extern "C" fn help(shared: *mut c_void) {
            // SAFETY: this is the reference leaked below, and the pool runs a task once.
            unsafe { Arc::from_raw(shared.cast::<Loop>()) }.work();
        }

        let data = Arc::into_raw(shared).cast_mut().cast();
        let mut request =
            abi::Versioned::new(abi::Schedule { context: self.frame.context, task: help, data });
        // SAFETY: the table and the context are valid during the call. If the pool
        // refuses, it has not taken the reference, and the failure is ours to free.
        unsafe {
            let api = &(*self.frame.api).body;
            let failure = (api.schedule)(&mut request);
            if !failure.is_null() {
                drop(Arc::from_raw(data.cast::<Loop>()));
                (api.free_failure)(&mut abi::Versioned::new(failure));
            }
        }
    }
}
