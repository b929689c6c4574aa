//! An executable with its arguments, and the ways to run it: on the caller's thread, or through a queue.

use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::arguments::{Argument, Held, awaited};
use super::borrowed::Borrowed;
use super::donation::{Operand, donate, donors, give_back, need};
use super::operands::Operands;
use super::queue::Job;
use super::resolver::Resolver;
use super::run::{Caller, Outputs, Run};
use super::{Scheduler, StopFlag};
use crate::cuda::{Driver, Gpu};
use crate::error::{Result, require};
use crate::exit;
use crate::handlers;
use crate::pjrt::{self, Few, PerDevice, Platform, Shape, Target};
use crate::runtime::cleanup::Deferred;
use crate::runtime::engine::{Lane, Role};
use crate::runtime::host_io::{self, Feeds};
use crate::runtime::memory::{
    Buffer, Gone, HostData, Need, Pool, Promise, Stage, Storage, allocator, deferred_free,
};

/// Two clients may have the same accelerators, whose collectives deadlock if they interleave.
static SPANNING: Mutex<()> = Mutex::new(());

static NEVER_RAISED: StopFlag = StopFlag::new();

/// A program on the engine that it was compiled for.
pub struct Loaded {
    pub pjrt: Deferred<pjrt::Executable>,
    pub scheduler: Arc<Scheduler>,
    /// How many devices one run takes.
    pub width: usize,
    /// The bytes that a run needs on each, beside its results.
    pub temporaries: usize,
    /// The shape of the [`StopFlag`], if it takes one after the parameters of its signature.
    pub stop_flag: Option<Arc<Shape>>,
}

/// Keeps all that a run needs alive, however long it has to queue.
pub struct Launch<Data> {
    pool: Arc<Pool>,
    loaded: Arc<Loaded>,
    devices: Range<usize>,
    /// Those of one device after another.
    arguments: Vec<Held<Data>>,
    /// The runs that have yet to make some of them, or have failed to.
    awaited: Vec<Arc<Promise>>,
    /// From when it is submitted, or has a thread.
    run: Option<Arc<Run>>,
}

impl<Data: HostData> Launch<Data> {
    /// Checks one list of arguments for each device, starting at `first_device`.
    pub fn new(
        pool: Arc<Pool>,
        loaded: Arc<Loaded>,
        first_device: usize,
        arguments: Vec<Vec<Argument<Data>>>,
    ) -> Result<Self> {
        pool.check_device(first_device)?;
        let width = loaded.width;
        let lists = arguments.len();
        require!(
            lists == width,
            "expected {width} list(s) of arguments, one for each device, got {lists}"
        );
        let devices = if width == 1 { first_device..first_device + 1 } else { 0..width };
        let parameters = &loaded.pjrt.signature.parameters;
        let mut held = Vec::with_capacity(width * parameters.len());
        for (list, device) in arguments.into_iter().zip(devices.clone()) {
            let expected = parameters.len();
            let found = list.len();
            require!(expected == found, "the program takes {expected} argument(s), got {found}");
            for (index, argument) in list.into_iter().enumerate() {
                held.push(argument.hold(&pool, device, index, &parameters[index])?);
            }
        }
        Ok(Self { pool, loaded, devices, awaited: awaited(&held), arguments: held, run: None })
    }

    /// Runs on this thread, which may block. Returns `None` rather than wait for
    /// a lane, or be one of more than `most` threads that do so at once.
    pub fn run_here(
        self,
        most: usize,
        feeds: Arc<[Feeds]>,
        caller: Arc<dyn Caller>,
    ) -> Result<Option<Outputs>> {
        let Some(thread) = Borrowed::within(most).filter(|_| self.awaited.is_empty()) else {
            return Ok(None);
        };
        let queue = self.loaded.scheduler.queue(self.device());
        let preferred_lane = self.donor().map_or(0, |donor| donor.lane().1);
        let Some(claim) = queue.claim(preferred_lane) else { return Ok(None) };
        let run = Run::register(self.pool.clone(), feeds, 0, caller, None, |_ticket| ());
        let launch = Self { run: Some(run.clone()), ..self };
        let execute = || thread.call(|| launch.execute(claim.lane, run.launch_id()));
        run.finish(run.perform(execute));
        run.collect().map(Some)
    }

    /// Queues the run. `depth` is how many callbacks it is started from.
    /// Returns false as well if the run is held back, until [`Caller::admitted`].
    pub fn submit(
        self,
        feeds: Arc<[Feeds]>,
        depth: usize,
        caller: Arc<dyn Caller>,
    ) -> (Arc<Run>, bool)
    where
        Data: Send + 'static,
    {
        self.enqueue(feeds, depth, caller, None)
    }

    /// Queues the run as [`submit`](Self::submit) does, and returns results that become ready later.
    /// What it consumes is gone at once, and a failure calls it `name`.
    pub fn promise(
        self,
        feeds: Arc<[Feeds]>,
        name: String,
        caller: Arc<dyn Caller>,
    ) -> Result<(Outputs, bool)>
    where
        Data: Send + 'static,
    {
        let pool = &self.pool;
        let signature = &self.loaded.pjrt.signature;
        // The results count from now on, but take their memory when the run starts.
        let counted = signature.result_bytes().saturating_mul(self.devices.len());
        let replaced = donors(signature, &self.arguments).map(|(slot, _)| slot.shape.bytes()).sum();
        let mut reservation = pool.reserve(Need { counted, replaced, fresh: 0 })?;
        donors(signature, &self.arguments)
            .for_each(|(slot, _)| drop(slot.take(&pool.statistics, Gone::Donated)));

        let promise = Arc::<Promise>::default();
        let mut resolver = Resolver::new(name, &promise);
        let results = |device| {
            signature
                .results
                .iter()
                .map(|shape| resolver.result(&mut reservation, device, shape))
                .collect()
        };
        let outputs = self.devices.clone().map(results).collect();
        drop(reservation);

        let (run, admitted) = self.enqueue(feeds, 0, caller, Some(resolver));
        let run = Arc::downgrade(&run);
        promise
            .if_abandoned(move || drop(run.upgrade().inspect(|run| run.cancel(Run::cancelled()))));
        Ok((outputs, admitted))
    }

    fn enqueue(
        self,
        feeds: Arc<[Feeds]>,
        depth: usize,
        caller: Arc<dyn Caller>,
        resolver: Option<Resolver>,
    ) -> (Arc<Run>, bool)
    where
        Data: Send + 'static,
    {
        // Any other run may have effects, which must not come from the results of a failure.
        let after =
            if resolver.is_some() && !self.pool.on_host { Stage::Launched } else { Stage::Settled };
        let scheduler = &self.loaded.scheduler;
        let queue = scheduler.queue(self.device()).clone();
        // Only lanes that wait for the host can be held by the runs that this one is nested in.
        let depth = if scheduler.engine.role == Role::HostIo { depth } else { 0 };
        let weak = Arc::downgrade(&queue);
        let withdraw = move |ticket| drop(weak.upgrade().and_then(|queue| queue.withdraw(ticket)));
        let run = Run::register(self.pool.clone(), feeds, depth, caller, resolver, withdraw);

        let launch_id = run.launch_id();
        let awaited = self.awaited.clone();
        let donor = self.donor().map_or_else(Weak::new, Arc::downgrade);
        let launch = Self { run: Some(run.clone()), ..self };
        let execute = Box::new(move |lane| launch.execute(lane, launch_id));
        let job = Job { run: run.clone(), donor, awaited, after, execute };
        let admitted = run.pool.check_running().and_then(|()| queue.submit(job));
        let admitted = admitted.unwrap_or_else(|error| {
            run.cancel(error);
            true
        });
        (run, admitted)
    }

    /// `None` if the program spans devices.
    fn device(&self) -> Option<usize> {
        (self.devices.len() == 1).then_some(self.devices.start)
    }

    /// The largest donated argument. It is overwritten only on the lane that made it, and else copied.
    fn donor(&self) -> Option<&Arc<Storage>> {
        let pjrt::Signature { donated, parameters, .. } = &self.loaded.pjrt.signature;
        self.arguments[*donated.iter().max_by_key(|&&index| parameters[index].bytes())?].storage()
    }

    /// Runs on a lane that its queue has given it, once the inline runs there are over.
    pub fn execute(self, lane: usize, launch_id: i32) -> Result<Outputs> {
        let scheduler = self.loaded.scheduler.clone();
        let engine = &scheduler.engine;
        let lane = self.device().map_or(engine.spanning_lane(), |_| lane);
        let shares_hardware = self.pool.platform != Platform::Cpu && engine.role == Role::Compute;
        let _span = (self.device().is_none() && shares_hardware).then(|| SPANNING.lock());
        let _guard = self.device().map(|device| scheduler.lock(device, lane).write());
        let tuning = engine.tuning.as_ref().filter(|_| engine.role == Role::HostIo);
        let _turn = tuning.map(|tuning| tuning.hold_off());
        allocator::trim_when_idle(true);
        deferred_free::drain_large();
        engine.cores.confine(|| self.execute_on(lane, launch_id))
    }

    fn execute_on(self, lane: usize, launch_id: i32) -> Result<Outputs> {
        let Self { pool, loaded, devices, arguments, awaited, run } = self;
        awaited.iter().try_for_each(|promise| promise.check_unbroken())?;
        let signature = &loaded.pjrt.signature;
        let resolver = run.as_ref().and_then(|run| run.resolver.as_ref());
        let [results, temporaries] = [signature.result_bytes(), loaded.temporaries]
            .map(|bytes| bytes.saturating_mul(devices.len()));
        let mut need = need(signature, &arguments, results, temporaries);
        if resolver.is_some() {
            need.counted -= results;
        }
        let mut reservation = pool.reserve(need)?;
        let lanes: PerDevice<_> =
            devices.map(|device| loaded.scheduler.engine.lane(device, lane)).collect();
        let target = match lanes[..] {
            [only] => Target::Device(only.pjrt()),
            _ => Target::Assigned(lanes.len()),
        };

        let mut operands = Vec::with_capacity(arguments.len());
        let count = signature.parameters.len();
        for (n, held) in arguments.into_iter().enumerate() {
            operands.push(Operand::new(held, lanes[n / count], &signature.parameters[n % count])?);
        }
        let flag = run.as_ref().map_or(&NEVER_RAISED, |run| &run.stop_flag);
        let flags = loaded.stop_flag.iter().flat_map(|shape| {
            // SAFETY: `run` is dropped after these.
            lanes.iter().map(|&lane| unsafe { flag.argument(lane, shape) })
        });
        let flags = flags.collect::<Result<PerDevice<_>>>()?;
        let keep = donate(&pool, signature, &lanes, &mut operands)?;
        // A device whose kernel failed would leave the others waiting.
        let interruptible = run.clone().filter(|_| !signature.collectives);
        let operands = Arc::new(Operands::new(pool.clone(), operands, interruptible));
        let _announced = pool.on_host.then(|| handlers::announce(launch_id, operands.clone()));

        let buffers = (0..lanes.len()).flat_map(|n| {
            operands.all[n * count..][..count].iter().map(Operand::buffer).chain(flags.get(n))
        });
        let mut outputs = Few::new();
        let outcome = exit::busy(|| {
            // SAFETY: `new` checked the shapes, and `keep` lists all donated memory that others can
            // see. The operands outlive the wait, and until then a promise keeps readers away.
            let running =
                unsafe { loaded.pjrt.execute(target, buffers, &keep, launch_id, &mut outputs) }?;
            resolver.inspect(|resolver| resolver.hand_over(&lanes, std::mem::take(&mut outputs)));
            if lanes[0].client().misses_device_errors() {
                running.wait_while(|| check_alive(&lanes))
            } else {
                running.wait()
            }
        });
        // The run that failed first is the one to name.
        awaited.iter().try_for_each(|promise| promise.wait())?;

        outcome.map_err(|error| {
            // XLA does not say how far it got. Our own handlers do, through the run.
            let foreign_effects =
                signature.side_effects.iter().any(|target| !host_io::is_in(target));
            let restored = give_back(&pool, lanes[0].client(), &operands.all);
            if restored && !foreign_effects { error } else { error.after_effects() }
        })?;
        let mut outputs = outputs.into_iter();
        let register = |&lane: &Lane| {
            let own = |(shape, raw)| {
                Buffer::new(&mut reservation, lane.device, shape, Storage::result(lane, raw))
            };
            signature.results.iter().cloned().zip(&mut outputs).map(own).collect()
        };
        Ok(lanes.iter().map(register).collect())
    }
}

fn check_alive(lanes: &[Lane]) -> Result<()> {
    let driver = Driver::get()?;
    lanes.iter().try_for_each(|lane| Gpu(driver, lane.pjrt().hardware_id).check_alive())
}
