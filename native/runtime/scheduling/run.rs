//! A run in the background, from its start until its outcome is collected.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use parking_lot::Mutex;

use super::StopFlag;
use super::resolver::Resolver;
use crate::error::{Code, Error, Result};
use crate::runtime::cleanup;
use crate::runtime::host_io::{Feeds, Request};
use crate::runtime::memory::{Buffer, Pool};
use crate::runtime::timeline::Timeline;

/// One list of results for each device.
pub type Outputs = Vec<Vec<Buffer>>;

/// The order of a queue: the most deeply nested first, and then the oldest.
pub type Ticket = (Reverse<usize>, u64);

/// The launch id of every inline run, and of no other.
pub const INLINE: i32 = 0;

/// Whoever started a run. None of these may block.
pub trait Caller: Send + Sync {
    fn is_alive(&self) -> bool;

    /// Whether something cancels the run when it exits. Otherwise the run has to keep asking.
    fn is_watched(&self) -> bool {
        true
    }

    /// The run was held back, and no longer is.
    fn admitted(&self) {}

    /// The outcome can be collected.
    fn done(&self) {}

    /// The program has reached a callback. Dropping the request's reply fails the run.
    fn call(&self, _request: Request) -> Result<()> {
        Err(Code::INTERNAL.error("callback", "this run can have none"))
    }
}

/// The runs that have no outcome yet, by launch id, and how many there have been.
static RUNS: Mutex<(BTreeMap<i32, Arc<Run>>, u64)> = Mutex::new((BTreeMap::new(), 0));

pub struct Run {
    pub(in crate::runtime) pool: Arc<Pool>,
    /// Those of each device.
    pub(in crate::runtime) feeds: Arc<[Feeds]>,
    pub(super) ticket: Ticket,
    /// Disconnects when the run is over, which wakes the handlers that wait on its behalf.
    pub(in crate::runtime) over: Receiver<Infallible>,
    pub(super) stop_flag: StopFlag,
    /// With one, the outcome goes to the results, and is never collected.
    pub(super) resolver: Option<Resolver>,
    /// The marks that a profiled program has passed.
    pub timeline: Mutex<Timeline>,
    /// Takes the run out of its queue, if it is still there.
    withdraw: Box<dyn Fn(Ticket) + Send + Sync>,
    submitted: Instant,
    queued_for: OnceLock<Duration>,
    is_watched: bool,
    reached_host: AtomicBool,
    state: Mutex<State>,
}

enum State {
    Going(Arc<dyn Caller>, #[allow(dead_code, reason = "held for its drop")] Sender<Infallible>),
    /// It will end with this error, whatever the plugin reports.
    Failing(Arc<dyn Caller>, Error),
    Done(Result<Outputs>),
    Collected,
}

/// PJRT takes 32 bits. This is never [`INLINE`].
fn launch_id(serial: u64) -> i32 {
    (serial % i32::MAX as u64) as i32 + 1
}

fn next_serial((runs, serial): &mut (BTreeMap<i32, Arc<Run>>, u64)) -> u64 {
    *serial += 1;
    while runs.contains_key(&launch_id(*serial)) {
        *serial += 1;
    }
    *serial
}

impl Run {
    pub(super) fn register(
        pool: Arc<Pool>,
        feeds: Arc<[Feeds]>,
        depth: usize,
        caller: Arc<dyn Caller>,
        resolver: Option<Resolver>,
        withdraw: impl Fn(Ticket) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let (going, over) = bounded(0);
        let mut runs = RUNS.lock();
        let serial = next_serial(&mut runs);
        let run = Self {
            pool,
            feeds,
            ticket: (Reverse(depth), serial),
            over,
            stop_flag: StopFlag::new(),
            resolver,
            timeline: Mutex::default(),
            withdraw: Box::new(withdraw),
            submitted: Instant::now(),
            queued_for: OnceLock::new(),
            is_watched: caller.is_watched(),
            reached_host: AtomicBool::new(false),
            state: Mutex::new(State::Going(caller, going)),
        };
        runs.0.entry(launch_id(serial)).or_insert(Arc::new(run)).clone()
    }

    pub(super) fn launch_id(&self) -> i32 {
        launch_id(self.ticket.1)
    }

    pub(in crate::runtime) fn find(launch_id: i64) -> Option<Arc<Self>> {
        RUNS.lock().0.get(&launch_id.try_into().ok()?).cloned()
    }

    pub(in crate::runtime) fn all_of(pool: &Arc<Pool>) -> Vec<Arc<Self>> {
        let runs = RUNS.lock();
        runs.0.values().filter(|run| Arc::ptr_eq(&run.pool, pool)).cloned().collect()
    }

    pub(in crate::runtime) fn is_over(&self) -> bool {
        !matches!(*self.state.lock(), State::Going(..))
    }

    /// Whether the program should go no further. Kernels ask this all the time.
    pub(in crate::runtime) fn is_abandoned(&self) -> bool {
        self.stop_flag.is_raised() || !self.is_watched && self.caller().is_err()
    }

    /// The caller, or an error if the run should go no further.
    pub(in crate::runtime) fn caller(&self) -> Result<Arc<dyn Caller>> {
        let caller = match &*self.state.lock() {
            State::Going(caller, _) => Some(caller.clone()),
            _ => None,
        };
        caller.filter(|caller| caller.is_alive()).ok_or_else(Self::cancelled)
    }

    pub fn cancelled() -> Error {
        Code::CANCELLED.error("run", "it was cancelled")
    }

    pub(super) fn admit(&self) {
        if let State::Going(caller, _) | State::Failing(caller, _) = &*self.state.lock() {
            caller.admitted();
        }
    }

    /// Calls `execute` on the thread that has a lane for the run, unless nobody wants it any more.
    pub(super) fn perform(&self, execute: impl FnOnce() -> Result<Outputs>) -> Result<Outputs> {
        self.queued_for.get_or_init(|| self.submitted.elapsed());
        self.pool.check_running()?;
        catch_unwind(AssertUnwindSafe(|| self.caller().and_then(|_| execute())))
            .unwrap_or_else(|_panic| Err(Code::INTERNAL.error("run", "the runtime panicked")))
    }

    /// The program has come to a feed or a callback, so it can never be run again unnoticed.
    pub(in crate::runtime) fn note_host_io(&self) {
        self.reached_host.store(true, SeqCst);
    }

    pub fn queued_for(&self) -> Duration {
        self.queued_for.get().copied().unwrap_or_default()
    }

    /// Ends the run at its next contact with the host, and its loops at once. The first reason given stands.
    pub(in crate::runtime) fn fail(&self, reason: Error) {
        let mut state = self.state.lock();
        if let State::Going(caller, _) = &*state {
            *state = State::Failing(caller.clone(), reason);
            // Only now, so that nothing that a stopped loop leaves is ever delivered.
            self.stop_flag.raise();
        }
    }

    /// Like [`fail`](Self::fail), but the caller does not have to wait for that contact.
    pub fn cancel(self: &Arc<Self>, reason: Error) {
        self.fail(reason);
        let run = self.clone();
        cleanup::defer(move || {
            (run.withdraw)(run.ticket);
            run.finish(Err(Self::cancelled()));
        });
    }

    pub(super) fn finish(&self, outcome: Result<Outputs>) {
        let mut state = self.state.lock();
        let (caller, outcome, effects) = match std::mem::replace(&mut *state, State::Collected) {
            State::Going(caller, _) => (caller, outcome, self.reached_host.load(SeqCst)),
            // If it has started it may still be going, and nobody knows how far it will get.
            State::Failing(caller, reason) => {
                (caller, Err(reason), self.queued_for.get().is_some())
            }
            finished => return *state = finished,
        };
        RUNS.lock().0.remove(&self.launch_id());
        if let Some(resolver) = &self.resolver {
            // This starts the runs that were waiting, which takes the locks of queues.
            drop(state);
            return resolver.settle(outcome.as_ref().err());
        }
        *state = State::Done(if effects { outcome.map_err(Error::after_effects) } else { outcome });
        // Under the lock, so that whoever sees the run finished can flush the message.
        caller.done();
    }

    pub fn is_finished(&self) -> bool {
        matches!(*self.state.lock(), State::Done(_) | State::Collected)
    }

    pub fn collect(&self) -> Result<Outputs> {
        let mut state = self.state.lock();
        match std::mem::replace(&mut *state, State::Collected) {
            State::Done(outcome) => outcome,
            other => {
                *state = other;
                Err(Error::Argument("the run has been awaited already".into()))
            }
        }
    }
}
