//! A compiled program, loaded on a client.

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::{SmallVec, smallvec};

use super::event::Event;
use super::metadata::Metadata;
use super::plugin::call;
use super::raw::sized;
use super::{Buffer, Client, CompileOptions, Device, Platform, Shape, Signature, sys};
use crate::error::{Error, Result};
use crate::exit;

/// A run on one device allocates nothing for these.
pub type PerDevice<T> = SmallVec<[T; 1]>;
/// Nor does a tiny one for its arguments and results.
pub type Few<T> = SmallVec<[T; 4]>;

pub struct Executable {
    pub signature: Signature,
    pub metadata: Metadata,
    /// How many arguments a device takes, those that are hidden included.
    arity: usize,
    loaded: Loaded,
}

/// The devices of a run.
pub enum Target<'a> {
    /// The one that a portable executable is to run on.
    Device(&'a Device),
    /// Those that it was compiled for, which are this many.
    Assigned(usize),
}

impl Executable {
    /// Compiles StableHLO, as text or bytecode.
    pub fn compile(client: &Arc<Client>, source: &[u8], options: &CompileOptions) -> Result<Self> {
        Self::compile_encoded(client, source, &options.encode())
    }

    pub fn compile_encoded(client: &Arc<Client>, source: &[u8], options: &[u8]) -> Result<Self> {
        // SAFETY: the plugin only reads the program and the options, which outlive the call.
        unsafe {
            let out = call!(
                client.plugin,
                PJRT_Client_Compile {
                    client: client.raw,
                    program: &mlir(source),
                    compile_options: options.as_ptr().cast(),
                    compile_options_size: options.len(),
                }
            )?;
            Self::own(client, out.executable)
        }
    }

    /// Loads what [`Metadata::serialize`] gave.
    ///
    /// # Safety
    ///
    /// The bytes hold machine code that the plugin does not check. They must be
    /// undamaged, and come from this plugin on this kind of processor.
    pub unsafe fn deserialize(
        client: &Arc<Client>,
        bytes: &[u8],
        options: &CompileOptions,
    ) -> Result<Self> {
        // The CPU plugin needs the overrides only to compile, and would copy them at each run.
        let overrides =
            if client.platform == Platform::Cpu { Vec::new() } else { options.overrides.clone() };
        let options = CompileOptions { overrides, ..options.clone() }.encode();
        // SAFETY: the caller vouches for the bytes, which outlive the call as the options do.
        unsafe {
            let out = call!(
                client.plugin,
                PJRT_Executable_DeserializeAndLoad {
                    client: client.raw,
                    serialized_executable: bytes.as_ptr().cast(),
                    serialized_executable_size: bytes.len(),
                    overridden_serialized_compile_options: options.as_ptr().cast(),
                    overridden_serialized_compile_options_size: options.len(),
                }
            )?;
            Self::own(client, out.loaded_executable)
        }
    }

    /// # Safety
    ///
    /// `raw` must be an executable of `client` that nothing else owns.
    unsafe fn own(client: &Arc<Client>, raw: *mut sys::PJRT_LoadedExecutable) -> Result<Self> {
        client.executable_handles.fetch_add(1, Relaxed);
        let loaded = Loaded { client: client.clone(), raw };
        // SAFETY: `raw` is live, and `metadata` is declared, so dropped, before `loaded`.
        let metadata = unsafe { Metadata::of(client.plugin, raw) }?;
        let signature = metadata.signature()?;
        Ok(Self { arity: signature.parameters.len(), signature, metadata, loaded })
    }

    /// Takes the last parameter out of the signature, though a run must still pass it.
    pub fn hide_last_parameter(&mut self) -> Result<Arc<Shape>> {
        let Signature { parameters, donated, .. } = &mut self.signature;
        let is_small = |last: &Arc<Shape>| last.bytes() <= 1 << 20;
        let last = parameters.pop().filter(is_small);
        let refusal = "expected the program's last parameter to be a flag that is not donated";
        last.filter(|_| !donated.contains(&parameters.len()))
            .ok_or_else(|| Error::Argument(refusal.into()))
    }

    /// Hands the program to its devices, and adds the results to `results`.
    /// They and the arguments are those of one device after another.
    /// The parameters in `keep` are copied rather than donated. Handlers and collectives tell
    /// concurrent runs apart by their `launch_id`.
    ///
    /// # Safety
    ///
    /// The arguments must match the signature, since the plugin checks sizes only. A buffer that is
    /// donated and not in `keep` is overwritten, so nothing may be borrowing its memory. Until
    /// the run has been waited for, its arguments must live, and only the plugin may use its results.
    pub unsafe fn execute<'a>(
        &self,
        target: Target,
        arguments: impl Iterator<Item = &'a Buffer>,
        keep: &[i64],
        launch_id: i32,
        results: &mut Few<Buffer>,
    ) -> Result<Running> {
        let client = &self.loaded.client;
        let (num_devices, execute_device) = match target {
            Target::Device(device) => (1, device.raw),
            Target::Assigned(count) => (count, null_mut()),
        };
        let num_args = self.arity;
        let num_results = self.signature.results.len();
        let mut inputs = Few::new();
        arguments.for_each(|buffer| inputs.push(buffer.raw));
        assert_eq!(inputs.len(), num_devices * num_args);
        let mut outputs: Few<*mut sys::PJRT_Buffer> =
            smallvec![null_mut(); num_devices * num_results];
        let first_input = inputs.as_ptr();
        let first_output = outputs.as_mut_ptr();
        let mut input_lists = PerDevice::new();
        let mut output_lists = PerDevice::new();
        for n in 0..num_devices {
            input_lists.push(first_input.wrapping_add(n * num_args));
            output_lists.push(first_output.wrapping_add(n * num_results));
        }
        let mut events: PerDevice<_> = smallvec![null_mut(); num_devices];
        let mut options = sized!(PJRT_ExecuteOptions {
            launch_id,
            non_donatable_input_indices: keep.as_ptr(),
            num_non_donatable_input_indices: keep.len(),
        });

        // SAFETY: every list has the length given for it, and outlives the call.
        // On success the plugin has filled in each output and event, and they are ours.
        unsafe {
            client.plugin.with_room(&mut options, |options| {
                call!(
                    client.plugin,
                    PJRT_LoadedExecutable_Execute {
                        executable: self.loaded.raw,
                        options,
                        argument_lists: input_lists.as_ptr(),
                        num_devices,
                        num_args,
                        output_lists: output_lists.as_ptr(),
                        device_complete_events: events.as_mut_ptr(),
                        execute_device,
                    }
                )
            })?;
            let operation = "PJRT_LoadedExecutable_Execute";
            let mut running = Running(PerDevice::new());
            events
                .iter()
                .for_each(|&raw| running.0.push(Event::own(client.plugin, operation, raw)));
            outputs.iter().for_each(|&raw| results.push(Buffer::own(client, raw)));
            Ok(running)
        }
    }
}

/// A run that its devices may not have finished.
#[must_use]
pub struct Running(PerDevice<Event>);

impl Running {
    /// Every device is waited for, even after one has failed: it may be reading its arguments.
    pub fn wait(self) -> Result<()> {
        self.0.into_iter().map(Event::wait).fold(Ok(()), Result::and)
    }

    /// As `wait`, but gives up when `check` fails. That must mean that the devices have stopped for good.
    pub fn wait_while(self, check: impl Fn() -> Result<()>) -> Result<()> {
        self.0.into_iter().map(|event| event.wait_while(&check)).fold(Ok(()), Result::and)
    }
}

/// The result points into `source`, and must not outlive it.
pub(super) fn mlir(source: &[u8]) -> sys::PJRT_Program {
    let format = "mlir";
    sized!(PJRT_Program {
        code: source.as_ptr().cast_mut().cast(),
        code_size: source.len(),
        format: format.as_ptr().cast(),
        format_size: format.len(),
    })
}

struct Loaded {
    client: Arc<Client>,
    raw: *mut sys::PJRT_LoadedExecutable,
}

// SAFETY: a loaded executable may be run from several threads at once, and destroyed on any.
unsafe impl Send for Loaded {}
// SAFETY: as above.
unsafe impl Sync for Loaded {}

impl Drop for Loaded {
    fn drop(&mut self) {
        let plugin = self.client.plugin;
        let executable = self.raw;
        // SAFETY: this is the handle's only owner, and no run is borrowing it.
        let _ =
            exit::busy(|| unsafe { call!(plugin, PJRT_LoadedExecutable_Destroy { executable }) });
        self.client.executable_handles.fetch_sub(1, Relaxed);
    }
}
