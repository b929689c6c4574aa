//! An array on a device, and the transfers to and from it.

use std::ffi::c_void;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::event::Event;
use super::plugin::call;
use super::raw::{array, sized};
use super::{Client, Device, MemorySpace, Platform, Plugin, Shape, sys};
use crate::error::Result;

/// The CPU plugin shares host memory at this alignment, and silently copies any other.
pub const HOST_ALIGNMENT: usize = 64;

/// Host memory that a buffer can adopt.
///
/// # Safety
///
/// The bytes must not move, and their owner must not write to them, until it is dropped.
pub unsafe trait HostMemory: Deref<Target = [u8]> + Send + 'static {
    /// Where the bytes are, if nobody else can see them and a program may overwrite them.
    fn exclusive(&mut self) -> Option<*mut u8>;
}

/// Every way to make one waits for its contents, except that a run's results come before its end.
pub struct Buffer {
    client: Arc<Client>,
    pub(super) raw: *mut sys::PJRT_Buffer,
}

// SAFETY: a PJRT buffer may be used and destroyed from any thread.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// # Safety
    ///
    /// `raw` must be a buffer of `client` that nothing else owns.
    pub(super) unsafe fn own(client: &Arc<Client>, raw: *mut sys::PJRT_Buffer) -> Self {
        client.buffer_handles.fetch_add(1, Relaxed);
        Self { client: client.clone(), raw }
    }

    pub fn is_of(&self, client: &Arc<Client>) -> bool {
        Arc::ptr_eq(&self.client, client)
    }

    /// Copies `data`, which holds at least a byte for each element, to the device.
    pub fn copy_from(
        client: &Arc<Client>,
        device: &Device,
        shape: &Shape,
        data: &[u8],
    ) -> Result<Self> {
        assert_eq!(data.len(), shape.unpacked_bytes());
        // Told that the data is valid only during the call, a GPU's plugin copies it once
        // more, even from memory that is mapped for DMA.
        let semantics = match client.platform {
            Platform::Cpu => sys::PJRT_HostBufferSemantics_kImmutableOnlyDuringCall,
            _ => sys::PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes,
        };
        // SAFETY: the data has the shape's size, and stays borrowed until the plugin is done.
        let (buffer, released) =
            unsafe { Self::from_host(client, device, shape, data.as_ptr(), semantics) }?;
        if client.platform != Platform::Cpu {
            released.wait()?;
        }
        buffer.ready()
    }

    /// Makes a buffer of `memory` itself, where the device can, and drops `memory` once the
    /// plugin has no more use for it. After a donation that is later than this buffer's end.
    pub fn adopt(
        client: &Arc<Client>,
        device: &Device,
        shape: &Shape,
        mut memory: impl HostMemory,
    ) -> Result<Self> {
        assert_eq!(memory.len(), shape.unpacked_bytes());
        let (data, semantics) = match memory.exclusive() {
            Some(data) => (data.cast_const(), sys::PJRT_HostBufferSemantics_kMutableZeroCopy),
            None => (memory.as_ptr(), sys::PJRT_HostBufferSemantics_kImmutableZeroCopy),
        };
        // SAFETY: the data has the shape's size, and stays in place until `released`.
        let (buffer, released) =
            unsafe { Self::from_host(client, device, shape, data, semantics) }?;
        released.on_ready(move |_| drop(memory))?;
        buffer.ready()
    }

    /// # Safety
    ///
    /// `data` must hold `shape.unpacked_bytes()` bytes for as long as `semantics` requires.
    unsafe fn from_host(
        client: &Arc<Client>,
        device: &Device,
        shape: &Shape,
        data: *const u8,
        host_buffer_semantics: sys::PJRT_HostBufferSemantics,
    ) -> Result<(Self, Event)> {
        let dims = super::types::buffer_dims(shape);
        // SAFETY: the caller vouches for the data; both handles that come back are ours.
        unsafe {
            let out = call!(
                client.plugin,
                PJRT_Client_BufferFromHostBuffer {
                    client: client.raw,
                    data: data.cast(),
                    type_: super::types::buffer_type(shape),
                    dims: dims.as_ptr(),
                    num_dims: dims.len(),
                    host_buffer_semantics,
                    device: device.raw,
                }
            )?;
            let released = Event::own(client.plugin, "transfer", out.done_with_host_buffer);
            Ok((Self::own(client, out.buffer), released))
        }
    }

    /// A buffer over memory that something else owns.
    ///
    /// # Safety
    ///
    /// `address` must be the shape's size in memory of the device, for as long as the view is used.
    pub unsafe fn view(
        client: &Arc<Client>,
        device: &Device,
        shape: &Shape,
        address: usize,
    ) -> Result<Self> {
        // The header calls this optional, but the CPU plugin aborts without it.
        extern "C" fn on_delete(_memory: *mut c_void, _argument: *mut c_void) {}

        let dims = super::types::buffer_dims(shape);
        // SAFETY: the caller vouches for the memory, which the plugin never writes through a view.
        unsafe {
            let out = call!(
                client.plugin,
                PJRT_Client_CreateViewOfDeviceBuffer {
                    client: client.raw,
                    device_buffer_ptr: std::ptr::with_exposed_provenance_mut(address),
                    dims: dims.as_ptr(),
                    num_dims: dims.len(),
                    on_delete_callback: Some(on_delete),
                    element_type: super::types::buffer_type(shape),
                    device: device.raw,
                }
            )?;
            Ok(Self::own(client, out.buffer))
        }
    }

    /// Copies the buffer to another device of the same client.
    pub fn copy_to(&self, device: &Device) -> Result<Self> {
        let buffer = self.raw;
        let dst_device = device.raw;
        // SAFETY: both handles are live, and the copy is ours.
        unsafe {
            let out = call!(self.plugin(), PJRT_Buffer_CopyToDevice { buffer, dst_device })?;
            Self::own(&self.client, out.dst_buffer).ready()
        }
    }

    /// Copies the buffer to another memory space of the same client.
    pub fn copy_to_space(&self, space: &MemorySpace) -> Result<Self> {
        let buffer = self.raw;
        let dst_memory = space.raw;
        // SAFETY: both handles are live, and the copy is ours.
        unsafe {
            let out = call!(self.plugin(), PJRT_Buffer_CopyToMemory { buffer, dst_memory })?;
            Self::own(&self.client, out.dst_buffer).ready()
        }
    }

    pub fn memory_kind(&self) -> Result<String> {
        // SAFETY: the buffer is live, and so is its client, which owns the memory space.
        unsafe {
            let memory = call!(self.plugin(), PJRT_Buffer_Memory { buffer: self.raw })?.memory;
            Ok(MemorySpace::describe(self.plugin(), memory)?.kind)
        }
    }

    /// Copies the contents out in row-major order, with at least a byte for each element.
    pub fn copy_into(&self, shape: &Shape, target: &mut [u8]) -> Result<()> {
        if target.is_empty() {
            return Ok(());
        }
        let order: Vec<i64> = (0..shape.dims().len() as i64).rev().collect();
        let mut layout = row_major(&order);
        // SAFETY: the plugin checks `dst_size`, and the target stays borrowed until it is done.
        unsafe {
            let out = call!(
                self.plugin(),
                PJRT_Buffer_ToHostBuffer {
                    src: self.raw,
                    host_layout: &raw mut layout,
                    dst: target.as_mut_ptr().cast(),
                    dst_size: target.len(),
                }
            )?;
            Event::own(self.plugin(), "PJRT_Buffer_ToHostBuffer", out.event).wait()
        }
    }

    /// Where the buffer lies in its device's memory.
    pub fn extent(&self) -> Result<Range<usize>> {
        let plugin = self.plugin();
        let buffer = self.raw;
        // SAFETY: the buffer is live.
        unsafe {
            let size = call!(plugin, PJRT_Buffer_OnDeviceSizeInBytes { buffer })?;
            let data = call!(plugin, PJRT_Buffer_OpaqueDeviceMemoryDataPointer { buffer })?;
            let start = data.device_memory_ptr.expose_provenance();
            Ok(start..start + size.on_device_size_in_bytes)
        }
    }

    /// The buffer's own memory, if it is on the host.
    pub fn host_bytes(&self) -> Result<Option<&[u8]>> {
        // SAFETY: host memory never moves, and is written again only after a donation,
        // which `Executable::execute` allows only when there is no borrow like this one.
        unsafe {
            if !call!(self.plugin(), PJRT_Buffer_IsOnCpu { buffer: self.raw })?.is_on_cpu {
                return Ok(None);
            }
            let extent = self.extent()?;
            Ok(Some(array(std::ptr::with_exposed_provenance(extent.start), extent.len())))
        }
    }

    /// Whether a run has consumed the buffer.
    pub fn is_deleted(&self) -> bool {
        // SAFETY: the handle stays valid after a donation.
        let out = unsafe { call!(self.plugin(), PJRT_Buffer_IsDeleted { buffer: self.raw }) };
        out.map_or(true, |out| out.is_deleted)
    }

    pub(super) fn ready(self) -> Result<Self> {
        // SAFETY: the buffer is live, and the event is ours.
        unsafe {
            let out = call!(self.plugin(), PJRT_Buffer_ReadyEvent { buffer: self.raw })?;
            Event::own(self.plugin(), "transfer", out.event).wait()?;
        }
        Ok(self)
    }

    fn plugin(&self) -> &'static Plugin {
        self.client.plugin
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner, and its client is still alive.
        let _ = unsafe { call!(self.plugin(), PJRT_Buffer_Destroy { buffer: self.raw }) };
        self.client.buffer_handles.fetch_sub(1, Relaxed);
    }
}

/// The result points into `minor_to_major`, and must not outlive it.
fn row_major(minor_to_major: &[i64]) -> sys::PJRT_Buffer_MemoryLayout {
    let tiled = sized!(PJRT_Buffer_MemoryLayout_Tiled {
        minor_to_major: minor_to_major.as_ptr(),
        minor_to_major_size: minor_to_major.len(),
    });
    sized!(PJRT_Buffer_MemoryLayout {
        __bindgen_anon_1: sys::PJRT_Buffer_MemoryLayout__bindgen_ty_1 { tiled },
        type_: sys::PJRT_Buffer_MemoryLayout_Type_Tiled,
    })
}
