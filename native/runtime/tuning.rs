//! Keeps XLA's autotuner apart from the runs that wait for the host.
//!
//! The tuner needs a GPU to itself. It waits for every run there, and new runs wait for it. A run that
//! is waiting for a callback or a feed would then never end, if that needs a compilation or a run.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::pjrt::Platform;

/// How long a compilation waits for such runs to end, before it does without tuning.
const PATIENCE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Tuning {
    counts: Mutex<Counts>,
    lowered: Condvar,
}

#[derive(Default)]
struct Counts {
    tuners: usize,
    runs: usize,
}

/// Counts as a tuner or a run until it is dropped.
pub struct Turn<'a>(&'a Tuning, fn(&mut Counts) -> &mut usize);

impl Tuning {
    /// All clients of CUDA have the same GPUs.
    pub fn of(platform: Platform) -> Arc<Self> {
        static CUDA: LazyLock<Arc<Tuning>> = LazyLock::new(Arc::default);
        if platform == Platform::Cuda { CUDA.clone() } else { Arc::default() }
    }

    /// `None` if the compilation must not tune.
    pub fn begin(&self) -> Option<Turn<'_>> {
        let mut counts = self.counts.lock();
        self.lowered.wait_while_for(&mut counts, |counts| counts.runs > 0, PATIENCE);
        (counts.runs == 0).then(|| {
            counts.tuners += 1;
            Turn(self, |counts| &mut counts.tuners)
        })
    }

    /// For a run that may wait for the host. Returns once nothing is being tuned.
    pub fn hold_off(&self) -> Turn<'_> {
        let mut counts = self.counts.lock();
        counts.runs += 1;
        self.lowered.wait_while(&mut counts, |counts| counts.tuners > 0);
        Turn(self, |counts| &mut counts.runs)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *self.1(&mut self.0.counts.lock()) -= 1;
        self.0.lowered.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_and_tuners_never_meet() {
        let tuning = Tuning::default();
        let tuners = [tuning.begin(), tuning.begin()];
        assert!(tuners.iter().all(Option::is_some));
        std::thread::scope(|scope| {
            let run = scope.spawn(|| tuning.hold_off());
            while tuning.counts.lock().runs == 0 {
                std::thread::yield_now();
            }
            assert!(tuning.begin().is_none() && !run.is_finished());
            drop(tuners);
            let _run = run.join().unwrap();
            let _nested = tuning.hold_off();
            assert!(tuning.begin().is_none());
        });
        assert!(tuning.begin().is_some());
    }
}
