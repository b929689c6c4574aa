//! Devices that are only described. Programs can be compiled for them, and not run.

use super::executable::mlir;
use super::metadata::Metadata;
use super::named_value::{self, Value};
use super::plugin::call;
use super::{Plugin, sys};
use crate::error::Result;

pub struct Topology {
    plugin: &'static Plugin,
    raw: *mut sys::PJRT_TopologyDescription,
}

impl Topology {
    pub fn create(plugin: &'static Plugin, options: &[(&str, Value)]) -> Result<Self> {
        let options: Vec<_> =
            options.iter().map(|(name, value)| named_value::to_raw(name, value)).collect();
        // SAFETY: the options outlive the call, and the handle that comes back is ours.
        let out = unsafe {
            call!(
                plugin,
                PJRT_TopologyDescription_Create {
                    topology_name: c"".as_ptr(),
                    create_options: options.as_ptr(),
                    num_options: options.len(),
                }
            )
        }?;
        Ok(Self { plugin, raw: out.topology })
    }

    pub fn compile(&self, source: &[u8], options: &[u8]) -> Result<Metadata> {
        // SAFETY: the plugin only reads the program and the options, and the result is ours.
        unsafe {
            let out = call!(
                self.plugin,
                PJRT_Compile {
                    topology: self.raw,
                    program: &mlir(source),
                    compile_options: options.as_ptr().cast(),
                    compile_options_size: options.len(),
                }
            )?;
            Ok(Metadata::own(self.plugin, out.executable))
        }
    }
}

impl Drop for Topology {
    fn drop(&mut self) {
        let plugin = self.plugin;
        let topology = self.raw;
        // SAFETY: this is the handle's only owner.
        let _ = unsafe { call!(plugin, PJRT_TopologyDescription_Destroy { topology }) };
    }
}
