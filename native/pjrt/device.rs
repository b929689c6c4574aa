//! A device of a client.

use super::plugin::call;
use super::raw::{array, string};
use super::{Plugin, sys};
use crate::error::{Error, Result};

/// Only ever borrowed from its [`Client`](super::Client), which keeps the handle valid.
pub struct Device {
    pub(super) raw: *mut sys::PJRT_Device,
    /// The plugin's own number, used in device assignments.
    pub id: i32,
    /// The driver's number, or -1.
    pub hardware_id: i32,
    pub kind: String,
    /// The most bytes that the plugin will allocate on it, if it says so.
    pub capacity: Option<usize>,
    pub memory_spaces: Vec<MemorySpace>,
    default_memory: *mut sys::PJRT_Memory,
}

/// A kind of memory that a device can reach. Only ever borrowed from that device.
pub struct MemorySpace {
    pub(super) raw: *mut sys::PJRT_Memory,
    pub kind: String,
}

// SAFETY: the handle is only passed to the plugin, whose functions are thread-safe.
unsafe impl Sync for Device {}

impl Device {
    /// # Safety
    ///
    /// `raw` must be a device of a live client of `plugin`, which must outlive the result.
    pub(super) unsafe fn describe(plugin: &Plugin, raw: *mut sys::PJRT_Device) -> Result<Self> {
        // SAFETY: the description, the memories and their strings all belong to the client.
        unsafe {
            let device_description =
                call!(plugin, PJRT_Device_GetDescription { device: raw })?.device_description;
            let id = call!(plugin, PJRT_DeviceDescription_Id { device_description })?.id;
            let kind = call!(plugin, PJRT_DeviceDescription_Kind { device_description })?;
            let spaces = call!(plugin, PJRT_Device_AddressableMemories { device: raw })?;
            let memory_spaces = array(spaces.memories, spaces.num_memories)
                .iter()
                .map(|&raw| MemorySpace::describe(plugin, raw))
                .collect::<Result<_>>()?;
            Ok(Self {
                raw,
                id,
                hardware_id: call!(plugin, PJRT_Device_LocalHardwareId { device: raw })
                    .map_or(-1, |out| out.local_hardware_id),
                kind: string(kind.device_kind, kind.device_kind_size),
                capacity: call!(plugin, PJRT_Device_MemoryStats { device: raw })
                    .ok()
                    .filter(|stats| stats.bytes_limit_is_set)
                    .and_then(|stats| stats.bytes_limit.try_into().ok()),
                memory_spaces,
                default_memory: call!(plugin, PJRT_Device_DefaultMemory { device: raw })
                    .map_or(std::ptr::null_mut(), |out| out.memory),
            })
        }
    }

    /// Where programs expect their arguments.
    pub fn own_memory(&self) -> Option<&MemorySpace> {
        self.memory_spaces.iter().find(|space| space.raw == self.default_memory)
    }

    pub fn memory_space(&self, kind: &str) -> Result<&MemorySpace> {
        self.memory_spaces.iter().find(|space| space.kind == kind).ok_or_else(|| {
            let kinds: Vec<_> = self.memory_spaces.iter().map(|space| &space.kind).collect();
            Error::Argument(format!("the device has no memory space {kind:?}, only {kinds:?}"))
        })
    }
}

impl MemorySpace {
    /// # Safety
    ///
    /// `raw` must be a memory of a live client of `plugin`.
    pub(super) unsafe fn describe(plugin: &Plugin, raw: *mut sys::PJRT_Memory) -> Result<Self> {
        // SAFETY: the string belongs to the client.
        unsafe {
            let out = call!(plugin, PJRT_Memory_Kind { memory: raw })?;
            Ok(Self { raw, kind: string(out.kind, out.kind_size) })
        }
    }
}
