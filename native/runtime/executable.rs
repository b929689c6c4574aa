//! An executable together with the program that it was compiled from.

use std::borrow::Cow;
use std::sync::Arc;

use super::cleanup::Deferred;
use super::engine::{Engine, Role};
use super::memory::{Buffer, FREE_IN_PLACE, HostData};
use super::revocable::Revocable;
use super::scheduling::{Argument, Caller, Launch, Loaded, Outputs, Run, StopFlag, inline};
use super::{Client, Patience, host_io};
use crate::error::{Code, Error, Result, require};
use crate::pjrt::{self, CompileOptions, Platform, Value, XlaOption, on_large_stack};
use crate::source;

pub struct Program {
    /// StableHLO, as text or bytecode.
    pub source: Vec<u8>,
    pub replicas: usize,
    pub partitions: usize,
    pub xla_options: Vec<(String, XlaOption)>,
    /// Where it is meant to run, if on one device. It can run on any of the same model.
    pub device: Option<usize>,
}

/// Whose thread a run on an idle lane may use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Thread {
    /// Any caller's, since it takes microseconds.
    Any,
    /// That of a caller who may block. It only computes, on the host, and is certain to end.
    Borrowed,
    /// Only a lane's: it has a loop or many small results, keeps to some cores,
    /// or waits for Elixir, other code or a device.
    Lane,
}

pub struct Executable {
    pub program: Program,
    pub thread: Thread,
    /// Whether XLA had to choose its kernels without timing them.
    pub untuned: bool,
    client: Arc<Client>,
    loaded: Arc<Revocable<Loaded>>,
    registry_key: usize,
    /// What it was loaded from. The CPU plugin serializes a loaded executable without its code.
    serialized: Option<Vec<u8>>,
}

/// The plugin's executable, and what it was loaded from.
type Built = (pjrt::Executable, Option<Vec<u8>>);

impl Executable {
    pub fn compile(client: &Arc<Client>, program: Program, patience: &Patience) -> Result<Self> {
        let mut untuned = false;
        let mut executable = Self::new(client, program, |engine, source, options| {
            let turn = engine.tuning.as_ref().map(|tuning| tuning.begin());
            untuned = matches!(turn, Some(None));
            let mut options = options.clone();
            if untuned {
                options.overrides.extend(CompileOptions::untuned(client.plugin));
            }
            let options = &options;
            if let Some(bytes) = client.compile_elsewhere(engine, source, options, patience)?
                // SAFETY: this plugin has just made them, on this machine.
                && let Ok(loaded) = unsafe { pjrt::Executable::deserialize(&engine.pjrt, &bytes, options) }
            {
                return Ok((loaded, Some(bytes)));
            }
            // The plugin cannot read all that it writes, but by now it is known to survive.
            Ok((pjrt::Executable::compile(&engine.pjrt, source, options)?, None))
        })?;
        executable.untuned = untuned;
        Ok(executable)
    }

    /// # Safety
    ///
    /// As for [`pjrt::Executable::deserialize`].
    pub unsafe fn load(client: &Arc<Client>, program: Program, serialized: &[u8]) -> Result<Self> {
        Self::new(client, program, |engine, _source, options| {
            // SAFETY: the caller vouches for the bytes.
            let loaded =
                unsafe { pjrt::Executable::deserialize(&engine.pjrt, serialized, options) }?;
            Ok((loaded, Some(serialized.to_vec())))
        })
    }

    fn new(
        client: &Arc<Client>,
        program: Program,
        build: impl FnOnce(&Engine, &[u8], &CompileOptions) -> Result<Built> + Send,
    ) -> Result<Self> {
        let source = source::prepare(&program.source).map_err(Error::Argument)?;
        let scheduler = if host_io::is_in(&source) {
            client.host_io_scheduler()
        } else {
            client.compute_scheduler()
        }?;
        let engine = &*scheduler.engine;
        let options = program.options(engine)?;
        let (mut pjrt, serialized) = on_large_stack(|| build(engine, &source, &options))
            .map_err(|error| program.quoted_in(error))?;
        let stop_flag = StopFlag::is_in(&source).then(|| pjrt.hide_last_parameter()).transpose()?;
        program.check_runnable(client, engine, &pjrt.signature)?;

        let thread = if stop_flag.is_some() {
            Thread::Lane
        } else {
            Thread::of(&pjrt, engine, program.width())
        };
        let temporaries = match pjrt.metadata.memory_analysis() {
            Err(error) if error.code() == Code::UNIMPLEMENTED => 0,
            analysis => analysis?.temporaries.max(0) as usize,
        };
        let pjrt = Deferred::new(pjrt);
        let width = program.width();
        let loaded = Loaded { pjrt, scheduler, width, temporaries, stop_flag };
        let loaded = Arc::new(Revocable::new(loaded));
        let registry_key = client.executables.lock().insert(loaded.clone());
        let executable = Self {
            program,
            thread,
            untuned: false,
            client: client.clone(),
            loaded,
            registry_key,
            serialized,
        };
        client.pool.check_running().map(|()| executable)
    }

    pub fn loaded(&self) -> Result<Arc<Loaded>> {
        self.loaded.get()
    }

    /// Runs as [`inline::run`] does, unless that could take more than microseconds.
    pub fn run_inline<'a, Data: HostData>(
        &self,
        device: usize,
        arguments: impl ExactSizeIterator<Item = Argument<'a, Data>>,
        deliver: impl FnMut(Buffer),
    ) -> Result<bool> {
        let is_tiny = self.thread == Thread::Any;
        Ok(is_tiny && inline::run(&self.client.pool, &*self.loaded()?, device, arguments, deliver)?)
    }

    /// Runs as [`Launch::run_here`] does, unless the program needs a lane's thread.
    pub fn run_here<Data: HostData>(
        &self,
        device: usize,
        arguments: Vec<Vec<Argument<Data>>>,
        most: usize,
        caller: Arc<dyn Caller>,
    ) -> Result<Option<Outputs>> {
        if self.thread == Thread::Lane {
            return Ok(None);
        }
        self.prepare(device, arguments)?.run_here(most, self.client.feeds.clone(), caller)
    }

    /// Checks the arguments, and queues the run as [`Launch::submit`] does.
    pub fn start<Data: HostData + Send + 'static>(
        &self,
        first_device: usize,
        arguments: Vec<Vec<Argument<Data>>>,
        depth: usize,
        caller: Arc<dyn Caller>,
    ) -> Result<(Arc<Run>, bool)> {
        let launch = self.prepare(first_device, arguments)?;
        require!(
            depth == 0 || self.client.pool.overlaps_runs(),
            "this plugin runs one program at a time, so a callback cannot run another on it"
        );
        Ok(launch.submit(self.client.feeds.clone(), depth, caller))
    }

    /// Queues the run as [`Launch::promise`] does. Returns `None` if its effects have to be waited for.
    pub fn promise<Data: HostData + Send + 'static>(
        &self,
        first_device: usize,
        arguments: Vec<Vec<Argument<Data>>>,
        name: String,
        caller: Arc<dyn Caller>,
    ) -> Result<Option<(Outputs, bool)>> {
        let signature = &self.loaded()?.pjrt.signature;
        if signature.results.is_empty() || !signature.side_effects.is_empty() {
            return Ok(None);
        }
        let launch = self.prepare(first_device, arguments)?;
        launch.promise(self.client.feeds.clone(), name, caller).map(Some)
    }

    pub(super) fn prepare<Data: HostData>(
        &self,
        first_device: usize,
        arguments: Vec<Vec<Argument<Data>>>,
    ) -> Result<Launch<Data>> {
        Launch::new(self.client.pool.clone(), self.loaded()?, first_device, arguments)
    }

    /// An estimate of the host's memory that it takes. XLA holds its constants about twice.
    pub fn footprint(&self) -> usize {
        const SMALLEST: usize = 160 << 10;
        let source = self.program.source.len();
        SMALLEST + source + 3 * self.serialized.as_ref().map_or(source, Vec::len)
    }

    pub fn serialize(&self) -> Result<Cow<'_, [u8]>> {
        let loaded = self.loaded()?;
        match &self.serialized {
            Some(bytes) => Ok(bytes.into()),
            None => loaded.pjrt.metadata.serialize().map(Cow::from),
        }
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        self.client.executables.lock().remove(self.registry_key);
    }
}

impl Thread {
    fn of(executable: &pjrt::Executable, engine: &Engine, width: usize) -> Self {
        let signature = &executable.signature;
        if !engine.on_host || width > 1 || signature.loops || !signature.side_effects.is_empty() {
            Self::Lane
        } else if is_tiny(executable) {
            Self::Any
        } else if engine.cores.are_chosen() || leaves_much_to_free(signature) {
            Self::Lane
        } else {
            Self::Borrowed
        }
    }
}

/// A lane frees small results while its caller is busy, which a borrowed thread cannot do.
fn leaves_much_to_free(signature: &pjrt::Signature) -> bool {
    signature.results.iter().filter(|shape| shape.bytes() <= FREE_IN_PLACE).count() > 32
}

/// The CPU plugin runs a program on the calling thread if it has under 1,000 flops, and one
/// kernel after another if there are at most 8. Anything larger may queue for its thread pool.
fn is_tiny(executable: &pjrt::Executable) -> bool {
    let signature = &executable.signature;
    let buffers = || signature.parameters.iter().chain(&signature.results);
    let is_cheap = |costs: Vec<(String, Value)>| {
        let cost = |name| match costs.iter().find(|(key, _)| key == name) {
            Some((_, Value::Float(cost))) => *cost,
            _ => 0.0,
        };
        !costs.is_empty()
            && cost("flops") + cost("transcendentals") < 1000.0
            && cost("bytes accessed") <= 65_536.0
    };
    signature.plain_kernels.is_some_and(|kernels| kernels <= 8)
        && buffers().count() <= 32
        && buffers().all(|shape| shape.bytes() <= 16 << 10 && !shape.dtype().is_sub_byte())
        && executable.metadata.cost_analysis().is_ok_and(is_cheap)
}

impl Program {
    /// How many devices one run takes.
    pub fn width(&self) -> usize {
        self.replicas.saturating_mul(self.partitions)
    }

    pub(super) fn quoted_in(&self, mut error: Error) -> Error {
        if let Error::Xla { message, .. } = &mut error
            && let Some(line) = source::offending_line(&self.source, message)
        {
            *message = format!("{}{line}", message.trim_end());
        }
        error
    }

    fn check_runnable(
        &self,
        client: &Client,
        engine: &Engine,
        signature: &pjrt::Signature,
    ) -> Result<()> {
        // Buffers pass from run to run as they lie, so the elements would be in the wrong order.
        // Only a TPU has other layouts by default.
        require!(
            signature.row_major || client.pool.platform == Platform::Other,
            "a program's parameters and results must have the default layout"
        );
        require!(
            !signature.native_feeds,
            "infeed and outfeed cannot be compiled from bytecode: give the program as text"
        );
        // A device whose host I/O fails would leave the others waiting for it.
        require!(
            !(engine.role == Role::HostIo && self.width() > 1 && signature.collectives),
            "a program with collectives cannot have infeed, outfeed or callbacks"
        );
        Ok(())
    }

    fn options(&self, engine: &Engine) -> Result<CompileOptions> {
        let device = |id| engine.lane(id, engine.spanning_lane()).pjrt();
        let is_gpu = matches!(engine.pjrt.platform, Platform::Cuda | Platform::Rocm);
        let target = self.device.filter(|&id| is_gpu && id < engine.devices);
        let ordinal = target.map(|id| device(id).hardware_id);
        Ok(CompileOptions { ordinal, ..self.options_for(engine.devices, |id| device(id).id)? })
    }

    /// `plugin_id` gives the plugin's own number for one of the `available` devices.
    pub(super) fn options_for(
        &self,
        available: usize,
        plugin_id: impl Fn(usize) -> i32,
    ) -> Result<CompileOptions> {
        let replicas = self.replicas;
        let partitions = self.partitions;
        require!(
            (1..=available).contains(&self.width()),
            "{replicas} replica(s) of {partitions} partition(s) do not fit on {available} device(s)"
        );
        let devices = match self.width() {
            1 => Vec::new(),
            width => (0..width).map(plugin_id).collect(),
        };
        Ok(CompileOptions {
            replicas,
            partitions,
            devices,
            ordinal: None,
            overrides: self.xla_options.clone(),
        })
    }
}
