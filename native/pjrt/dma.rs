//! Host memory that devices can read directly.

use std::sync::Arc;

use super::plugin::call;
use super::{Client, HostMemory};
use crate::error::Result;

pub struct DmaMapping<M: HostMemory> {
    client: Arc<Client>,
    memory: M,
}

impl<M: HostMemory> DmaMapping<M> {
    pub fn new(client: &Arc<Client>, memory: M) -> Result<Self> {
        let data = memory.as_ptr().cast_mut().cast();
        let size = memory.len();
        // SAFETY: the memory stays in place until it is unmapped, and mapping does not write to it.
        unsafe { call!(client.plugin, PJRT_Client_DmaMap { client: client.raw, data, size }) }?;
        Ok(Self { client: client.clone(), memory })
    }
}

impl<M: HostMemory> Drop for DmaMapping<M> {
    fn drop(&mut self) {
        let client = &self.client;
        let data = self.memory.as_ptr().cast_mut().cast();
        // SAFETY: this is the mapping's only owner, and the memory is dropped after it.
        let _ = unsafe { call!(client.plugin, PJRT_Client_DmaUnmap { client: client.raw, data }) };
    }
}
