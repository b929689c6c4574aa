//! Working memory, which each thread keeps for its next task.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut, Range};

use crate::error::{Error, Result};
use crate::memory::Charge;
use crate::simd::LINE;

/// A larger block goes back to the allocator.
const MOST_KEPT: usize = 4 << 20;

thread_local! {
    static SPARE: RefCell<Vec<Vec<f32>>> = const { RefCell::new(Vec::new()) };
}

/// Floats that start at a cache line, and hold whatever was last written there.
pub struct Scratch {
    block: Vec<f32>,
    used: Range<usize>,
    _charge: Charge,
}

impl Scratch {
    /// In a task, where a panic fails the run and nothing more.
    pub fn new(len: usize) -> Self {
        Self::with(len, Charge::default()).expect("a task has its working memory")
    }

    pub fn large(len: usize) -> Result<Self> {
        Self::with(len, Charge::of(len.saturating_mul(size_of::<f32>()))?)
    }

    fn with(len: usize, _charge: Charge) -> Result<Self> {
        let mut block = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
        let needed = len.saturating_add(LINE);
        if block.len() < needed {
            block = Vec::new();
            let refused = |_| Error::OutOfMemory(len.saturating_mul(size_of::<f32>()));
            block.try_reserve_exact(needed).map_err(refused)?;
            block.resize(needed, 0.0);
        }
        let start = block.as_ptr().addr().wrapping_neg() % LINE / size_of::<f32>();
        Ok(Self { block, used: start..start + len, _charge })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if size_of_val(&self.block[..]) <= MOST_KEPT {
            SPARE.with_borrow_mut(|spare| spare.push(std::mem::take(&mut self.block)));
        }
    }
}

impl Deref for Scratch {
    type Target = [f32];

    #[inline]
    fn deref(&self) -> &[f32] {
        &self.block[self.used.clone()]
    }
}

impl DerefMut for Scratch {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.block[self.used.clone()]
    }
}
