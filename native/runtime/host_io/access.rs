//! How a handler reaches the memory of its operands and results.

use std::borrow::Cow;

use crate::cuda::{Driver, Stream};
use crate::error::Result;
use crate::pjrt::Platform;
use crate::pjrt::ffi::{Call, Tensor};
use crate::runtime::memory::packing;

/// Sub-byte elements are in Elixir's order on our side of both copies.
pub enum Access {
    Host,
    Cuda(Stream),
}

impl Access {
    pub fn of(call: &Call, platform: Platform) -> Result<Self> {
        Ok(match platform {
            Platform::Cuda => Self::Cuda(Stream(Driver::get()?, call.stream()?)),
            _ => Self::Host,
        })
    }

    pub fn read(&self, operand: &Tensor, target: &mut [u8]) -> Result<()> {
        assert_eq!(target.len(), operand.shape.bytes());
        match self {
            // SAFETY: only the CPU plugin's calls have host memory.
            Self::Host => target.copy_from_slice(unsafe { operand.bytes() }),
            // SAFETY: the sizes are equal.
            Self::Cuda(stream) => unsafe { stream.read(operand.data.addr(), target) }?,
        }
        packing::reverse(target, operand.shape.dtype().bits());
        Ok(())
    }

    /// # Safety
    ///
    /// `result` must be one, and nothing may be borrowing its memory.
    pub unsafe fn write(&self, result: &mut Tensor, source: &[u8]) -> Result<()> {
        assert_eq!(source.len(), result.shape.bytes());
        let mut source = Cow::from(source);
        if result.shape.dtype().is_sub_byte() {
            packing::reverse(source.to_mut(), result.shape.dtype().bits());
        }
        match self {
            // SAFETY: only the CPU plugin's calls have host memory, and the caller vouches for this.
            Self::Host => unsafe { result.bytes_mut() }.copy_from_slice(&source),
            // SAFETY: the sizes are equal, and the caller vouches for the result.
            Self::Cuda(stream) => unsafe { stream.write(result.data.addr(), &source) }?,
        }
        Ok(())
    }
}
