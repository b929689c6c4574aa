//! The cores that a host client computes on.
//!
//! The plugin's pools have a thread for every lane, and whoever starts a run computes too. So no
//! count of threads is a bound, and a client that is given one keeps to that many particular cores.

use crate::os::CoreSet;
use crate::pjrt::default_threads;

#[derive(Clone, Copy)]
pub struct Cores {
    pub count: usize,
    /// `None` if any will do.
    chosen: Option<CoreSet>,
}

impl Cores {
    pub fn new(threads: Option<usize>) -> Self {
        Self {
            count: threads.unwrap_or_else(default_threads),
            chosen: threads.and_then(CoreSet::choose),
        }
    }

    pub fn are_chosen(&self) -> bool {
        self.chosen.is_some()
    }

    /// Calls `work` on these cores. The threads that it starts stay on them.
    pub fn confine<T>(&self, work: impl FnOnce() -> T) -> T {
        match &self.chosen {
            Some(chosen) => chosen.confine(work),
            None => work(),
        }
    }
}
