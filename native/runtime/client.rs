//! A client, and the registry of its live buffers.

use std::path::Path;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use slab::Slab;

use super::buffer::Slot;
use super::cleanup::Deferred;
use super::ledger::Ledger;
use crate::error::{Result, require};
use crate::pjrt::{self, Plugin, Shape, Value};

pub struct Client {
    /// Destroying a client joins its threads.
    pub pjrt: Deferred<Arc<pjrt::Client>>,
    /// Whether buffers may share host memory, and be read in place.
    pub on_host: bool,
    pub ledger: Ledger,
    pub(super) registry: Box<[Mutex<Slab<Arc<Slot>>>]>,
    /// For each device: shared by brief runs, and held alone by any other.
    pub(super) turns: Box<[RwLock<()>]>,
}

impl Client {
    pub fn create(plugin: &Path, options: &[(String, Value)], on_host: bool) -> Result<Arc<Self>> {
        let pjrt = Deferred::new(pjrt::Client::create(Plugin::load(plugin)?, options)?);
        if on_host {
            crate::kernels::register(pjrt.plugin)?;
        }
        let devices = pjrt.devices().len();
        let registry = (0..devices).map(|_| Mutex::default()).collect();
        let turns = (0..devices).map(|_| RwLock::default()).collect();
        Ok(Arc::new(Self { pjrt, on_host, ledger: Ledger::new(devices), registry, turns }))
    }

    pub fn device_count(&self) -> usize {
        self.registry.len()
    }

    pub fn device(&self, id: usize) -> Result<&pjrt::Device> {
        let count = self.device_count();
        require!(id < count, "there is no device {id}: the client has {count}");
        Ok(&self.pjrt.devices()[id])
    }

    /// The device and shape of each buffer that is neither collected, deallocated nor donated.
    pub fn live_buffers(&self) -> Vec<(usize, Arc<Shape>)> {
        let slots = |registry: &Mutex<Slab<Arc<Slot>>>| -> Vec<_> {
            registry.lock().iter().map(|(_, slot)| slot.clone()).collect()
        };
        let live = self.registry.iter().flat_map(slots).filter(|slot| slot.is_filled());
        live.map(|slot| (slot.device, slot.shape.clone())).collect()
    }
}
