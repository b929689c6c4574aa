//! Exact counts of the bytes in a client's live buffers.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct Statistics {
    per_device: Box<[AtomicUsize]>,
    total: AtomicUsize,
    peak: AtomicUsize,
}

impl Statistics {
    pub fn new(devices: usize) -> Self {
        let per_device = (0..devices).map(|_| AtomicUsize::new(0)).collect();
        Self { per_device, total: AtomicUsize::new(0), peak: AtomicUsize::new(0) }
    }

    pub fn add(&self, device: usize, bytes: usize) {
        self.per_device[device].fetch_add(bytes, Relaxed);
        self.peak.fetch_max(self.total.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }

    pub fn subtract(&self, device: usize, bytes: usize) {
        self.per_device[device].fetch_sub(bytes, Relaxed);
        self.total.fetch_sub(bytes, Relaxed);
    }

    pub fn per_device(&self) -> Vec<usize> {
        self.per_device.iter().map(|bytes| bytes.load(Relaxed)).collect()
    }

    pub fn total(&self) -> usize {
        self.total.load(Relaxed)
    }

    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    pub fn reset_peak(&self) {
        self.peak.store(self.total.load(Relaxed), Relaxed);
    }
}
