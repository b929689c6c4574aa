//! A client of the plugin, whose devices serve as the lanes of ours.
//!
//! The CPU plugin runs one program at a time on a device, so each of our devices is several of its.
//! It also sizes its thread pool by their number, and a handler that waits holds a thread of that
//! pool. So a host client has two engines: one with a lane for each core, and a wide one for the
//! programs that talk to the host.

use std::sync::Arc;

use parking_lot::RwLock;

use super::Settings;
use super::cleanup::Deferred;
use super::station::Station;
use crate::error::Result;
use crate::pjrt::{self, Plugin, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Compute,
    Talk,
}

pub struct Engine {
    /// Destroying a client joins its threads.
    pub pjrt: Deferred<Arc<pjrt::Client>>,
    pub role: Role,
    pub on_host: bool,
    pub devices: usize,
    /// How many programs run on one device at once.
    pub lanes: usize,
    /// The lane of programs that span devices. On the host it is an extra one.
    pub spanning_lane: usize,
    /// One for each device, and a last for programs that span devices.
    stations: Box<[Arc<Station>]>,
    /// For each of the plugin's devices: shared by brief runs, and held alone by any other.
    turns: Box<[RwLock<()>]>,
}

impl Engine {
    pub fn create(plugin: &'static Plugin, settings: &Settings, role: Role) -> Result<Self> {
        let (pjrt, devices, lanes, spanning_lane) = match settings.host_devices {
            Some(devices) => {
                let lanes = host_lanes(settings, role, devices);
                let count = devices * (lanes + usize::from(devices > 1));
                let options = [("cpu_device_count".into(), Value::Int(count as i64))];
                (pjrt::Client::create(plugin, &options)?, devices, lanes, lanes)
            }
            None => {
                let pjrt = pjrt::Client::create(plugin, &settings.plugin_options)?;
                let devices = pjrt.devices().len();
                (pjrt, devices, 1, 0)
            }
        };
        let widths = std::iter::repeat_n(lanes, devices).chain([1]);
        Ok(Self {
            stations: widths.map(|lanes| Station::new(lanes, settings.max_inflight)).collect(),
            turns: pjrt.devices().iter().map(|_| RwLock::default()).collect(),
            pjrt: Deferred::new(pjrt),
            on_host: settings.host_devices.is_some(),
            role,
            devices,
            lanes,
            spanning_lane,
        })
    }

    pub fn lane(&self, device: usize, index: usize) -> Lane<'_> {
        Lane { engine: self, device, index }
    }

    /// Where runs on a device queue, or with `None` those that span devices.
    pub fn station(&self, device: Option<usize>) -> &Arc<Station> {
        &self.stations[device.unwrap_or(self.devices)]
    }
}

fn host_lanes(settings: &Settings, role: Role, devices: usize) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    match role {
        Role::Compute => (cores / devices).clamp(2, 8),
        Role::Talk => settings.talk_lanes.unwrap_or((64 / devices).clamp(4, 16)),
    }
}

#[derive(Clone, Copy)]
pub struct Lane<'a> {
    pub engine: &'a Engine,
    pub device: usize,
    index: usize,
}

/// Tells the lanes of one device apart.
pub type LaneId = (Role, usize);

impl<'a> Lane<'a> {
    pub fn id(self) -> LaneId {
        (self.engine.role, self.index)
    }

    pub fn client(self) -> &'a Arc<pjrt::Client> {
        &self.engine.pjrt
    }

    pub fn pjrt(self) -> &'a pjrt::Device {
        &self.engine.pjrt.devices()[self.ordinal()]
    }

    pub fn turn(self) -> &'a RwLock<()> {
        &self.engine.turns[self.ordinal()]
    }

    fn ordinal(self) -> usize {
        self.index * self.engine.devices + self.device
    }
}
