//! A PJRT client, which its buffers and executables keep alive.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::named_value::{self, Value};
use super::plugin::call;
use super::raw::{array, string};
use super::{Device, Plugin, environment, sys};
use crate::error::Result;
use crate::exit;

/// What a plugin's devices are, as far as that changes how they are used.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Platform {
    Cpu,
    Cuda,
    Rocm,
    Other,
}

pub struct Client {
    pub plugin: &'static Plugin,
    pub platform: Platform,
    pub(super) raw: *mut sys::PJRT_Client,
    devices: Vec<Device>,
    pub(super) buffer_handles: AtomicUsize,
    pub(super) executable_handles: AtomicUsize,
}

// SAFETY: a PJRT client may be used and destroyed from any thread.
unsafe impl Send for Client {}
// SAFETY: as above.
unsafe impl Sync for Client {}

impl Client {
    /// The CPU plugin's pool gets `threads` threads, or one for each device if those are more.
    pub fn create(
        plugin: &'static Plugin,
        options: &[(String, Value)],
        threads: usize,
    ) -> Result<Arc<Self>> {
        let options: Vec<_> =
            options.iter().map(|(name, value)| named_value::to_raw(name, value)).collect();
        // SAFETY: the options, and what they point to, outlive the call.
        let create = || unsafe {
            call!(
                plugin,
                PJRT_Client_Create { create_options: options.as_ptr(), num_options: options.len() }
            )
        };
        let created = environment::with_threads(threads, create)?;
        let mut client = Self {
            plugin,
            platform: Platform::Other,
            raw: created.client,
            devices: Vec::new(),
            buffer_handles: AtomicUsize::new(0),
            executable_handles: AtomicUsize::new(0),
        };
        // SAFETY: the list and its devices belong to the client, which only lends out `Device`s.
        client.devices = unsafe {
            let out = call!(plugin, PJRT_Client_AddressableDevices { client: client.raw })?;
            let devices = array(out.addressable_devices, out.num_addressable_devices).iter();
            devices.map(|&raw| Device::describe(plugin, raw)).collect::<Result<_>>()?
        };
        client.platform = client.ask_platform()?;
        Ok(Arc::new(client))
    }

    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    fn ask_platform(&self) -> Result<Platform> {
        // SAFETY: the client is live, and owns the string.
        let name = unsafe {
            let out = call!(self.plugin, PJRT_Client_PlatformName { client: self.raw })?;
            string(out.platform_name, out.platform_name_size)
        };
        Ok(match &*name {
            "cpu" => Platform::Cpu,
            "cuda" => Platform::Cuda,
            "rocm" => Platform::Rocm,
            _ => Platform::Other,
        })
    }

    pub fn platform_version(&self) -> Result<String> {
        // SAFETY: the client is live, and owns the string.
        unsafe {
            let out = call!(self.plugin, PJRT_Client_PlatformVersion { client: self.raw })?;
            Ok(string(out.platform_version, out.platform_version_size))
        }
    }

    /// How many buffers and executables the plugin has not yet been told to destroy.
    pub fn handle_counts(&self) -> (usize, usize) {
        (self.buffer_handles.load(Relaxed), self.executable_handles.load(Relaxed))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner, and its children have gone: each held an `Arc`.
        let _ =
            exit::busy(|| unsafe { call!(self.plugin, PJRT_Client_Destroy { client: self.raw }) });
    }
}
