//! Memory on huge pages, each piece of which goes back to the system when it is dropped.
//!
//! Most of a model's matrices are smaller than a huge page, or no multiple of one.
//! So the pieces are cut side by side from larger mappings, and share the pages at their ends.

use std::ops::{Deref, DerefMut};
use std::ptr::null_mut;

use parking_lot::Mutex;
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::param::page_size;

use crate::os::HUGE_PAGE;

/// How much more is mapped than is asked for. It takes no memory until it is written.
const AHEAD: usize = 64 << 20;

/// Holds what is left of the latest mapping.
#[derive(Default)]
pub struct Arena(Mutex<Option<Piece>>);

impl Arena {
    /// `len` zeros at the start of a page, or `None` if the system has no room.
    pub fn take(&self, len: usize) -> Option<Piece> {
        let mut rest = self.0.lock();
        if rest.as_ref().is_none_or(|rest| rest.len < len) {
            *rest = Some(Piece::map(len.checked_add(AHEAD)?)?);
        }
        rest.as_mut().map(|rest| rest.cut(len))
    }

    pub fn release(&self) {
        self.0.lock().take();
    }
}

/// Starts at a page, and is the only owner of all the pages that it reaches into.
pub struct Piece {
    start: *mut u8,
    len: usize,
}

// SAFETY: it owns its memory as a `Box` does.
unsafe impl Send for Piece {}
// SAFETY: as above.
unsafe impl Sync for Piece {}

impl Piece {
    /// Whole pages, of at least `len` bytes, from the start of a huge one.
    fn map(len: usize) -> Option<Self> {
        let len = len.checked_add(HUGE_PAGE)?.checked_next_multiple_of(HUGE_PAGE)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the system chooses the address, so no other memory is touched.
        let start =
            unsafe { mm::mmap_anonymous(null_mut(), len, access, MapFlags::PRIVATE) }.ok()?;
        crate::os::advise_huge_pages(start.cast(), len, true);
        let mut whole = Self { start: start.cast(), len };
        drop(whole.cut(start.addr().wrapping_neg() % HUGE_PAGE));
        Some(whole)
    }

    /// Gives up the first `len` bytes, and the rest of their last page.
    fn cut(&mut self, len: usize) -> Self {
        let front = self.start;
        let pages = len.next_multiple_of(page_size());
        self.len = self.len.checked_sub(pages).expect("what is cut from has whole pages");
        self.start = front.wrapping_add(pages);
        Self { start: front, len }
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        // SAFETY: these pages are its alone, and nothing borrows them. For none, the call fails.
        let _ = unsafe { mm::munmap(self.start.cast(), self.len) };
    }
}

impl Deref for Piece {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the memory is mapped until the piece is dropped, and starts out as zeros.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl DerefMut for Piece {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and no other piece has these pages.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_lie_side_by_side_from_the_start_of_a_huge_page() {
        let arena = Arena::default();
        let [first, second] = [page_size() + 1, 5].map(|len| arena.take(len).unwrap());
        assert_eq!((first.len(), &*second), (page_size() + 1, &[0; 5][..]));
        assert!(first.start.addr().is_multiple_of(HUGE_PAGE));
        assert_eq!(second.start.addr() - first.start.addr(), 2 * page_size());
    }

    #[test]
    fn a_piece_outlives_its_neighbours_and_the_arena() {
        let arena = Arena::default();
        let [before, mut piece, after, _larger] =
            [100_001, 70_003, 1, 2 * AHEAD].map(|len| arena.take(len).unwrap());
        piece.fill(7);
        drop((before, after, arena));
        assert_eq!(*piece, [7; 70_003]);
    }

    #[test]
    fn too_much_is_refused() {
        let arena = Arena::default();
        assert!([1 << 60, usize::MAX - AHEAD, usize::MAX].iter().all(|&n| arena.take(n).is_none()));
        assert!(arena.take(1).is_some());
    }
}
