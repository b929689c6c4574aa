//! A range of a device's memory, alive for as long as any buffer is a view of it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::object::Object;
use crate::cuda::{Exported, IpcMapping};
use crate::error::{Result, require};
use crate::pjrt::{HOST_ALIGNMENT, Platform, Shape};
use crate::runtime::engine::Lane;

/// The allocations that we own, by their start. A pointer into one keeps it alive when it comes back.
static OWNED: Mutex<BTreeMap<usize, Weak<Allocation>>> = Mutex::new(BTreeMap::new());

pub struct Allocation {
    extent: Range<usize>,
    /// The accelerator whose memory it is, or `None` for the host's.
    hardware_id: Option<i32>,
    owner: Owner,
}

#[allow(dead_code, reason = "held for their drop")]
pub enum Owner {
    /// The storage that the buffer had before it was given a pointer.
    Buffer(Arc<dyn Send + Sync>),
    Object(Object),
    Exported(Exported),
    Cuda(IpcMapping),
    Foreign,
}

impl Allocation {
    pub fn new(lane: Lane, extent: Range<usize>, owner: Owner) -> Result<Arc<Self>> {
        let hardware_id = hardware_id(lane);
        let allocation = Arc::new(Self { extent, hardware_id, owner });
        if !matches!(allocation.owner, Owner::Foreign) {
            OWNED.lock().insert(allocation.extent.start, Arc::downgrade(&allocation));
        }
        Ok(allocation)
    }

    pub fn holding(address: usize) -> Option<Arc<Self>> {
        let nearest = OWNED.lock().range(..=address).next_back()?.1.upgrade();
        nearest.filter(|allocation| allocation.extent.contains(&address))
    }

    pub fn with_cuda_handle(handle: &[u8]) -> Option<(Arc<Self>, usize)> {
        let all: Vec<_> = OWNED.lock().values().cloned().collect();
        all.iter().filter_map(Weak::upgrade).find_map(|allocation| {
            let start = allocation.extent.start;
            (allocation.cuda_handle_at(start)? == handle).then_some((allocation, start))
        })
    }

    /// The handle that stands for this address, if we have made one.
    pub fn cuda_handle_at(&self, address: usize) -> Option<&[u8]> {
        let Owner::Exported(exported) = &self.owner else { return None };
        (address == self.extent.start).then_some(&exported.handle.0)
    }

    pub fn object(&self) -> Option<&Object> {
        if let Owner::Object(object) = &self.owner { Some(object) } else { None }
    }

    pub fn check_holds(&self, lane: Lane, address: usize, shape: &Shape) -> Result<()> {
        require!(
            self.hardware_id == hardware_id(lane),
            "the pointer is to the memory of another device"
        );
        // XLA's kernels load whole vectors from the start of a buffer.
        let alignment = if self.hardware_id.is_some() { 16 } else { HOST_ALIGNMENT };
        require!(
            address.is_multiple_of(alignment),
            "the pointer {address:#x} is not aligned: XLA needs a multiple of {alignment} bytes"
        );
        let expected = shape.bytes();
        let found = if self.extent.contains(&address) { self.extent.end - address } else { 0 };
        require!(
            expected <= found,
            "{shape} takes {expected} bytes, but the memory behind the pointer has {found}"
        );
        Ok(())
    }
}

fn hardware_id(lane: Lane) -> Option<i32> {
    (lane.client().platform != Platform::Cpu).then_some(lane.pjrt().hardware_id)
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let mut owned = OWNED.lock();
        if owned.get(&self.extent.start).is_some_and(|entry| std::ptr::eq(entry.as_ptr(), self)) {
            owned.remove(&self.extent.start);
        }
    }
}
