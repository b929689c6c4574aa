//! Counts what kernels allocate for themselves against the limits of their run's client.

use std::cell::Cell;

use super::packed::offered_by;
use crate::error::Result;

/// Less than this is not worth a lock.
const LEAST: usize = 1 << 20;

thread_local! {
    /// The launch id of the run whose kernel this thread is working for.
    static RUN: Cell<Option<i64>> = const { Cell::new(None) };
}

pub fn current_run() -> Option<i64> {
    RUN.get()
}

pub fn on_behalf_of<T>(run: Option<i64>, work: impl FnOnce() -> T) -> T {
    let outer = RUN.replace(run);
    let outcome = work();
    RUN.set(outer);
    outcome
}

/// Room that is set aside until this is dropped.
#[derive(Default)]
pub struct Charge(#[allow(dead_code, reason = "held for its drop")] Option<Box<dyn Send + Sync>>);

impl Charge {
    pub fn of(bytes: usize) -> Result<Self> {
        let run = RUN.get().filter(|_| bytes >= LEAST).and_then(offered_by);
        run.map(|run| run.set_aside(bytes)).transpose().map(Self)
    }
}
