//! How a cancellation reaches a loop. `EXLA.Passes.Control.StoppableLoops` has each one read a last
//! parameter, which callers do not see. It is a view of this flag, so the loop sees it change.

use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

use crate::error::Result;
use crate::pjrt::{self, Shape};
use crate::runtime::engine::Lane;

const SIZE: usize = 64;

/// A loop reads another byte at each step, or the compiler would have it read only once.
#[repr(align(64))]
pub struct StopFlag([AtomicU8; SIZE]);

impl StopFlag {
    pub const fn new() -> Self {
        Self([const { AtomicU8::new(0) }; SIZE])
    }

    /// Whether a program's last parameter is the flag.
    pub fn is_in(source: &[u8]) -> bool {
        memchr::memmem::find(source, b"exla.stop_flag = true}) -> ").is_some()
    }

    pub(super) fn raise(&self) {
        self.0.iter().for_each(|byte| byte.store(1, SeqCst));
    }

    pub(super) fn is_raised(&self) -> bool {
        self.0[0].load(SeqCst) != 0
    }

    /// A sharded program that is compiled for one device has a longer parameter, and never stops.
    ///
    /// # Safety
    ///
    /// The argument must not be used once the flag is gone.
    pub(super) unsafe fn argument(&self, lane: Lane, shape: &Shape) -> Result<pjrt::Buffer> {
        let client = lane.client();
        let device = lane.pjrt();
        if !lane.engine.on_host || shape.unpacked_bytes() != SIZE {
            let zeros = vec![0; shape.unpacked_bytes()];
            return pjrt::Buffer::copy_from(client, device, shape, &zeros);
        }
        // SAFETY: the bytes are the host's, and the caller keeps them alive. A program only
        // compares single ones with zero, so it is right whichever value it sees.
        unsafe { pjrt::Buffer::view(client, device, shape, self.0.as_ptr().expose_provenance()) }
    }
}
