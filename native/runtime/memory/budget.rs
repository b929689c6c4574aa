//! How much memory a client may take: its `:memory_limit`, and on the host what the system has left.
//!
//! Linux grants more than it has, and kills the process when the pages are written. So room is set
//! aside before anything is allocated, and a request that cannot fit is refused instead.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use crate::error::{Error, Result};
use crate::os::SystemMemory;

/// Smaller requests meet the system's limit only each time that they add up to this.
const SMALL: usize = 1 << 20;
/// To measure takes as long as to fill a megabyte. So a figure serves for a while, unless the
/// request is large or would be refused.
const MEASURE_EVERY: Duration = Duration::from_millis(10);
const LARGE: usize = 32 << 20;

/// What a request is about to take.
#[derive(Clone, Copy, Default)]
pub struct Need {
    /// The bytes that count against the client's limit.
    pub counted: usize,
    /// How many of those take the place of buffers that count already.
    pub replaced: usize,
    /// The bytes that the system has to find.
    pub fresh: usize,
}

impl Need {
    pub fn fresh(bytes: usize) -> Self {
        Self { counted: bytes, replaced: 0, fresh: bytes }
    }

    /// For a buffer over memory that is there already.
    pub fn shared(bytes: usize) -> Self {
        Self { counted: bytes, replaced: 0, fresh: 0 }
    }
}

/// The bytes that a client holds.
#[derive(Clone, Copy)]
pub struct Held {
    pub buffers: usize,
    pub copies: usize,
}

pub struct Budget {
    limit: Option<usize>,
    system: Option<SystemMemory>,
    /// The bytes of the small requests since the last that was checked.
    unchecked: AtomicUsize,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
pub struct Ledger {
    /// The sums over all requests that have been granted, and are neither buffers yet nor over.
    counted: usize,
    fresh: usize,
    measured: Option<Measurement>,
}

#[derive(Clone, Copy)]
struct Measurement {
    at: Instant,
    /// What the process may have in all.
    total: usize,
    /// What is left of that for the client, with what it holds and has been granted.
    capacity: usize,
}

impl Budget {
    pub fn new(limit: Option<usize>, system: Option<SystemMemory>) -> Self {
        let system = system.filter(|system| system.measure().is_some());
        Self { limit, system, unchecked: AtomicUsize::new(0), ledger: Mutex::default() }
    }

    pub fn has_limit(&self) -> bool {
        self.limit.is_some()
    }

    /// Whether a request has to go through [`grant`](Self::grant).
    pub fn concerns(&self, need: Need) -> bool {
        self.limit.is_some()
            || need.fresh >= SMALL
            || self.unchecked.fetch_add(need.fresh, Relaxed) >= SMALL
    }

    /// `held` is read under the lock. Packed copies give way, so they are no reason to refuse.
    pub fn grant(&self, need: Need, held: impl FnOnce() -> Held) -> Result<()> {
        let mut ledger = self.lock();
        let held = held();
        let asked = need.counted.saturating_sub(need.replaced);
        if let Some(limit) = self.limit
            && (held.buffers + ledger.counted).saturating_add(asked) > limit
        {
            return Err(Error::OverLimit { asked, limit });
        }
        let mut left = |anew| self.left_by_system(&mut ledger, held, anew);
        if left(need.fresh >= LARGE).is_some_and(|(free, _)| free < need.fresh)
            && let Some((free, total)) = left(true).filter(|&(free, _)| free < need.fresh)
        {
            return Err(Error::OverSystem { asked: need.fresh, free, total });
        }
        self.unchecked.store(0, Relaxed);
        ledger.counted = ledger.counted.wrapping_add(need.counted);
        ledger.fresh = ledger.fresh.wrapping_add(need.fresh);
        Ok(())
    }

    pub fn lock(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock()
    }

    /// How much all packed copies may take, if they have `quarters` of what the system has left.
    pub fn room_for_copies(&self, quarters: usize, held: impl FnOnce() -> Held) -> usize {
        let mut ledger = self.lock();
        let held = held();
        let by_limit = self.limit.map(|limit| limit.saturating_sub(held.buffers + ledger.counted));
        let left = self.left_by_system(&mut ledger, held, false);
        let by_system = left.map(|(free, _)| free / 4 * quarters);
        by_limit.into_iter().chain(by_system).min().unwrap_or(usize::MAX)
    }

    /// Fails if the process is about to be killed for lack of memory.
    pub fn check_margin(&self) -> Result<()> {
        match self.system.as_ref().and_then(SystemMemory::measure) {
            Some((total, free)) if free < margin(total) / 2 => Err(Error::NearlyFull { total }),
            _ => Ok(()),
        }
    }

    /// What the system would have left without the packed copies, and what it has in all.
    fn left_by_system(
        &self,
        ledger: &mut Ledger,
        held: Held,
        anew: bool,
    ) -> Option<(usize, usize)> {
        let system = self.system.as_ref()?;
        if anew || ledger.measured.is_none_or(|last| last.at.elapsed() > MEASURE_EVERY) {
            let (total, free) = system.measure()?;
            // Nothing tells how much of what has been granted is in use by now, and so
            // missing from `free`. The last estimate stands, as far as the figures allow.
            let least = free + held.buffers + held.copies;
            let last = ledger.measured.map_or(0, |last| last.capacity);
            let capacity = last.clamp(least, least + ledger.fresh);
            ledger.measured = Some(Measurement { at: Instant::now(), total, capacity });
        }
        let Measurement { total, capacity, .. } = ledger.measured?;
        Some((capacity.saturating_sub(held.buffers + ledger.fresh + margin(total)), total))
    }
}

impl Ledger {
    /// Undoes all or part of a grant.
    pub fn release(&mut self, need: Need) {
        self.counted = self.counted.wrapping_sub(need.counted);
        self.fresh = self.fresh.wrapping_sub(need.fresh);
    }
}

/// What is left to the VM, and to the requests that are too small to be checked.
fn margin(total: usize) -> usize {
    (total / 32).max(32 << 20)
}
