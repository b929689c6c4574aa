//! Host memory at the alignment that the CPU plugin shares.

use std::ops::{Deref, DerefMut, Range};

use super::pages::{self, Pages};
use crate::error::Result;
use crate::pjrt::{HOST_ALIGNMENT, HostMemory};

type Block = Box<dyn DerefMut<Target = [u8]> + Send + Sync>;

pub struct AlignedBytes {
    block: Block,
    used: Range<usize>,
}

impl AlignedBytes {
    /// The contents are arbitrary, and the caller overwrites them all.
    pub fn new(len: usize) -> Result<Self> {
        let block: Block = match len {
            ..pages::SMALLEST => Box::new(vec![0; len + HOST_ALIGNMENT]),
            _ => Box::new(Pages::get(len)?),
        };
        let start = block.as_ptr().addr().wrapping_neg() % HOST_ALIGNMENT;
        Ok(Self { block, used: start..start + len })
    }

    pub fn copy_of(data: &[u8]) -> Result<Self> {
        let mut copy = Self::new(data.len())?;
        copy.copy_from_slice(data);
        Ok(copy)
    }
}

impl Deref for AlignedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.block[self.used.clone()]
    }
}

impl DerefMut for AlignedBytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.block[self.used.clone()]
    }
}

// SAFETY: the block is a separate allocation that is never resized, and only its owner writes.
unsafe impl HostMemory for AlignedBytes {
    fn exclusive(&mut self) -> Option<*mut u8> {
        Some(self.as_mut_ptr())
    }
}
