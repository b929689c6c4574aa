//! A client, and all that it must let go of when it is stopped.

use std::sync::Arc;

use parking_lot::Mutex;
use slab::Slab;

use super::compilers::{self, Patience};
use super::engine::Engine;
use super::host_io::Feeds;
use super::memory::Pool;
use super::revocable::Revocable;
use super::scheduling::{Loaded, Run, Scheduler};
use super::{Settings, host_calls, probes};
use crate::cuda::{Driver, Gpu};
use crate::error::{Error, Result, require};
use crate::os;
use crate::pjrt::messages::{ClientKind, Request};
use crate::pjrt::{CompileOptions, Platform, Plugin};

pub struct Client {
    pub plugin: &'static Plugin,
    pub pool: Arc<Pool>,
    pub(super) executables: Mutex<Slab<Arc<Revocable<Loaded>>>>,
    /// Those of each device.
    pub(super) feeds: Arc<[Feeds]>,
    compute: Revocable<Scheduler>,
    /// Made for the first program that needs it.
    host_io: Mutex<Option<Arc<Scheduler>>>,
    pub(super) settings: Settings,
}

impl Client {
    pub fn create(mut settings: Settings) -> Result<Arc<Self>> {
        settings.preflight()?;
        let plugin = Plugin::load(&settings.plugin, &settings.flags)?;
        // An earlier client may have loaded it with others.
        settings.flags.clone_from(&plugin.flags);
        let engine = Arc::new(Engine::compute(plugin, &settings)?);
        if engine.on_host {
            os::keep_freed_memory(plugin.address());
            crate::handlers::register(plugin)?;
            probes::register(plugin)?;
        } else if engine.pjrt.platform == Platform::Cuda {
            super::staged::register(plugin)?;
        }
        Ok(Arc::new(Self {
            plugin,
            pool: Arc::new(Pool::new(engine.clone(), &settings)),
            executables: Mutex::default(),
            feeds: (0..engine.devices).map(|_| Feeds::new(settings.feed_capacity)).collect(),
            compute: Revocable::new(Scheduler::new(engine, settings.max_inflight)),
            host_io: Mutex::default(),
            settings,
        }))
    }

    /// Has another process compile a program, and gives what that can return of the executable.
    /// An accelerator may have no room for a second process, so nothing is done there.
    pub(super) fn compile_elsewhere(
        &self,
        engine: &Engine,
        source: &[u8],
        options: &CompileOptions,
        patience: &Patience,
    ) -> Result<Option<Vec<u8>>> {
        let (Some(compiler), Platform::Cpu) = (&self.settings.compiler, self.pool.platform) else {
            return Ok(None);
        };
        let cpu_devices = Some(engine.pjrt.devices().len() as i64);
        let client = ClientKind { cpu_devices, threads: engine.cores.count as u64, is_gpu: false };
        let targets = self.plugin.targets(Platform::Cpu);
        let request = Request { targets, ..self.settings.request(client, source, options) };
        let check = &|| {
            self.pool.check_running()?;
            // The kernel would kill the worker first, but a container or a service may end with it.
            self.pool.budget.check_margin()?;
            (patience.check)()
        };
        let compiled = compilers::compile(compiler, &request, &Patience { check, ..*patience })?;
        // After an upgrade under a running VM, the worker may have another plugin than ours.
        Ok(compiled.filter(|_| self.plugin.is_at(&self.settings.plugin)))
    }

    /// The major compute capability of each device, on CUDA.
    pub fn gpu_generations(&self) -> Result<Vec<i32>> {
        let driver = Driver::get()?;
        let engine = self.pool.engine()?;
        engine.pjrt.devices().iter().map(|gpu| Gpu(driver, gpu.hardware_id).generation()).collect()
    }

    pub fn feeds(&self, device: usize) -> Result<&Feeds> {
        self.pool.check_device(device).map(|()| &self.feeds[device])
    }

    /// For every program that never waits for the host.
    pub(super) fn compute_scheduler(&self) -> Result<Arc<Scheduler>> {
        self.compute.get()
    }

    pub(super) fn host_io_scheduler(&self) -> Result<Arc<Scheduler>> {
        require!(
            matches!(self.pool.platform, Platform::Cpu | Platform::Cuda),
            "infeed, outfeed and callbacks work only on the CPU and on CUDA, not with this plugin"
        );
        let mut scheduler = self.host_io.lock();
        self.pool.check_running()?;
        if let Some(scheduler) = &*scheduler {
            return Ok(scheduler.clone());
        }
        let engine = self.pool.engine()?;
        let (major, minor) = self.plugin.api_version();
        require!(
            !engine.pjrt.leaks_failed_runs(),
            "infeed, outfeed and callbacks need a later plugin than this one, of the API {major}.{minor}, \
             which never frees the memory of a run that fails in one. XLA_TARGET installs one"
        );
        host_calls::register(self.plugin, self.pool.platform)?;
        let engine = engine.for_host_io(&self.settings)?;
        let created = Scheduler::new(Arc::new(engine), self.settings.max_inflight);
        Ok(scheduler.insert(Arc::new(created)).clone())
    }

    /// How many buffers and executables the plugin has not yet been told to destroy.
    pub fn handle_counts(&self) -> (usize, usize) {
        let host_io = self.host_io.lock().clone().filter(|_| self.pool.on_host);
        let schedulers = self.compute.get().into_iter().chain(host_io);
        let counts = schedulers.map(|scheduler| scheduler.engine.pjrt.handle_counts());
        counts.fold((0, 0), |sum, counts| (sum.0 + counts.0, sum.1 + counts.1))
    }

    /// Waits for nothing. The plugin's client goes once the last run has left it,
    /// and the last binary that points into one of its buffers has been collected.
    pub fn stop(&self) {
        self.pool.stop();
        Run::all_of(&self.pool).iter().for_each(|run| run.cancel(Error::Stopped));
        self.feeds.iter().for_each(Feeds::close);
        self.pool.release();
        self.executables.lock().iter().for_each(|(_, loaded)| drop(loaded.revoke()));
        self.host_io.lock().take();
        self.compute.revoke();
    }
}
