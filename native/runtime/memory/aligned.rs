//! Host memory at the alignment that the CPU plugin shares.

use std::ops::{Deref, DerefMut, Range};

use super::pages::{self, Pages};
use crate::error::Result;
use crate::pjrt::{HOST_ALIGNMENT, HostMemory};

enum Block {
    Small(Vec<u8>),
    Large(Pages),
}

pub struct AlignedBytes {
    block: Block,
    used: Range<usize>,
}

impl AlignedBytes {
    /// The contents are arbitrary, and the caller overwrites them all.
    pub fn new(len: usize) -> Result<Self> {
        if len >= pages::SMALLEST {
            return Ok(Self { block: Block::Large(Pages::get(len)?), used: 0..len });
        }
        // Not `vec!`, whose `calloc` goes past the blocks that the thread has at hand.
        let mut bytes = Vec::<u8>::with_capacity(len + HOST_ALIGNMENT);
        let start = bytes.as_ptr().addr().wrapping_neg() % HOST_ALIGNMENT;
        bytes.resize(start + len, 0);
        Ok(Self { block: Block::Small(bytes), used: start..start + len })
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
        match &self.block {
            Block::Small(bytes) => &bytes[self.used.clone()],
            Block::Large(pages) => &pages[self.used.clone()],
        }
    }
}

impl DerefMut for AlignedBytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.block {
            Block::Small(bytes) => &mut bytes[self.used.clone()],
            Block::Large(pages) => &mut pages[self.used.clone()],
        }
    }
}

// SAFETY: the block is a separate allocation that is never resized, and only its owner writes.
unsafe impl HostMemory for AlignedBytes {
    fn exclusive(&mut self) -> Option<*mut u8> {
        Some(self.as_mut_ptr())
    }
}
