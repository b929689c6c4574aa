//! All the buffers of one client: how much they hold, and how much they may.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use slab::Slab;

use super::packed::Store;
use super::statistics::Statistics;
use super::{Gone, Slot, Storage, deferred_free, pages};
use crate::error::{Error, Result, require};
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
    limit: Option<usize>,
    packed_limit: usize,
    engine: Revocable<Engine>,
    stopped: AtomicBool,
}

impl Pool {
    pub fn new(engine: Arc<Engine>, settings: &Settings) -> Result<Self> {
        Ok(Self {
            platform: engine.pjrt.platform()?,
            on_host: engine.on_host,
            statistics: Statistics::new(engine.devices),
            slots: (0..engine.devices).map(|_| Mutex::default()).collect(),
            packed: Arc::default(),
            limit: settings.memory_limit,
            packed_limit: settings.packed_limit,
            engine: Revocable::new(engine),
            stopped: AtomicBool::new(false),
        })
    }

    /// The engine on which data is placed.
    pub fn engine(&self) -> Result<Arc<Engine>> {
        self.engine.get()
    }

    pub fn device_count(&self) -> usize {
        self.slots.len()
    }

    pub fn check_device(&self, id: usize) -> Result<()> {
        let count = self.device_count();
        require!(id < count, "there is no device {id}: the client has {count}");
        Ok(())
    }

    /// Packed copies give way, so only buffers can be the reason for a refusal.
    pub fn check_room(&self, asked: impl FnOnce() -> usize) -> Result<()> {
        let Some(limit) = self.limit else { return Ok(()) };
        let asked = asked();
        self.make_room(asked);
        let fits = self.statistics.total().saturating_add(asked) <= limit;
        fits.then_some(()).ok_or(Error::OverLimit { asked, limit })
    }

    /// Drops the packed copies that would be over the limit once buffers take `coming` bytes more.
    pub(super) fn make_room(&self, coming: usize) {
        if self.limit.is_some() {
            self.packed.trim(self.room_for_copies(coming));
        }
    }

    /// How much all packed copies may take, once buffers take `coming` bytes more.
    pub fn room_for_copies(&self, coming: usize) -> usize {
        let buffers = self.statistics.total().saturating_add(coming);
        self.limit.map_or(usize::MAX, |limit| limit.saturating_sub(buffers)).min(self.packed_limit)
    }

    /// Undoes a donation, unless the buffer has been collected or the client stopped since.
    pub fn give_back(&self, slot: &Slot, storage: &Arc<Storage>) {
        slot.restore(&self.statistics, storage, || self.check_running().is_ok());
    }

    /// The device and shape of each buffer that is neither collected, deallocated nor donated.
    pub fn live_buffers(&self) -> Vec<(usize, Arc<Shape>)> {
        let live = self.all_slots().filter(|slot| slot.gone().is_none());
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

/// Returns when the memory that any pool has let go of so far is free.
pub fn settle() {
    deferred_free::drain();
    // A buffer defers its storage, which defers its pages.
    (0..3).for_each(|_| cleanup::flush());
    pages::release_all();
}
