//! Has packed copies give way to the rest of the VM too, which asks nobody before it grows.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Pool;
use crate::runtime::cleanup;

const LOOK_EVERY: Duration = Duration::from_millis(100);

/// The pools that have copies, and when to look at them next.
static WATCHED: Mutex<(Vec<Weak<Pool>>, Option<Instant>)> = Mutex::new((Vec::new(), None));

/// Watches the pool for as long as it has copies.
pub fn watch(pool: &Arc<Pool>) {
    let (pools, due) = &mut *WATCHED.lock();
    if !pools.iter().any(|other| other.as_ptr() == Arc::as_ptr(pool)) {
        pools.push(Arc::downgrade(pool));
    }
    if due.is_none() {
        *due = Some(Instant::now() + LOOK_EVERY);
        cleanup::repeat(look);
    }
}

fn look() -> Option<Instant> {
    let (pools, due) = &mut *WATCHED.lock();
    if due.is_some_and(|due| due <= Instant::now()) {
        let keeps_copies = |pool: Arc<Pool>| {
            pool.trim_copies();
            pool.packed.bytes() > 0
        };
        pools.retain(|pool| pool.upgrade().is_some_and(keeps_copies));
        *due = (!pools.is_empty()).then(|| Instant::now() + LOOK_EVERY);
    }
    *due
}
