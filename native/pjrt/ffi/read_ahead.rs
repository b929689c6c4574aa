//! Fetches a model's next weights into the cache, in time that a helper would spend waiting.
//!
//! Decoding a token waits for memory, which stands idle between one product and the next. A model
//! reads its weights in the same order for each token, so what followed a matrix last time will
//! follow it again. A wrong guess costs only idle time, since a prefetch cannot fault.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use exla_compute::{LINE, prefetch_near};
use smallvec::SmallVec;

/// So many that the matrices of a model seldom share one.
const SLOTS: usize = 1 << 14;
/// The matrices that are looked at after the current one.
const DEPTH: usize = 6;
/// The most bytes that are fetched for a thread. More would push the first out of its cache.
const ROOM: usize = 1 << 20;
/// So many are asked for at a time, and no more often than the memory can answer, since the
/// processor drops the requests that it has no room for.
const STEP: usize = 1024;
pub const PACE: Duration = Duration::from_nanos(32);

/// The address of the matrix that is being read.
static CURRENT: AtomicUsize = AtomicUsize::new(0);
/// The address and the size of what followed each, by its slot.
static NEXT: [[AtomicUsize; 2]; SLOTS] = [const { [const { AtomicUsize::new(0) }; 2] }; SLOTS];

fn next(address: usize) -> &'static [AtomicUsize; 2] {
    &NEXT[address.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (usize::BITS - SLOTS.ilog2())]
}

/// Says that these weights are about to be read.
pub fn note(weights: &[u8]) {
    let [address, size] = next(CURRENT.swap(weights.as_ptr().addr(), Relaxed));
    address.store(weights.as_ptr().addr(), Relaxed);
    size.store(weights.len(), Relaxed);
}

/// One helper's place among the weights to come.
pub struct ReadAhead {
    after: usize,
    matrices: SmallVec<[Upcoming; DEPTH]>,
}

struct Upcoming {
    address: usize,
    /// The bytes of each thread.
    share: usize,
    /// Of a share: how many are to be fetched, and how many have been.
    wanted: usize,
    fetched: usize,
}

impl ReadAhead {
    /// It waits for the next weights to be noted, since the last may be those of an earlier program.
    pub fn idle() -> Self {
        Self { after: CURRENT.load(Relaxed), matrices: SmallVec::new() }
    }

    /// Fetches a little more of this thread's share. Nobody fetches the caller's: where two cores share
    /// no cache, that only slows the caller down.
    pub fn advance(&mut self, thread: usize, threads: usize) {
        self.follow(CURRENT.load(Relaxed), threads);
        let unfinished = |matrix: &&mut Upcoming| matrix.fetched < matrix.wanted;
        let Some(matrix) = self.matrices.iter_mut().find(unfinished) else {
            return std::hint::spin_loop();
        };
        let start = matrix.address + thread * matrix.share + matrix.fetched;
        for line in (start..start + STEP).step_by(LINE) {
            prefetch_near(std::ptr::without_provenance::<u8>(line));
        }
        matrix.fetched += STEP;
    }

    fn follow(&mut self, current: usize, threads: usize) {
        if std::mem::replace(&mut self.after, current) == current {
            return;
        }
        let before = std::mem::take(&mut self.matrices);
        let (mut last, mut room) = (current, ROOM);
        while room > 0 && self.matrices.len() < DEPTH {
            let [address, size] = next(last).each_ref().map(|number| number.load(Relaxed));
            let share = size / threads;
            let known = before.iter().find(|matrix| matrix.address == address);
            let fetched = known.map_or(0, |matrix| matrix.fetched);
            self.matrices.push(Upcoming { address, share, wanted: share.min(room), fetched });
            (last, room) = (address, room.saturating_sub(share));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_followed_a_matrix_is_fetched_once_and_no_further_than_there_is_room() {
        let model = [vec![0; 4096], vec![0; 4 * STEP], vec![0; 3 * ROOM], vec![0; 4096]];
        model.iter().for_each(|weights| note(weights));
        let progress = |ahead: &ReadAhead| -> Vec<_> {
            ahead.matrices.iter().map(|next| (next.address, next.fetched, next.wanted)).collect()
        };
        let [second, third] = [1, 2].map(|index| model[index].as_ptr().addr());

        let mut ahead = ReadAhead::idle();
        ahead.advance(1, 2);
        assert_eq!(progress(&ahead), []);

        note(&model[0]);
        (0..3).for_each(|_| ahead.advance(1, 2));
        assert_eq!(
            progress(&ahead),
            [(second, 2 * STEP, 2 * STEP), (third, STEP, ROOM - 2 * STEP)]
        );

        note(&model[1]);
        ahead.advance(1, 2);
        assert_eq!(progress(&ahead), [(third, 2 * STEP, ROOM)]);
    }
}
