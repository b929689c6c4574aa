//! What the plugin can tell about an executable. It recurses as deep as the program nests.

use super::hlo::Module;
use super::named_value::{self, Value};
use super::plugin::call;
use super::raw::{array, sized, string};
use super::{Plugin, Signature, on_large_stack, sys};
use crate::error::Result;
use crate::exit;

/// The bytes that one run needs on one device.
#[derive(prost::Message)]
pub struct MemoryAnalysis {
    #[prost(int64, tag = "1")]
    pub arguments: i64,
    #[prost(int64, tag = "2")]
    pub outputs: i64,
    #[prost(int64, tag = "3")]
    pub aliased: i64,
    #[prost(int64, tag = "4")]
    pub temporaries: i64,
    #[prost(int64, tag = "5")]
    pub code: i64,
    #[prost(int64, tag = "6")]
    pub peak: i64,
}

pub struct Metadata {
    plugin: &'static Plugin,
    raw: *mut sys::PJRT_Executable,
}

// SAFETY: the plugin guards what it computes lazily for this handle with a mutex.
unsafe impl Send for Metadata {}
// SAFETY: as above.
unsafe impl Sync for Metadata {}

impl Metadata {
    /// # Safety
    ///
    /// `loaded_executable` must belong to `plugin`, and outlive the result.
    pub(super) unsafe fn of(
        plugin: &'static Plugin,
        loaded_executable: *mut sys::PJRT_LoadedExecutable,
    ) -> Result<Self> {
        // SAFETY: the caller vouches for the handle, and the one that comes back is ours.
        let out =
            unsafe { call!(plugin, PJRT_LoadedExecutable_GetExecutable { loaded_executable }) }?;
        Ok(Self { plugin, raw: out.executable })
    }

    /// # Safety
    ///
    /// `raw` must be an executable of `plugin` that nothing else owns.
    pub(super) unsafe fn own(plugin: &'static Plugin, raw: *mut sys::PJRT_Executable) -> Self {
        Self { plugin, raw }
    }

    pub(super) fn signature(&self) -> Result<Signature> {
        let executable = self.raw;
        let mut program = sized!(PJRT_Program {});
        // SAFETY: the first call reports the size, and the second fills that many bytes.
        unsafe {
            let fetch = |program| {
                call!(self.plugin, PJRT_Executable_OptimizedProgram { executable, program })
            };
            fetch(&raw mut program)?;
            let mut bytes = vec![0_u8; program.code_size];
            program.code = bytes.as_mut_ptr().cast();
            fetch(&raw mut program)?;
            Signature::of(&Module::parse(&string(program.format, program.format_size), &bytes)?)
        }
    }

    pub fn serialize(&self) -> Result<Vec<u8>> {
        // SAFETY: the bytes belong to `serialized_executable`, which is freed after the copy.
        on_large_stack(|| unsafe {
            let out = call!(self.plugin, PJRT_Executable_Serialize { executable: self.raw })?;
            let bytes = array(out.serialized_bytes.cast(), out.serialized_bytes_size).to_vec();
            out.serialized_executable_deleter.inspect(|free| free(out.serialized_executable));
            Ok(bytes)
        })
    }

    pub fn cost_analysis(&self) -> Result<Vec<(String, Value)>> {
        // SAFETY: the handle is live, and owns the properties.
        on_large_stack(|| unsafe {
            let out = call!(self.plugin, PJRT_Executable_GetCostAnalysis { executable: self.raw })?;
            Ok(named_value::from_raw(out.properties, out.num_properties))
        })
    }

    pub fn memory_analysis(&self) -> Result<MemoryAnalysis> {
        // SAFETY: the handle is live.
        on_large_stack(|| unsafe {
            let executable = self.raw;
            let out = call!(self.plugin, PJRT_Executable_GetCompiledMemoryStats { executable })?;
            let arguments = out.argument_size_in_bytes;
            let outputs = out.output_size_in_bytes;
            let aliased = out.alias_size_in_bytes;
            let temporaries = out.temp_size_in_bytes;
            // The CPU plugin leaves the temporaries out of its own figure.
            let peak = out.peak_memory_in_bytes.max(arguments + outputs - aliased + temporaries);
            let code = out.generated_code_size_in_bytes;
            Ok(MemoryAnalysis { arguments, outputs, aliased, temporaries, code, peak })
        })
    }
}

impl Drop for Metadata {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner.
        let _ = exit::busy(|| unsafe {
            call!(self.plugin, PJRT_Executable_Destroy { executable: self.raw })
        });
    }
}
