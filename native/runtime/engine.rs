//! A client of the plugin, whose devices serve as the lanes of ours.
//!
//! The CPU plugin runs one program at a time on a device, so each of our devices is several of its.
//! It also sizes its thread pool by their number, and a handler that waits holds a thread of that
//! pool. So a host client has two engines: one with a lane for each core, and a wide one for the
//! programs with feeds or callbacks. On any other platform both engines are one client of the plugin,
//! and a lane is only a thread from which to use a device.

use std::sync::Arc;

use super::Settings;
use super::cleanup::Deferred;
use super::cores::Cores;
use super::tuning::Tuning;
use crate::error::{Result, require};
use crate::pjrt::{self, Plugin, Value, on_large_stack};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Compute,
    HostIo,
}

pub struct Engine {
    /// Destroying a client joins its threads.
    pub pjrt: Deferred<Arc<pjrt::Client>>,
    pub role: Role,
    pub cores: Cores,
    pub on_host: bool,
    pub devices: usize,
    /// How many programs run on one device at once.
    pub lanes: usize,
    /// `None` on the host, where nothing is tuned.
    pub tuning: Option<Arc<Tuning>>,
}

impl Engine {
    pub fn compute(plugin: &'static Plugin, settings: &Settings) -> Result<Self> {
        let cores = Cores::new(settings.threads);
        let role = Role::Compute;
        if let Some(devices) = settings.host_devices {
            return Self::host(plugin, cores, role, devices, (cores.count / devices).clamp(2, 8));
        }
        let pjrt = create(plugin, &settings.plugin_options, cores)?;
        let devices = pjrt.devices().len();
        let tuning = Some(Tuning::of(pjrt.platform));
        // A lane waits for its run, so it takes another to hand the device the next one meanwhile.
        let lanes = if settings.asynchronous { 4 } else { 1 };
        Ok(Self { devices, pjrt, role, cores, on_host: false, lanes, tuning })
    }

    /// The engine for programs with feeds or callbacks, on the same devices.
    pub fn for_host_io(&self, settings: &Settings) -> Result<Self> {
        let lanes = settings.host_io_lanes.unwrap_or((64 / self.devices).clamp(4, 16));
        if self.on_host {
            return Self::host(self.pjrt.plugin, self.cores, Role::HostIo, self.devices, lanes);
        }
        let pjrt = Deferred::new(Arc::clone(&self.pjrt));
        let tuning = self.tuning.clone();
        Ok(Self { pjrt, role: Role::HostIo, lanes, tuning, ..*self })
    }

    fn host(
        plugin: &'static Plugin,
        cores: Cores,
        role: Role,
        devices: usize,
        lanes: usize,
    ) -> Result<Self> {
        let count = devices * (lanes + usize::from(devices > 1));
        let pjrt = create(plugin, &[("cpu_device_count".into(), Value::Int(count as i64))], cores)?;
        let found = pjrt.devices().len();
        require!(
            found == count,
            "the plugin is not for the host: it made {found} of {count} devices"
        );
        Ok(Self { pjrt, role, cores, on_host: true, devices, lanes, tuning: None })
    }

    /// The index of the lane for programs that span devices: an extra one, which has no lock.
    pub fn spanning_lane(&self) -> usize {
        self.lanes
    }

    pub fn lane(&self, device: usize, index: usize) -> Lane<'_> {
        Lane { engine: self, device, index }
    }
}

fn create(
    plugin: &'static Plugin,
    options: &[(String, Value)],
    cores: Cores,
) -> Result<Deferred<Arc<pjrt::Client>>> {
    let create = || pjrt::Client::create(plugin, options, cores.count);
    on_large_stack(|| cores.confine(create)).map(Deferred::new)
}

#[derive(Clone, Copy)]
pub struct Lane<'a> {
    pub engine: &'a Engine,
    pub device: usize,
    index: usize,
}

/// Tells those lanes of one device apart that are different devices to the plugin.
pub type LaneId = (Role, usize);

impl<'a> Lane<'a> {
    pub fn id(self) -> LaneId {
        if self.engine.on_host { (self.engine.role, self.index) } else { (Role::Compute, 0) }
    }

    pub fn client(self) -> &'a Arc<pjrt::Client> {
        &self.engine.pjrt
    }

    pub fn pjrt(self) -> &'a pjrt::Device {
        &self.engine.pjrt.devices()[if self.engine.on_host { self.ordinal() } else { self.device }]
    }

    /// Numbers the lanes of all devices, with those that span devices last.
    pub fn ordinal(self) -> usize {
        self.index * self.engine.devices + self.device
    }
}
