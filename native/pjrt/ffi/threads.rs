//! Parallel loops on XLA's own thread pool. A second pool would compete with it for the cores.
//!
//! A model makes one short loop after another, and waking a thread takes as long as many of them.
//! So a thread that has helped with one lingers for a moment, in case another is posted.

use std::ffi::c_void;
use std::hint::spin_loop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::read_ahead::{self, ReadAhead};
use super::shares::Shares;
use super::{Call, abi};
use crate::os;

/// Tasks are of one size, so the others tend to end within this of the caller's.
const SPIN: Duration = Duration::from_micros(500);
/// Longer than XLA takes over what lies between two kernels of a model.
const LINGER: Duration = Duration::from_micros(100);
/// A thread that waits for longer offers its core, which the VM may need to start the next run.
const SELFISH: Duration = Duration::from_micros(30);
/// After this, a helper goes back to the pool, where other work may be waiting.
const SHIFT: Duration = Duration::from_millis(5);

thread_local! {
    /// Those that this thread may use. The threads of a client with `:threads` have only its.
    static CORES: usize = thread::available_parallelism().map_or(1, usize::from);
}

/// The latest loop, and how many there have been.
static POSTED: Mutex<Option<Arc<Loop>>> = Mutex::new(None);
static POSTINGS: AtomicUsize = AtomicUsize::new(0);
/// The helpers that will see the next posting.
static LINGERING: AtomicUsize = AtomicUsize::new(0);

struct Loop {
    /// Dangles once every index is done, so it is called only with an index in hand.
    task: *const (dyn Fn(usize) + Sync),
    /// Of its posting.
    number: usize,
    shares: Shares,
    joined: AtomicUsize,
    undone: AtomicUsize,
    panicked: AtomicBool,
    caller: Thread,
    /// The caller's.
    core: Option<usize>,
}

// SAFETY: the task is `Sync`, and everything else is atomic or immutable.
unsafe impl Send for Loop {}
// SAFETY: as above.
unsafe impl Sync for Loop {}

impl Loop {
    /// Does tasks until none is left to start, and returns how many. They do not count as done yet.
    fn work(&self, thread: usize) -> usize {
        let mut done = 0;
        while let Some(index) = self.shares.take(thread) {
            // SAFETY: `for_each` keeps the task alive until this index is counted as done.
            if catch_unwind(AssertUnwindSafe(|| unsafe { (*self.task)(index) })).is_err() {
                self.panicked.store(true, SeqCst);
            }
            done += 1;
        }
        done
    }

    /// Works on this loop, and on those that soon follow it.
    fn help(mut self: Arc<Self>) {
        let start = Instant::now();
        let mut ahead = ReadAhead::idle();
        loop {
            // With no core idle, the system wakes a thread on its waker's, where they would take turns.
            if self.core.is_some() && self.core == os::current_core() {
                os::leave_core();
            }
            let thread = self.joined.fetch_add(1, SeqCst) % self.shares.threads();
            let done = self.work(thread);
            // Before the caller can go on, or it would wake another thread for its next loop.
            let one_more = |lingering| (lingering + 1 < cores()).then_some(lingering + 1);
            let lingers =
                start.elapsed() < SHIFT && LINGERING.fetch_update(SeqCst, SeqCst, one_more).is_ok();
            if done > 0 && self.undone.fetch_sub(done, SeqCst) == done {
                self.caller.unpark();
            }
            let meanwhile = || ahead.advance(thread, self.shares.threads());
            match lingers.then(|| next_posting(self.number, meanwhile)) {
                Some(Some(next)) => self = next,
                _ => return,
            }
        }
    }
}

fn pause(waited: Duration) {
    if waited < SELFISH { spin_loop() } else { thread::yield_now() }
}

fn cores() -> usize {
    CORES.with(|&cores| cores)
}

/// Ends a helper's lingering, during which `meanwhile` is called at an even pace.
fn next_posting(seen: usize, mut meanwhile: impl FnMut()) -> Option<Arc<Loop>> {
    let start = Instant::now();
    let mut due = Duration::ZERO;
    while POSTINGS.load(SeqCst) == seen
        && let waited = start.elapsed()
        && waited < LINGER
    {
        if waited >= due {
            meanwhile();
            due += read_ahead::PACE;
        }
        pause(waited);
    }
    LINGERING.fetch_sub(1, SeqCst);
    (POSTINGS.load(SeqCst) != seen).then(|| POSTED.lock().clone())?
}

impl Call<'_> {
    pub fn cores(&self) -> usize {
        cores()
    }

    /// Calls `task` with each index below `count`. The caller takes part, and waits only
    /// for tasks that have started, so a busy pool makes this slower but never stuck.
    pub fn for_each(&self, count: usize, task: impl Fn(usize) + Sync) {
        let threads = count.min(self.cores());
        if threads <= 1 {
            return (0..count).for_each(task);
        }
        let task: &(dyn Fn(usize) + Sync) = &task;
        let lingering = LINGERING.load(SeqCst);
        let mut posted = POSTED.lock();
        let shared = Arc::new(Loop {
            // SAFETY: only the lifetime is erased, and `Loop::work` observes it.
            task: unsafe {
                std::mem::transmute::<&(dyn Fn(usize) + Sync), &'static (dyn Fn(usize) + Sync)>(
                    task,
                )
            },
            number: POSTINGS.load(SeqCst) + 1,
            shares: Shares::new(count, threads),
            joined: AtomicUsize::new(1),
            undone: AtomicUsize::new(count),
            panicked: AtomicBool::new(false),
            caller: thread::current(),
            core: os::current_core(),
        });
        *posted = Some(shared.clone());
        POSTINGS.store(shared.number, SeqCst);
        drop(posted);
        (1 + lingering..threads).for_each(|_| self.recruit(shared.clone()));
        shared.undone.fetch_sub(shared.work(0), SeqCst);

        let start = Instant::now();
        while shared.undone.load(SeqCst) > 0 {
            match start.elapsed() {
                waited if waited < SPIN => pause(waited),
                _ => thread::park(),
            }
        }
        assert!(!shared.panicked.load(SeqCst), "a parallel task panicked");
    }

    fn recruit(&self, shared: Arc<Loop>) {
        unsafe extern "C" fn help(shared: *mut c_void) {
            // SAFETY: this is the reference leaked below, and the pool runs a task once.
            unsafe { Arc::from_raw(shared.cast::<Loop>()) }.help();
        }

        let data = Arc::into_raw(shared).cast_mut().cast();
        let request = abi::Schedule { context: self.frame.context, task: help, data };
        // SAFETY: the context is valid during the call. A pool that refuses has not taken the reference.
        let refused = unsafe {
            let taken = self.api.call(self.api.schedule, request).is_some();
            (!taken).then(|| Arc::from_raw(data.cast::<Loop>()))
        };
        // A GPU's plugin has no pool. Without a thread the caller does the work itself.
        if let Some(shared) = refused.filter(|_| self.stand_ins.is_some()) {
            let _ = thread::Builder::new().name("exla_kernel".into()).spawn(|| shared.help());
        }
    }
}
