//! The run queues of an engine, and the locks of its lanes.

use std::sync::Arc;

use parking_lot::RwLock;

use super::queue::RunQueue;
use crate::runtime::engine::Engine;

pub struct Scheduler {
    pub engine: Arc<Engine>,
    /// One for each device, and a last for programs that span devices.
    queues: Box<[Arc<RunQueue>]>,
    locks: Box<[RwLock<()>]>,
}

impl Scheduler {
    pub fn new(engine: Arc<Engine>, max_inflight: Option<usize>) -> Self {
        let widths = std::iter::repeat_n(engine.lanes, engine.devices).chain([1]);
        Self {
            queues: widths.map(|lanes| RunQueue::new(lanes, engine.role, max_inflight)).collect(),
            locks: (0..engine.devices * engine.lanes).map(|_| RwLock::default()).collect(),
            engine,
        }
    }

    /// Where runs on a device queue, or with `None` those that span devices.
    pub(super) fn queue(&self, device: Option<usize>) -> &Arc<RunQueue> {
        &self.queues[device.unwrap_or(self.engine.devices)]
    }

    /// Shared by inline runs, and held alone by any other.
    pub(super) fn lock(&self, device: usize, lane: usize) -> &RwLock<()> {
        &self.locks[self.engine.lane(device, lane).ordinal()]
    }
}
