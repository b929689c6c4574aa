//! Results of programs, waiting for a thread that runs programs to free them.
//!
//! On the scheduler that collects them, those of a lane would miss the cache and take its allocator's
//! lock, in the middle of its next run. So a lane frees them between runs, while its caller is busy.
//!
//! The VM also collects them by the dozen, and `malloc` keeps only seven blocks of a size at hand.
//! So an inline run frees as many as it is about to make, and gets their blocks.
//!
//! Any other run first frees the large ones, and so writes to memory that is still in the cache.
//! The cleanup thread would come too late for that, and take a core from the run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Storage;
use crate::pjrt;
use crate::runtime::cleanup;

/// Freeing this much host memory cannot block. Freeing it on the cleanup thread would fight the
/// scheduler for the allocator's lock, which triples the time of a small run.
pub const FREE_IN_PLACE: usize = 16 << 10;

/// After this, the cleanup thread frees them.
const DELAY: Duration = Duration::from_millis(20);

/// The bytes of large results that may wait. No cache would hold more.
const MOST_LARGE: usize = 128 << 20;

struct Pending {
    small: Vec<Arc<Storage>>,
    large: Vec<(Arc<Storage>, usize)>,
    due: Option<Instant>,
}

static PENDING: Mutex<Pending> =
    Mutex::new(Pending { small: Vec::new(), large: Vec::new(), due: None });

pub(super) fn push(storage: Arc<Storage>, bytes: usize) {
    let mut pending = PENDING.lock();
    if bytes <= FREE_IN_PLACE {
        pending.small.push(storage);
    } else if pending.large.iter().map(|large| large.1).sum::<usize>() + bytes <= MOST_LARGE {
        pending.large.push((storage, bytes));
    } else {
        return cleanup::defer(|| drop(storage));
    }
    if pending.due.is_none() {
        pending.due = Some(Instant::now() + DELAY);
        cleanup::repeat(drain_if_due);
    }
}

/// It leaves the results of other clients. One may be all that keeps a stopped client, whose end blocks.
pub fn make_way(client: &Arc<pjrt::Client>, results: usize) {
    let is_ours = |result: &mut Arc<Storage>| {
        result.plugin_buffer().is_some_and(|buffer| buffer.is_of(client))
    };
    for _ in 0..results {
        let last = PENDING.lock().small.pop_if(is_ours);
        drop(last);
    }
}

pub fn drain_large() {
    let large = std::mem::take(&mut PENDING.lock().large);
    drop(large);
}

pub fn drain_small() {
    let small = std::mem::take(&mut PENDING.lock().small);
    drop(small);
}

pub fn drain() {
    drain_small();
    drain_large();
}

fn drain_if_due() -> Option<Instant> {
    let mut pending = PENDING.lock();
    if pending.due.take_if(|due| *due <= Instant::now()).is_none() {
        return pending.due;
    }
    drop(pending);
    drain();
    None
}
