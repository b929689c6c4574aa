//! All the buffers of one client: how much they hold, and how much they may.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use slab::Slab;

use super::budget::{Budget, Held, Need};
use super::packed::Store;
use super::statistics::Statistics;
use super::{Gone, Slot, Storage, allocator, deferred_free, pages};
use crate::error::{Error, Result, require};
use crate::os::SystemMemory;
use crate::pjrt::{Platform, Shape};
use crate::runtime::engine::Engine;
use crate::runtime::revocable::Revocable;
use crate::runtime::{Settings, cleanup};

pub struct Pool {
    pub platform: Platform,
    /// Whether buffers may share host memory, and be read in place.
    pub on_host: bool,
    pub statistics: Statistics,
    pub packed: Arc<Store>,
    /// Those of each device.
    pub(super) slots: Box<[Mutex<Slab<Arc<Slot>>>]>,
    pub budget: Budget,
    /// Of all the devices together, if the plugin tells.
    capacity: Option<usize>,
    packed_limit: usize,
    engine: Revocable<Engine>,
    stopped: AtomicBool,
}

impl Pool {
    pub fn new(engine: Arc<Engine>, settings: &Settings) -> Self {
        let root =
            settings.system_root.as_deref().filter(|_| engine.pjrt.platform == Platform::Cpu);
        Self {
            platform: engine.pjrt.platform,
            on_host: engine.on_host,
            statistics: Statistics::new(engine.devices),
            slots: (0..engine.devices).map(|_| Mutex::default()).collect(),
            packed: Arc::default(),
            budget: Budget::new(settings.memory_limit, root.map(SystemMemory::under)),
            capacity: engine.pjrt.devices().iter().map(|device| device.capacity).sum(),
            packed_limit: settings.packed_limit,
            engine: Revocable::new(engine),
            stopped: AtomicBool::new(false),
        }
    }

    /// The engine on which data is placed.
    pub fn engine(&self) -> Result<Arc<Engine>> {
        self.engine.get()
    }

    /// Whether a device can run a program while another waits for the host.
    pub fn overlaps_runs(&self) -> bool {
        self.on_host || self.platform != Platform::Cpu
    }

    pub fn device_count(&self) -> usize {
        self.slots.len()
    }

    pub fn check_device(&self, id: usize) -> Result<()> {
        let count = self.device_count();
        require!(id < count, "there is no device {id}: the client has {count}");
        Ok(())
    }

    /// Sets room aside for buffers that are about to be made, and for what a run needs meanwhile.
    pub fn reserve(self: &Arc<Self>, need: Need) -> Result<Reservation<'_>> {
        // A GPU's plugin would wait ten seconds for room before it gave up.
        if let Some(capacity) = self.capacity.filter(|&capacity| need.fresh > capacity) {
            return Err(Error::OverCapacity { asked: need.fresh, capacity });
        }
        if !self.budget.concerns(need) {
            return Ok(Reservation::none(self));
        }
        self.budget.grant(need, || self.held())?;
        self.trim_copies();
        Ok(Reservation { pool: self, granted: need })
    }

    fn held(&self) -> Held {
        Held { buffers: self.statistics.total(), copies: self.packed.bytes() }
    }

    /// Drops the packed copies that there is no longer room for. They may keep
    /// more than they may take, so that the same ones are not made and dropped in turn.
    pub(super) fn trim_copies(&self) {
        if self.budget.has_limit() || self.packed.bytes() > 0 {
            self.packed.trim(self.budget.room_for_copies(3, || self.held()));
        }
    }

    /// How much all packed copies may take. Half of what the system has left stays free.
    pub fn room_for_copies(&self) -> usize {
        self.budget.room_for_copies(2, || self.held()).min(self.packed_limit)
    }

    /// Undoes a donation, unless the buffer has been collected or the client stopped since.
    pub fn give_back(&self, slot: &Slot, storage: &Arc<Storage>) {
        slot.restore(&self.statistics, storage, || self.check_running().is_ok());
    }

    /// The device and shape of each buffer that is neither collected, deallocated nor donated.
    pub fn live_buffers(&self) -> Vec<(usize, Arc<Shape>)> {
        let live = self.all_slots().filter(|slot| slot.gone().is_none() && !slot.is_constant);
        live.map(|slot| (slot.device, slot.shape.clone())).collect()
    }

    fn all_slots(&self) -> impl Iterator<Item = Arc<Slot>> {
        self.slots.iter().flat_map(|registry| -> Vec<_> {
            registry.lock().iter().map(|(_, slot)| slot.clone()).collect()
        })
    }

    /// Whatever registers itself with the client calls this afterwards, so stopping misses nothing.
    pub fn check_running(&self) -> Result<()> {
        if self.stopped.load(SeqCst) { Err(Error::Stopped) } else { Ok(()) }
    }

    /// Makes `check_running` fail from now on.
    pub fn stop(&self) {
        self.stopped.store(true, SeqCst);
    }

    /// Empties every buffer, and lets go of the engine.
    pub fn release(&self) {
        self.all_slots().for_each(|slot| drop(slot.take(&self.statistics, Gone::Stopped)));
        self.packed.release();
        self.engine.revoke();
    }
}

/// Bytes that count against the budget, though no buffer has them yet.
pub struct Reservation<'a> {
    pub(super) pool: &'a Arc<Pool>,
    granted: Need,
}

impl<'a> Reservation<'a> {
    /// For a buffer that the budget does not refuse.
    pub(super) fn none(pool: &'a Arc<Pool>) -> Self {
        Self { pool, granted: Need::default() }
    }

    /// Counts a new buffer in place of its part of the room, so that nobody sees both or neither.
    pub(super) fn fill(&mut self, device: usize, bytes: usize) {
        if self.is_empty() {
            return self.pool.statistics.add(device, bytes);
        }
        let Need { counted, fresh, .. } = &mut self.granted;
        let part = Need { counted: bytes.min(*counted), replaced: 0, fresh: bytes.min(*fresh) };
        *counted -= part.counted;
        *fresh -= part.fresh;
        let mut ledger = self.pool.budget.lock();
        self.pool.statistics.add(device, bytes);
        ledger.release(part);
    }

    /// For memory that never becomes a buffer, and is held where the pool cannot be borrowed.
    pub fn detach(mut self) -> impl Send + Sync + use<> {
        struct Detached(Arc<Pool>, Need);

        impl Drop for Detached {
            fn drop(&mut self) {
                drop(Reservation { pool: &self.0, granted: self.1 });
            }
        }

        Detached(self.pool.clone(), std::mem::take(&mut self.granted))
    }

    fn is_empty(&self) -> bool {
        self.granted.counted == 0 && self.granted.fresh == 0
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        if !self.is_empty() {
            self.pool.budget.lock().release(self.granted);
        }
    }
}

/// Returns when the memory that any pool has let go of so far is free.
pub fn settle() {
    deferred_free::drain();
    // A buffer defers its storage, which defers its pages.
    (0..3).for_each(|_| cleanup::flush());
    pages::release_all();
    allocator::trim(Duration::ZERO);
}
