//! Large blocks of host memory, kept for a moment after use.
//!
//! Faulting in fresh pages takes several times as long as copying into them,
//! and a program that places one large binary usually goes on to place another.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use memmap2::MmapMut;
use parking_lot::Mutex;

use super::cleanup;
use crate::error::{Error, Result};

pub const HUGE_PAGE: usize = 2 << 20;

const KEEP_FOR: Duration = Duration::from_secs(1);
const KEEP_BYTES: usize = 128 << 20;

/// Unused blocks and when they expire, oldest first.
static SPARE: Mutex<VecDeque<(Instant, MmapMut)>> = Mutex::new(VecDeque::new());

/// The mapping has a lead-in of up to one huge page, which is never written and so takes no memory.
/// The VM's JIT loads a few bytes from before a binary, where its own binaries have a header.
pub struct Pages(Option<MmapMut>);

impl Pages {
    /// At least `len` bytes, which may still hold what an earlier buffer did.
    pub fn get(len: usize) -> Result<Self> {
        let size = HUGE_PAGE + len.next_multiple_of(HUGE_PAGE);
        let reused = {
            let mut spare = SPARE.lock();
            let index = spare.iter().rposition(|(_, map)| map.len() == size);
            index.and_then(|index| spare.remove(index))
        };
        if let Some((_, map)) = reused {
            return Ok(Self(Some(map)));
        }
        let map = MmapMut::map_anon(size).map_err(|_| Error::OutOfMemory(len))?;
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self(Some(map)))
    }
}

fn capacity(map: &[u8]) -> usize {
    map.len() - HUGE_PAGE
}

fn lead_in(map: &[u8]) -> usize {
    HUGE_PAGE - map.as_ptr().addr() % HUGE_PAGE
}

/// Unmaps the blocks that are too old or too many, and says when to call again.
pub fn release_stale() -> Option<Instant> {
    loop {
        let mut spare = SPARE.lock();
        let expiry = spare.front()?.0;
        let held: usize = spare.iter().map(|(_, map)| capacity(map)).sum();
        if held <= KEEP_BYTES && expiry > Instant::now() {
            return Some(expiry);
        }
        let oldest = spare.pop_front();
        // Unmapping is slow, so it waits until the lock is free.
        drop(spare);
        drop(oldest);
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if let Some(map) = self.0.take().filter(|map| capacity(map) <= KEEP_BYTES) {
            SPARE.lock().push_back((Instant::now() + KEEP_FOR, map));
            // The cleanup thread may be asleep, with no expiry to wake it.
            cleanup::defer(|| {});
        }
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.as_deref().map_or(&[], |map| &map[lead_in(map)..])
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.0.as_deref_mut().map_or(&mut [], |map| map.split_at_mut(lead_in(map)).1)
    }
}
