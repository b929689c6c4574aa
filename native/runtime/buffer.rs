//! A buffer as users see it: a slot that can be emptied while its memory is still in use.
//!
//! Runs, reads and the binaries that point into a buffer each hold the [`Storage`]
//! by an `Arc`. Emptying the slot is therefore always safe, and a donation may
//! overwrite the memory exactly when it holds the only reference.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Client, cleanup};
use crate::error::Error;
use crate::pjrt::{self, Shape};

/// Freeing this much host memory cannot block. Freeing it on the cleanup thread would fight the
/// scheduler for the allocator's lock, which triples the time of a small run.
const FREE_IN_PLACE: usize = 16 << 10;

pub struct Storage {
    pub(super) buffer: pjrt::Buffer,
    /// Whether the memory is a binary's, and so must never be written.
    pub(super) borrowed: bool,
}

impl From<pjrt::Buffer> for Storage {
    fn from(buffer: pjrt::Buffer) -> Self {
        Self { buffer, borrowed: false }
    }
}

pub(super) struct Slot {
    pub device: usize,
    pub shape: Arc<Shape>,
    storage: Mutex<Result<Arc<Storage>, Gone>>,
}

/// Why a slot is empty.
#[derive(Clone, Copy)]
pub enum Gone {
    Deallocated,
    Donated,
}

impl Slot {
    pub fn is_filled(&self) -> bool {
        self.storage.lock().is_ok()
    }
}

pub struct Buffer {
    pub(super) client: Arc<Client>,
    slot: Arc<Slot>,
    registry_key: usize,
}

impl Buffer {
    pub(super) fn new(
        client: &Arc<Client>,
        device: usize,
        shape: Arc<Shape>,
        storage: Storage,
    ) -> Self {
        let slot = Arc::new(Slot { device, shape, storage: Mutex::new(Err(Gone::Deallocated)) });
        let registry_key = client.registry[device].lock().insert(slot.clone());
        let buffer = Self { client: client.clone(), slot, registry_key };
        buffer.fill(Arc::new(storage));
        buffer
    }

    pub fn device(&self) -> usize {
        self.slot.device
    }

    pub fn shape(&self) -> &Arc<Shape> {
        &self.slot.shape
    }

    pub fn gone(&self) -> Option<Gone> {
        self.slot.storage.lock().as_ref().err().copied()
    }

    pub fn is_zero_copy(&self) -> Result<bool, Error> {
        let borrowed = self.slot.storage.lock().as_ref().ok().map(|storage| storage.borrowed);
        borrowed.ok_or_else(|| Error::Deleted("zero_copy?".into()))
    }

    /// Empties the slot at once, and frees the memory after its last use.
    /// Returns false if the slot was empty already.
    pub fn deallocate(&self) -> bool {
        let Some(storage) = self.take(Gone::Deallocated) else { return false };
        if storage.borrowed || !self.client.on_host || self.shape().bytes() > FREE_IN_PLACE {
            cleanup::defer(|| drop(storage));
        }
        true
    }

    pub(super) fn storage(&self) -> Option<Arc<Storage>> {
        self.slot.storage.lock().clone().ok()
    }

    // The ledger changes under the slot's lock, so whoever sees the slot empty sees it lowered.
    pub(super) fn take(&self, why: Gone) -> Option<Arc<Storage>> {
        let mut held = self.slot.storage.lock();
        held.as_ref().ok()?;
        self.client.ledger.subtract(self.device(), self.shape().bytes());
        std::mem::replace(&mut *held, Err(why)).ok()
    }

    pub(super) fn fill(&self, storage: Arc<Storage>) {
        let mut held = self.slot.storage.lock();
        self.client.ledger.add(self.device(), self.shape().bytes());
        *held = Ok(storage);
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.deallocate();
        let (device, key) = (self.device(), self.registry_key);
        if let Some(mut registry) = self.client.registry[device].try_lock() {
            registry.remove(key);
        } else {
            let client = self.client.clone();
            cleanup::defer(move || drop(client.registry[device].lock().remove(key)));
        }
    }
}
