//! What a buffer refers to: a slot that can be emptied while its memory is still in use.
//!
//! Runs, reads and the binaries that point into a buffer each hold the [`Storage`]
//! by an `Arc`. Emptying the slot is therefore always safe, and a donation may
//! overwrite the memory exactly when it holds the only reference.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Promise;
use super::packed::Copies;
use super::statistics::Statistics;
use super::storage::Storage;
use crate::error::Error;
use crate::pjrt::Shape;
use crate::runtime::cleanup;

pub struct Slot {
    pub device: usize,
    pub shape: Arc<Shape>,
    /// Whether it is a small part of a program, and so not among its client's buffers.
    pub is_constant: bool,
    /// Of its first storage. A run holds the slot, so it keeps those of a buffer that is
    /// collected meanwhile. A binary that points into the storage does not.
    pub copies: Copies,
    storage: Mutex<Result<Arc<Storage>, Gone>>,
}

/// Why a slot is empty.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gone {
    Deallocated,
    Donated,
    Stopped,
}

impl Gone {
    pub fn error(self, operation: impl Into<String>) -> Error {
        let remark = if self == Self::Stopped { ": its client has been stopped" } else { "" };
        Error::Deleted { operation: operation.into(), remark }
    }
}

impl Slot {
    pub(super) fn new(device: usize, shape: Arc<Shape>, storage: Storage) -> Self {
        Self {
            device,
            shape,
            is_constant: false,
            copies: Copies::default(),
            storage: Mutex::new(Ok(Arc::new(storage))),
        }
    }

    pub(super) fn constant(device: usize, shape: Arc<Shape>, storage: Storage) -> Self {
        Self { is_constant: true, ..Self::new(device, shape, storage) }
    }

    pub(super) fn counted_bytes(&self) -> usize {
        if self.is_constant { 0 } else { self.shape.bytes() }
    }

    /// Takes no reference to the storage, which would have a donation copy it.
    pub(super) fn shares_binary(&self) -> Result<bool, Gone> {
        let held = self.storage.lock();
        held.as_ref().map(|storage| storage.shares_binary()).map_err(|&gone| gone)
    }

    /// This too takes no reference to the storage.
    pub(super) fn unkept_promise(&self) -> Option<Arc<Promise>> {
        self.storage.lock().as_ref().ok()?.unkept_promise().cloned()
    }

    pub fn gone(&self) -> Option<Gone> {
        self.storage.lock().as_ref().err().copied()
    }

    pub fn storage(&self) -> Result<Arc<Storage>, Gone> {
        self.storage.lock().clone()
    }

    // The statistics change under the slot's lock, so whoever sees the slot empty sees them lower.
    pub fn take(&self, statistics: &Statistics, why: Gone) -> Option<Arc<Storage>> {
        let mut held = self.storage.lock();
        held.as_ref().ok()?;
        self.copies.close();
        statistics.subtract(self.device, self.counted_bytes());
        std::mem::replace(&mut *held, Err(why)).ok()
    }

    /// Swaps the storage for what `change` makes of it, if anything. Nobody can take a new
    /// reference meanwhile, so `change` must be quick.
    pub fn replace(
        &self,
        change: impl FnOnce(&Arc<Storage>) -> Result<Option<Storage>, Error>,
    ) -> Result<(), Error> {
        let mut held = self.storage.lock();
        let old = held.as_mut().map_err(|gone| gone.error("to_pointer"))?;
        let replaced = change(old)?.map(|new| std::mem::replace(old, Arc::new(new)));
        if replaced.is_some() {
            self.copies.close();
            cleanup::defer(|| drop(replaced));
        }
        Ok(())
    }

    /// Undoes a donation, unless the buffer has been collected since, or `allowed` says no.
    pub(super) fn restore(
        &self,
        statistics: &Statistics,
        storage: &Arc<Storage>,
        allowed: impl FnOnce() -> bool,
    ) {
        let mut held = self.storage.lock();
        if matches!(*held, Err(Gone::Donated)) && allowed() {
            statistics.add(self.device, self.counted_bytes());
            self.copies.reopen();
            *held = Ok(storage.clone());
        }
    }

    /// Like `take`, but also bars a donation from being undone.
    pub(super) fn close(&self, statistics: &Statistics) -> Option<Arc<Storage>> {
        let held = std::mem::replace(&mut *self.storage.lock(), Err(Gone::Deallocated));
        held.ok().inspect(|_| statistics.subtract(self.device, self.counted_bytes()))
    }
}
