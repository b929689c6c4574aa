//! Threads that callers lend for a run: the VM's dirty schedulers.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use corosensei::stack::DefaultStack;

use crate::error::{Error, Result};
use crate::runtime::threads::STACK;

static IN_USE: AtomicUsize = AtomicUsize::new(0);

/// Counts the calling thread as in use, over all clients.
pub struct Borrowed(());

impl Borrowed {
    /// `None` if `most` threads are in use already.
    pub fn within(most: usize) -> Option<Self> {
        let add_one = |count: usize| (count < most).then_some(count + 1);
        IN_USE.fetch_update(Relaxed, Relaxed, add_one).ok().map(|_| Self(()))
    }

    /// Calls `work` on a stack as large as a lane's. A dirty scheduler's own has 320 KiB.
    pub fn call<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        thread_local!(static SPARE: RefCell<Option<DefaultStack>> = const { RefCell::new(None) });
        let failed =
            |source| Error::Io { action: "cannot make a stack for the run".into(), source };
        let mut stack =
            SPARE.take().map_or_else(|| DefaultStack::new(STACK).map_err(failed), Ok)?;
        let outcome = corosensei::on_stack(&mut stack, work);
        SPARE.set(Some(stack));
        outcome
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        IN_USE.fetch_sub(1, Relaxed);
    }
}
