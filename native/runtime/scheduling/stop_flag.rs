//! How a cancellation reaches a loop. `EXLA.Passes.StoppableLoops` has each one read a last
//! parameter, which callers do not see. It is a view of this flag, so the loop sees it change.

use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

use crate::error::Result;
use crate::pjrt::{self, Element, Shape};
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
        memchr::memmem::find(source, b": tensor<64xui8> {exla.stop_flag = true}) -> ").is_some()
    }

    pub fn shape() -> Shape {
        let byte = Element::named("u", 8).expect("an element type");
        Shape::new(byte, &[SIZE as i64]).expect("a small shape")
    }

    pub(super) fn raise(&self) {
        self.0.iter().for_each(|byte| byte.store(1, SeqCst));
    }

    /// # Safety
    ///
    /// The argument must not be used once the flag is gone.
    pub(super) unsafe fn argument(&self, lane: Lane) -> Result<pjrt::Buffer> {
        let (client, device, shape) = (lane.client(), lane.pjrt(), &Self::shape());
        if !lane.engine.on_host {
            return pjrt::Buffer::copy_from(client, device, shape, &[0; SIZE]);
        }
        // SAFETY: the bytes are the host's, and the caller keeps them alive. A program only
        // compares single ones with zero, so it is right whichever value it sees.
        unsafe { pjrt::Buffer::view(client, device, shape, self.0.as_ptr().expose_provenance()) }
    }
}
