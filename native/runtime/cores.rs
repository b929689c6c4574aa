//! The cores that a host client computes on.
//!
//! The plugin's pools have a thread for every lane, and whoever starts a run computes too. So no
//! count of threads is a bound, and a client that is given one keeps to that many particular cores.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::process::getpid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use crate::pjrt::default_threads;

/// Where the next client's cores start. The kernel has put other VMs elsewhere.
static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| AtomicUsize::new(sched_getcpu()));

#[derive(Clone, Copy)]
pub struct Cores {
    pub count: usize,
    /// `None` if any will do.
    chosen: Option<CpuSet>,
}

impl Cores {
    pub fn new(threads: Option<usize>) -> Self {
        Self { count: threads.unwrap_or_else(default_threads), chosen: threads.and_then(choose) }
    }

    pub fn are_chosen(&self) -> bool {
        self.chosen.is_some()
    }

    /// Calls `work` on these cores. The threads that it starts stay on them.
    pub fn confine<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(CpuSet);

        impl Drop for Restore {
            fn drop(&mut self) {
                let _ = sched_setaffinity(None, &self.0);
            }
        }

        // This fails if the process has lost those cores since. Then any are better than none.
        let _restore = self.chosen.and_then(|chosen| {
            let before = sched_getaffinity(None).ok()?;
            sched_setaffinity(None, &chosen).ok().map(|()| Restore(before))
        });
        work()
    }
}

fn choose(count: usize) -> Option<CpuSet> {
    let allowed = sched_getaffinity(Some(getpid())).ok()?;
    let allowed: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
    (count < allowed.len()).then(|| {
        let (first, mut chosen) = (NEXT.fetch_add(count, Relaxed), CpuSet::new());
        (first..first + count).for_each(|n| chosen.set(allowed[n % allowed.len()]));
        chosen
    })
}
