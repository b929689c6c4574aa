//! Keeping threads to particular cores.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::process::getpid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// Where the next set starts. The kernel has put other VMs elsewhere.
static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| AtomicUsize::new(sched_getcpu()));

/// Lets this thread run wherever the process may. It starts with the cores of the thread that made
/// it, and the VM's flag `+stbt` binds each scheduler to one.
pub fn use_all_cores() {
    let _ = sched_getaffinity(Some(getpid())).and_then(|all| sched_setaffinity(None, &all));
}

/// The one that this thread is on, if that can be told.
pub fn current_core() -> Option<usize> {
    Some(sched_getcpu())
}

/// Moves this thread to any other core that it may use, and leaves it free to move again.
pub fn leave_core() {
    if let Ok(mut others) = sched_getaffinity(None) {
        others.unset(sched_getcpu());
        CoreSet(others).confine(|| ());
    }
}

#[derive(Clone, Copy)]
pub struct CoreSet(CpuSet);

impl CoreSet {
    /// `None` unless the process has more cores than that.
    pub fn choose(count: usize) -> Option<Self> {
        let allowed = sched_getaffinity(Some(getpid())).ok()?;
        let allowed: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
        (count < allowed.len()).then(|| {
            let first = NEXT.fetch_add(count, Relaxed);
            let mut chosen = CpuSet::new();
            (first..first + count).for_each(|n| chosen.set(allowed[n % allowed.len()]));
            Self(chosen)
        })
    }

    pub fn confine<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(CpuSet);

        impl Drop for Restore {
            fn drop(&mut self) {
                let _ = sched_setaffinity(None, &self.0);
            }
        }

        // This fails if the process has lost those cores since. Then any are better than none.
        let before = sched_getaffinity(None).ok();
        let _restore = before.filter(|_| sched_setaffinity(None, &self.0).is_ok()).map(Restore);
        work()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_leaves_its_core_may_still_use_all_that_it_could() {
        let allowed = sched_getaffinity(None).unwrap();
        // The system may move it back at any time.
        let moves = (0..20).filter(|_| {
            let before = current_core();
            leave_core();
            current_core() != before
        });
        assert_eq!(moves.count() > 10, allowed.count() > 1);
        assert_eq!(sched_getaffinity(None).unwrap(), allowed);
    }
}
