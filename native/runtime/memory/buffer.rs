//! A buffer as users see it: the one owner of a slot.

use std::sync::Arc;

use super::{Gone, Pool, Reservation, Slot, Storage, allocator, deferred_free};
use crate::error::Error;
use crate::pjrt::Shape;
use crate::runtime::cleanup;

pub struct Buffer {
    pub(in crate::runtime) pool: Arc<Pool>,
    pub(in crate::runtime) slot: Arc<Slot>,
    registry_key: usize,
}

impl Buffer {
    pub(in crate::runtime) fn new(
        reservation: &mut Reservation,
        device: usize,
        shape: Arc<Shape>,
        storage: Storage,
    ) -> Self {
        Self::of(reservation, Slot::new(device, shape, storage))
    }

    pub(super) fn of(reservation: &mut Reservation, slot: Slot) -> Self {
        let pool = reservation.pool;
        let device = slot.device;
        reservation.fill(device, slot.counted_bytes());
        if pool.budget.has_limit() {
            pool.trim_copies();
        }
        let slot = Arc::new(slot);
        let registry_key = pool.slots[device].lock().insert(slot.clone());
        let buffer = Self { pool: pool.clone(), slot, registry_key };
        if pool.check_running().is_err() {
            buffer.empty(Gone::Stopped);
        }
        buffer
    }

    pub fn device(&self) -> usize {
        self.slot.device
    }

    pub fn shape(&self) -> &Arc<Shape> {
        &self.slot.shape
    }

    pub fn gone(&self) -> Option<Gone> {
        self.slot.gone()
    }

    pub fn is_zero_copy(&self) -> Result<bool, Error> {
        self.slot.shares_binary().map_err(|gone| gone.error("zero_copy?"))
    }

    /// Empties the slot at once, and frees the memory after its last use.
    /// Returns false if the slot was empty already.
    pub fn deallocate(&self) -> bool {
        self.empty(Gone::Deallocated)
    }

    fn empty(&self, why: Gone) -> bool {
        self.slot.take(&self.pool.statistics, why).map(|storage| self.release(storage)).is_some()
    }

    fn release(&self, storage: Arc<Storage>) {
        let bytes = self.shape().bytes();
        allocator::trim_when_idle(bytes > deferred_free::FREE_IN_PLACE);
        let is_plain = self.pool.on_host && storage.holds_nothing_else();
        if is_plain && storage.is_result {
            deferred_free::push(storage, bytes);
        } else if !is_plain || bytes > deferred_free::FREE_IN_PLACE {
            cleanup::defer(|| drop(storage));
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(storage) = self.slot.close(&self.pool.statistics) {
            self.release(storage);
        }
        let device = self.device();
        let key = self.registry_key;
        if let Some(mut registry) = self.pool.slots[device].try_lock() {
            registry.remove(key);
        } else {
            let pool = self.pool.clone();
            cleanup::defer(move || drop(pool.slots[device].lock().remove(key)));
        }
    }
}
