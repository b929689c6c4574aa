//! Small results of programs, waiting for a thread that runs programs to free them.
//!
//! On the scheduler that collects them, those of a lane would miss the cache and take its allocator's
//! lock, in the middle of its next run. So a lane frees them between runs, while its caller is busy.
//!
//! The VM also collects them by the dozen, and `malloc` keeps only seven blocks of a size at hand.
//! So an inline run frees as many as it is about to make, and gets their blocks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Storage;
use crate::pjrt;
use crate::runtime::cleanup;

/// After this, the cleanup thread frees them.
const DELAY: Duration = Duration::from_millis(20);

struct Pending {
    results: Vec<Arc<Storage>>,
    due: Option<Instant>,
}

static PENDING: Mutex<Pending> = Mutex::new(Pending { results: Vec::new(), due: None });

pub(super) fn push(storage: Arc<Storage>) {
    let mut pending = PENDING.lock();
    pending.results.push(storage);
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
        let last = PENDING.lock().results.pop_if(is_ours);
        drop(last);
    }
}

pub fn drain() {
    let results = std::mem::take(&mut PENDING.lock().results);
    drop(results);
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
