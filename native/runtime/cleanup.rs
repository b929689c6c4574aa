//! The thread on which native objects are released, so that no destructor blocks a scheduler.

use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use std::time::Instant;

use crossbeam_channel::{Receiver, RecvTimeoutError, SendError, Sender, bounded, unbounded};

use super::threads;
use crate::exit;

/// Releases what is due, and says when to call it again, if ever.
pub type Chore = fn() -> Option<Instant>;

enum Task {
    Once(Box<dyn FnOnce() + Send>),
    Repeated(Chore),
}

static QUEUE: LazyLock<Sender<Task>> = LazyLock::new(|| {
    let (sender, tasks) = unbounded();
    // Without the thread the channel is closed, and `defer` does the job itself.
    let _ = threads::spawn("exla_cleanup", || work(tasks));
    sender
});

fn work(tasks: Receiver<Task>) {
    let mut chores: Vec<Chore> = Vec::new();
    loop {
        let mut next: Option<Instant> = None;
        chores.retain(|chore| {
            let due = exit::busy(chore);
            next = next.into_iter().chain(due).min();
            due.is_some()
        });
        let task = match next {
            Some(deadline) => tasks.recv_deadline(deadline),
            None => tasks.recv().map_err(RecvTimeoutError::from),
        };
        match task {
            Ok(Task::Once(job)) => _ = exit::busy(|| catch_unwind(AssertUnwindSafe(job))),
            Ok(Task::Repeated(chore)) => {
                chores.retain(|&other| !std::ptr::fn_addr_eq(other, chore));
                chores.push(chore);
            }
            Err(_timeout) => {}
        }
    }
}

pub fn defer(job: impl FnOnce() + Send + 'static) {
    if let Err(SendError(Task::Once(job))) = QUEUE.send(Task::Once(Box::new(job))) {
        job();
    }
}

/// Calls `chore` soon, and then for as long as it asks to be.
pub fn repeat(chore: Chore) {
    let _ = QUEUE.send(Task::Repeated(chore));
}

/// Returns when all that has been deferred so far is done.
pub fn flush() {
    let (done, wait) = bounded::<()>(0);
    defer(move || drop(done));
    let _ = wait.recv();
}

/// A value that is dropped on the cleanup thread.
pub struct Deferred<T: Send + 'static>(Option<T>);

impl<T: Send> Deferred<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send> Deref for Deferred<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("emptied only by drop")
    }
}

impl<T: Send> Drop for Deferred<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        defer(|| drop(value));
    }
}
