//! A transfer to a device in chunks, so that the host never needs the whole.

use std::sync::Arc;

use super::event::Event;
use super::plugin::call;
use super::raw::sized;
use super::{Buffer, Client, MemorySpace, Shape, sys};
use crate::error::{Code, Result};

pub struct Upload {
    client: Arc<Client>,
    raw: *mut sys::PJRT_AsyncHostToDeviceTransferManager,
    written: usize,
    size: usize,
}

// SAFETY: the plugin guards a transfer with a mutex, and ties it to no thread.
unsafe impl Send for Upload {}

impl Upload {
    /// The chunks are the device's own bytes, so it has to keep `shape` dense and row-major.
    pub fn begin(client: &Arc<Client>, space: &MemorySpace, shape: &Shape) -> Result<Self> {
        let dims = super::types::buffer_dims(shape);
        let mut spec = sized!(PJRT_ShapeSpec {
            dims: dims.as_ptr(),
            num_dims: dims.len(),
            element_type: super::types::buffer_type(shape),
        });
        // SAFETY: the shape outlives the call, and the handle that comes back is ours.
        let out = unsafe {
            call!(
                client.plugin,
                PJRT_Client_CreateBuffersForAsyncHostToDevice {
                    client: client.raw,
                    shape_specs: &raw mut spec,
                    num_shape_specs: 1,
                    memory: space.raw,
                }
            )
        }?;
        let client = client.clone();
        let raw = out.transfer_manager;
        Ok(Self { client, raw, written: 0, size: shape.bytes() })
    }

    /// Appends a chunk, and returns when the device has it.
    pub fn write(&mut self, chunk: &[u8]) -> Result<()> {
        assert!(!chunk.is_empty() && chunk.len() <= self.size - self.written);
        let plugin = self.client.plugin;
        // SAFETY: the chunk fits, and stays borrowed until the plugin is done with it.
        unsafe {
            let out = call!(
                plugin,
                PJRT_AsyncHostToDeviceTransferManager_TransferData {
                    transfer_manager: self.raw,
                    data: chunk.as_ptr().cast(),
                    offset: self.written as i64,
                    transfer_size: chunk.len() as i64,
                    is_last_transfer: self.written + chunk.len() == self.size,
                }
            )?;
            self.written += chunk.len();
            Event::own(plugin, "transfer", out.done_with_h2d_transfer).wait()
        }
    }

    pub fn finish(self) -> Result<Buffer> {
        assert_eq!(self.written, self.size);
        let plugin = self.client.plugin;
        let transfer_manager = self.raw;
        // SAFETY: the transfer is live, and its one buffer is taken only here.
        unsafe {
            let out = call!(
                plugin,
                PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer { transfer_manager }
            )?;
            Buffer::own(&self.client, out.buffer_out).ready()
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let plugin = self.client.plugin;
        let transfer_manager = self.raw;
        let reason = "abandoned";
        // SAFETY: this is the handle's only owner, and no chunk is under way.
        unsafe {
            // A buffer that is neither complete nor failed would be waited for when it is freed.
            if self.written < self.size {
                let _ = call!(
                    plugin,
                    PJRT_AsyncHostToDeviceTransferManager_SetBufferError {
                        transfer_manager,
                        error_code: Code::CANCELLED.0,
                        error_message: reason.as_ptr().cast(),
                        error_message_size: reason.len(),
                    }
                );
            }
            let _ =
                call!(plugin, PJRT_AsyncHostToDeviceTransferManager_Destroy { transfer_manager });
        }
    }
}
