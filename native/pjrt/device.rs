//! A device of a client.

use super::plugin::call;
use super::raw::{array, string};
use super::{Plugin, sys};
use crate::error::Result;

/// Only ever borrowed from its [`Client`](super::Client), which keeps the handle valid.
pub struct Device {
    pub(super) raw: *mut sys::PJRT_Device,
    /// The plugin's own number, used in device assignments.
    pub id: i32,
    /// The driver's number, or -1.
    pub hardware_id: i32,
    pub kind: String,
    pub memory_spaces: Vec<String>,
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
                .map(|&memory| call!(plugin, PJRT_Memory_Kind { memory }))
                .map(|out| out.map(|out| string(out.kind, out.kind_size)))
                .collect::<Result<_>>()?;
            Ok(Self {
                raw,
                id,
                hardware_id: call!(plugin, PJRT_Device_LocalHardwareId { device: raw })
                    .map_or(-1, |out| out.local_hardware_id),
                kind: string(kind.device_kind, kind.device_kind_size),
                memory_spaces,
            })
        }
    }
}
