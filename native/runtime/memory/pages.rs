//! Large blocks of host memory, kept for a moment after use.
//!
//! Faulting in fresh pages takes several times as long as copying into them,
//! and a program that places one large binary usually goes on to place another.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut, Range};
use std::time::{Duration, Instant};

use memmap2::MmapMut;
use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::os::{self, HUGE_PAGE};
use crate::runtime::cleanup;

/// The unit of blocks below a huge page. For less, the allocator has warm memory of its own.
pub const SMALLEST: usize = 256 << 10;

const KEEP_FOR: Duration = Duration::from_secs(1);
const KEEP_BYTES: usize = 128 << 20;

/// Unused blocks and when they expire, oldest first.
static SPARE: Mutex<VecDeque<(Instant, Block)>> = Mutex::new(VecDeque::new());

/// The mapping has a lead-in, which is never written and so takes no memory. The VM's
/// JIT loads a few bytes from before a binary, where its own binaries have a header.
struct Block {
    map: MmapMut,
    usable: Range<usize>,
}

impl Block {
    fn map(size: usize, unit: usize) -> std::io::Result<Self> {
        os::make_room(size);
        let mut map = MmapMut::map_anon(unit + size)?;
        os::advise_huge_pages(map.as_mut_ptr(), map.len(), unit == HUGE_PAGE);
        let start = unit - map.as_ptr().addr() % unit;
        Ok(Self { map, usable: start..start + size })
    }

    fn size(&self) -> usize {
        self.usable.len()
    }
}

pub struct Pages(Option<Block>);

impl Pages {
    /// At least `len` bytes, which may still hold what an earlier buffer did.
    pub fn get(len: usize) -> Result<Self> {
        let unit = if len < HUGE_PAGE { SMALLEST } else { HUGE_PAGE };
        let size = len.next_multiple_of(unit);
        let reused = {
            let mut spare = SPARE.lock();
            let index = spare.iter().rposition(|(_, block)| block.size() == size);
            index.and_then(|index| spare.remove(index))
        };
        let block = reused.map_or_else(|| Block::map(size, unit), |(_, block)| Ok(block));
        Ok(Self(Some(block.map_err(|_| Error::OutOfMemory(len))?)))
    }
}

/// Unmaps the blocks that are too old or too many, and says when to call again.
fn release_stale() -> Option<Instant> {
    loop {
        let mut spare = SPARE.lock();
        let expiry = spare.front()?.0;
        let held: usize = spare.iter().map(|(_, block)| block.size()).sum();
        if held <= KEEP_BYTES && expiry > Instant::now() {
            return Some(expiry);
        }
        let oldest = spare.pop_front();
        // Unmapping is slow, so it waits until the lock is free.
        drop(spare);
        drop(oldest);
    }
}

pub fn release_all() {
    let spare = std::mem::take(&mut *SPARE.lock());
    drop(spare);
}

impl Drop for Pages {
    fn drop(&mut self) {
        if let Some(block) = self.0.take().filter(|block| block.size() <= KEEP_BYTES) {
            SPARE.lock().push_back((Instant::now() + KEEP_FOR, block));
            cleanup::repeat(release_stale);
        }
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |block| &block.map[block.usable.clone()])
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.0.as_mut().map_or(&mut [], |block| &mut block.map[block.usable.clone()])
    }
}
