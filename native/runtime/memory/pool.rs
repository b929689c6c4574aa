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
    /// The bytes of all [`Room`]s.
    reserved: Mutex<usize>,
    packed_limit: usize,
    engine: Revocable<Engine>,
    stopped: AtomicBool,
}

impl Pool {
    pub fn new(engine: Arc<Engine>, settings: &Settings) -> Self {
        Self {
            platform: engine.pjrt.platform,
            on_host: engine.on_host,
            statistics: Statistics::new(engine.devices),
            slots: (0..engine.devices).map(|_| Mutex::default()).collect(),
            packed: Arc::default(),
            limit: settings.memory_limit,
            reserved: Mutex::new(0),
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
    /// `replaced` gives the bytes of the buffers whose memory they take over.
    /// Packed copies give way, so they are never the reason for a refusal.
    pub fn reserve(
        self: &Arc<Self>,
        bytes: usize,
        replaced: impl FnOnce() -> usize,
    ) -> Result<Room<'_>> {
        let Some(limit) = self.limit else { return Ok(Room::none(self)) };
        let asked = bytes.saturating_sub(replaced());
        let mut reserved = self.reserved.lock();
        if (self.statistics.total() + *reserved).saturating_add(asked) > limit {
            return Err(Error::OverLimit { asked, limit });
        }
        *reserved += bytes;
        drop(reserved);
        self.trim_copies();
        Ok(Room { pool: self, bytes })
    }

    /// Drops the packed copies that are over the limit.
    pub(super) fn trim_copies(&self) {
        if self.limit.is_some() {
            self.packed.trim(self.room_for_copies());
        }
    }

    /// How much all packed copies may take.
    pub fn room_for_copies(&self) -> usize {
        let left = |limit: usize| {
            let reserved = self.reserved.lock();
            limit.saturating_sub(self.statistics.total() + *reserved)
        };
        self.limit.map_or(usize::MAX, left).min(self.packed_limit)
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

/// Bytes that count against the limit, though no buffer has them yet.
pub struct Room<'a> {
    pub(super) pool: &'a Arc<Pool>,
    bytes: usize,
}

impl<'a> Room<'a> {
    /// For a buffer that the limit does not refuse.
    pub(super) fn none(pool: &'a Arc<Pool>) -> Self {
        Self { pool, bytes: 0 }
    }

    /// Counts a new buffer in place of its part of the room, so that nobody sees both or neither.
    pub(super) fn fill(&mut self, device: usize, bytes: usize) {
        let part = bytes.min(self.bytes);
        if part == 0 {
            return self.pool.statistics.add(device, bytes);
        }
        let mut reserved = self.pool.reserved.lock();
        self.pool.statistics.add(device, bytes);
        *reserved -= part;
        self.bytes -= part;
    }
}

impl Drop for Room<'_> {
    fn drop(&mut self) {
        if self.bytes > 0 {
            *self.pool.reserved.lock() -= self.bytes;
        }
    }
}

/// Returns when the memory that any pool has let go of so far is free.
pub fn settle() {
    deferred_free::drain();
    // A buffer defers its storage, which defers its pages.
    (0..3).for_each(|_| cleanup::flush());
    pages::release_all();
}
