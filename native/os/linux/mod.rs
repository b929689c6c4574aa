//! Linux.

mod cores;
#[cfg(target_env = "gnu")]
mod glibc;
mod maps;
mod memory;
#[cfg(target_env = "gnu")]
mod recycling;
#[cfg(target_env = "gnu")]
mod redirect;

use std::fs::File;
use std::io;
use std::ops::Range;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{Advice, madvise};

#[cfg(not(target_env = "gnu"))]
pub use super::unix::{keep_freed_memory, make_room, on_exit, release_recycled, trim_freed_memory};
pub use cores::{CoreSet, current_core, leave_core, use_all_cores};
#[cfg(target_env = "gnu")]
pub use glibc::{keep_freed_memory, on_exit, trim_freed_memory};
pub use memory::SystemMemory;
#[cfg(target_env = "gnu")]
pub use recycling::{make_room, release_recycled};

/// Lists the descriptors that this process has open.
pub const DESCRIPTORS: &str = "/proc/self/fd";

/// A file that has no name.
pub fn scratch_file() -> io::Result<File> {
    Ok(memfd_create("exla", MemfdFlags::CLOEXEC)?.into())
}

/// If memory runs out, the kernel is to choose this process.
pub fn volunteer_to_be_killed() {
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
}

/// Whether this process can read those addresses, if that can be told.
pub fn is_readable(wanted: &Range<usize>) -> Option<bool> {
    let list = std::fs::read("/proc/self/maps").ok()?;
    Some(maps::covers(&String::from_utf8_lossy(&list), wanted))
}

/// Says whether a mapping is better off with huge pages.
pub fn advise_huge_pages(start: *mut u8, len: usize, huge: bool) {
    let advice = if huge { Advice::LinuxHugepage } else { Advice::LinuxNoHugepage };
    // SAFETY: this advice leaves the contents of any memory alone.
    let _ = unsafe { madvise(start.cast(), len, advice) };
}

/// `bytes` must be private memory with no file behind it, as an allocator's is. If its pages are not
/// there yet, they are left to the system, which gives zeros when they are first touched.
pub fn fill_with_zeros(bytes: &mut [u8]) {
    let page = rustix::param::page_size();
    let (head, rest) = bytes.split_at_mut(bytes.as_ptr().align_offset(page).min(bytes.len()));
    let (pages, tail) = rest.split_at_mut(rest.len() / page * page);
    head.fill(0);
    tail.fill(0);

    // SAFETY: these pages are borrowed whole.
    let dropped = is_fresh(pages)
        && unsafe { madvise(pages.as_mut_ptr().cast(), pages.len(), Advice::LinuxDontNeed) }
            .is_ok();
    if !dropped {
        pages.fill(0);
    }
}

/// For memory that is about to be written. If an end of it is fresh, the huge pages that it lies
/// in are asked for, since a fault for each small one takes longer than the writing.
pub fn prepare_to_write(bytes: &[u8]) {
    let page = rustix::param::page_size();
    let mut pages = bytes[bytes.as_ptr().align_offset(page).min(bytes.len())..].chunks_exact(page);
    if [pages.next(), pages.next_back()].into_iter().flatten().any(is_fresh) {
        let before = bytes.as_ptr().addr() % super::HUGE_PAGE;
        let start = bytes.as_ptr().wrapping_sub(before).cast_mut();
        advise_huge_pages(start, (before + bytes.len()).next_multiple_of(super::HUGE_PAGE), true);
    }
}

/// Whether at most half of these pages have memory. They start with a whole one.
fn is_fresh(pages: &[u8]) -> bool {
    let mut resident = vec![0; pages.len().div_ceil(rustix::param::page_size())];
    // SAFETY: the pages are mapped, and `resident` has a byte for each.
    let status = unsafe {
        libc::mincore(pages.as_ptr().cast_mut().cast(), pages.len(), resident.as_mut_ptr())
    };
    status == 0 && resident.iter().filter(|&&state| state & 1 == 1).count() <= resident.len() / 2
}

#[cfg(test)]
mod tests {
    #[test]
    fn zeros_replace_what_was_written_and_nothing_beside_it() {
        for (len, step) in [(100, 1), (1 << 20, 1), (40 << 20, 1 << 16)] {
            let mut bytes = vec![0_u8; len];
            bytes.iter_mut().step_by(step).for_each(|byte| *byte = 7);
            bytes[len - 1] = 7;
            super::fill_with_zeros(&mut bytes[1..len - 1]);
            assert!(bytes[1..len - 1].iter().all(|&byte| byte == 0));
            assert_eq!([bytes[0], bytes[len - 1]], [7, 7]);
        }
    }
}
