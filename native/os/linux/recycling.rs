//! Keeps the large blocks that the CPU plugin frees, for its next run.
//!
//! glibc gives such blocks back to the system, and faulting them in again can take as long as the
//! run. The plugin's C API has no allocator to set, so its calls of glibc's are redirected. The
//! blocks remain glibc's own, so anybody may free one.

use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::redirect::redirect;

/// glibc keeps smaller blocks well enough.
const LEAST: usize = 1 << 20;
/// Of the plugin's buffers. Looking at it first spares most small blocks a call.
const ALIGNMENT: usize = 64;

static KEPT: Mutex<Kept> = Mutex::new(Kept::new());

struct Block {
    address: usize,
    size: usize,
    freed: Instant,
}

struct Kept {
    /// The oldest first.
    blocks: VecDeque<Block>,
    /// How much more has been given up to make room than was asked for.
    credit: usize,
}

impl Kept {
    const fn new() -> Self {
        Self { blocks: VecDeque::new(), credit: 0 }
    }

    /// The warmest block that fits closely.
    fn take(&mut self, alignment: usize, size: usize) -> Option<Block> {
        let fits = |block: &Block| {
            block.size.checked_sub(size).is_some_and(|spare| spare <= size / 16)
                && block.address.is_multiple_of(alignment)
        };
        self.blocks.remove(self.blocks.iter().rposition(fits)?)
    }

    /// As much goes as is about to be allocated afresh, so keeping blocks never raises the peak.
    fn evict_for(&mut self, size: usize) -> Vec<Block> {
        let mut evicted = Vec::new();
        while self.credit < size
            && let Some(oldest) = self.blocks.pop_front()
        {
            self.credit += oldest.size;
            evicted.push(oldest);
        }
        self.credit = self.credit.saturating_sub(size);
        evicted
    }

    fn evict_unused(&mut self, time: Duration) -> Vec<Block> {
        self.credit = 0;
        let stale = self.blocks.partition_point(|block| block.freed.elapsed() >= time);
        self.blocks.drain(..stale).collect()
    }
}

/// From now on, the library that holds `address` has its large blocks kept.
pub fn recycle_blocks_of(address: *const ()) {
    let functions = [
        (c"posix_memalign", posix_memalign as *const ()),
        (c"aligned_alloc", aligned_alloc as *const ()),
        (c"free", free as *const ()),
    ];
    // SAFETY: each does what its namesake does, with the same allocator's blocks.
    unsafe { redirect(address, &functions) };
}

/// Is called before `size` bytes are taken from the system.
pub fn make_room(size: usize) {
    let evicted = KEPT.lock().evict_for(size);
    release(evicted);
}

/// Frees the blocks that have been kept for this long.
pub fn release_recycled(unused_for: Duration) {
    let evicted = KEPT.lock().evict_unused(unused_for);
    release(evicted);
}

fn release(blocks: Vec<Block>) {
    for block in blocks {
        // SAFETY: the plugin has let go of it, and it is no longer on the list.
        unsafe { libc::free(block.address as *mut c_void) };
    }
}

fn reuse(alignment: usize, size: usize) -> Option<*mut c_void> {
    if size < LEAST {
        return None;
    }
    let block = KEPT.lock().take(alignment, size);
    if block.is_none() {
        make_room(size);
    }
    block.map(|block| block.address as *mut c_void)
}

unsafe extern "C" fn posix_memalign(out: *mut *mut c_void, alignment: usize, size: usize) -> c_int {
    // SAFETY: the caller gives room for an address.
    unsafe {
        let Some(block) = reuse(alignment, size) else {
            return libc::posix_memalign(out, alignment, size);
        };
        out.write(block);
    }
    0
}

extern "C" fn aligned_alloc(alignment: usize, size: usize) -> *mut c_void {
    // SAFETY: it takes any numbers.
    reuse(alignment, size).unwrap_or_else(|| unsafe { libc::aligned_alloc(alignment, size) })
}

unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: the caller owns the block, which is the allocator's or null. The size of null is 0.
    unsafe {
        if block.addr().is_multiple_of(ALIGNMENT)
            && let size @ LEAST.. = libc::malloc_usable_size(block)
        {
            let blocks = &mut KEPT.lock().blocks;
            blocks.push_back(Block { address: block as usize, size, freed: Instant::now() });
        } else {
            libc::free(block);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(sizes: &[usize]) -> Kept {
        let block = |(index, &size)| Block { address: 64 * index, size, freed: Instant::now() };
        Kept { blocks: sizes.iter().enumerate().map(block).collect(), credit: 0 }
    }

    fn sizes(blocks: Vec<Block>) -> Vec<usize> {
        blocks.iter().map(|block| block.size).collect()
    }

    #[test]
    fn the_newest_block_that_fits_closely_and_is_aligned_is_taken() {
        let mut kept = kept(&[1600, 1610, 1620, 1599, 3200]);
        let mut take = |alignment| kept.take(alignment, 1600).map(|block| block.size);
        assert_eq!(
            [take(64), take(128), take(128), take(64)],
            [Some(1620), Some(1600), None, Some(1610)]
        );
    }

    #[test]
    fn as_much_is_given_up_as_is_allocated_afresh() {
        let mut kept = kept(&[100, 20, 30, 40]);
        let evicted = [60, 40, 25, 1000].map(|size| sizes(kept.evict_for(size)));
        assert_eq!(evicted, [vec![100], vec![], vec![20, 30], vec![40]]);
    }

    #[test]
    fn only_old_blocks_expire() {
        let mut kept = kept(&[1, 2]);
        kept.blocks[0].freed -= Duration::from_secs(20);
        assert_eq!(sizes(kept.evict_unused(Duration::from_secs(10))), [1]);
        assert_eq!(sizes(kept.evict_unused(Duration::ZERO)), [2]);
    }
}
