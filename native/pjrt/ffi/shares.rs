//! The indices of a parallel loop, dealt out to its threads.
//!
//! Each thread goes through a run of its own, so it meets the same part of a tensor in one kernel
//! after another, and reads on where it left off. Then it takes from the ends of the others' runs.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The start of what is left in the low half, and its end in the high. On a cache line of its own.
#[repr(align(128))]
struct Share(AtomicU64);

pub struct Shares(Box<[Share]>);

impl Shares {
    pub fn new(count: usize, threads: usize) -> Self {
        let count = u64::from(u32::try_from(count).expect("tasks are few"));
        let bound = |thread: usize| count * thread as u64 / threads as u64;
        Self(
            (0..threads)
                .map(|thread| Share((bound(thread) | bound(thread + 1) << 32).into()))
                .collect(),
        )
    }

    pub fn threads(&self) -> usize {
        self.0.len()
    }

    /// An index that nobody else gets, if any is left.
    pub fn take(&self, thread: usize) -> Option<usize> {
        let others = self.0[thread + 1..].iter().chain(&self.0[..thread]);
        let first = self.0[thread].shrink(|left| left + 1).map(|left| left as u32);
        let last = |share: &Share| {
            share.shrink(|left| left - (1 << 32)).map(|left| (left >> 32) as u32 - 1)
        };
        first.or_else(|| others.clone().find_map(last)).map(|index| index as usize)
    }
}

impl Share {
    /// What was left before, unless that was nothing.
    fn shrink(&self, by_one: impl Fn(u64) -> u64) -> Option<u64> {
        let step = |left: u64| (left & 0xFFFF_FFFF < left >> 32).then(|| by_one(left));
        self.0.fetch_update(Relaxed, Relaxed, step).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::Shares;

    #[test]
    fn a_thread_goes_through_its_own_run_and_then_takes_the_ends_of_the_others() {
        let shares = Shares::new(7, 3);
        let taken: Vec<_> = std::iter::from_fn(|| shares.take(1)).collect();
        assert_eq!(taken, [2, 3, 6, 5, 4, 1, 0]);
    }

    #[test]
    fn racing_threads_take_each_index_once() {
        let shares = &Shares::new(100_000, 4);
        let mut taken: Vec<_> = std::thread::scope(|scope| {
            let all =
                |thread| move || std::iter::from_fn(|| shares.take(thread)).collect::<Vec<_>>();
            let threads: Vec<_> = (0..4).map(|thread| scope.spawn(all(thread))).collect();
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        taken.sort_unstable();
        assert!(taken.into_iter().eq(0..100_000));
    }
}
