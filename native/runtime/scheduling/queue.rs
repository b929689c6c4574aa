//! Where runs queue for the lanes of a device. Each lane has a thread, from its first use on.
//!
//! A callback may start a run, and so holds one lane while it waits for another. To keep that from
//! deadlocking, a quarter of the lanes for host I/O are in reserve, and each level of nesting may take
//! one more. A run that has to wait can then always count on a deeper one, which needs nothing
//! that it holds. A run deeper than the reserve has no such guarantee, and fails if no lane is free.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use crossbeam_channel::{Sender, bounded};
use parking_lot::Mutex;

use super::run::{Outputs, Run, Ticket};
use crate::error::{Code, Result};
use crate::runtime::engine::Role;
use crate::runtime::memory::{Promise, Stage, Storage, deferred_free};
use crate::runtime::{cleanup, spin, threads};

pub struct Job {
    pub run: Arc<Run>,
    /// An argument that it consumes, and so the lane that it prefers.
    pub donor: Weak<Storage>,
    /// It starts only when the runs that make its arguments have come to the stage `after`.
    pub awaited: Vec<Arc<Promise>>,
    pub after: Stage,
    pub execute: Box<dyn FnOnce(usize) -> Result<Outputs> + Send>,
}

impl Job {
    fn can_start(&self) -> bool {
        self.awaited.iter().all(|promise| promise.has_reached(self.after))
    }
}

pub struct RunQueue {
    reserve: usize,
    max_inflight: usize,
    state: Mutex<State>,
}

struct State {
    admitted: BTreeMap<Ticket, Job>,
    /// Those beyond `max_inflight`, whose callers are waiting to join the queue.
    held_back: BTreeMap<Ticket, Job>,
    lanes: Box<[Worker]>,
}

#[derive(Default)]
struct Worker {
    busy: bool,
    /// The thread ends when this is dropped.
    inbox: Option<Sender<(Arc<RunQueue>, Job)>>,
}

impl RunQueue {
    pub fn new(lanes: usize, role: Role, max_inflight: Option<usize>) -> Arc<Self> {
        Arc::new(Self {
            reserve: if role == Role::HostIo { lanes / 4 } else { 0 },
            max_inflight: max_inflight.unwrap_or(usize::MAX),
            state: Mutex::new(State {
                admitted: BTreeMap::new(),
                held_back: BTreeMap::new(),
                lanes: (0..lanes).map(|_| Worker::default()).collect(),
            }),
        })
    }

    /// Returns false if the job is held back. Its run is then told when it is admitted.
    pub fn submit(self: &Arc<Self>, job: Job) -> Result<bool> {
        for promise in &job.awaited {
            let queue = Arc::downgrade(self);
            let look_again = move || {
                queue.upgrade().inspect(|queue| queue.dispatch(&mut queue.state.lock()));
            };
            promise.when(job.after, look_again);
        }
        let ticket @ (Reverse(depth), _) = job.run.ticket;
        let mut state = self.state.lock();
        if depth > self.reserve && state.idle() == 0 {
            let lanes = state.lanes.len();
            let message = format!(
                "callbacks are nested {depth} deep, and all {lanes} lane(s) of the device are taken"
            );
            return Err(Code::RESOURCE_EXHAUSTED.error("run", message));
        }
        // Cancelled already, so nobody would withdraw it.
        if job.run.is_over() {
            return Ok(true);
        }
        let admitted = depth > 0 || state.inflight() < self.max_inflight;
        let line = if admitted { &mut state.admitted } else { &mut state.held_back };
        line.insert(ticket, job);
        self.dispatch(&mut state);
        Ok(admitted)
    }

    /// Takes an idle lane for a run on the caller's thread, unless that would jump the queue.
    pub fn claim(self: &Arc<Self>, preferred_lane: usize) -> Option<Claim> {
        let mut state = self.state.lock();
        let has_room = state.inflight() < self.max_inflight && state.idle() > self.reserve;
        (has_room && state.admitted.is_empty()).then(|| {
            let lane = state.idle_lane(preferred_lane);
            state.lanes[lane].busy = true;
            Claim { queue: self.clone(), lane }
        })
    }

    /// Removes a job that has not started.
    pub fn withdraw(self: &Arc<Self>, ticket: Ticket) -> Option<Job> {
        let mut state = self.state.lock();
        let held_back = state.held_back.remove(&ticket).inspect(|job| job.run.admit());
        let job = held_back.or_else(|| state.admitted.remove(&ticket));
        self.dispatch(&mut state);
        job
    }

    fn dispatch(self: &Arc<Self>, state: &mut State) {
        while state.inflight() < self.max_inflight
            && let Some((ticket, job)) = state.held_back.pop_first()
        {
            job.run.admit();
            state.admitted.insert(ticket, job);
        }
        while let Some((&ticket @ (Reverse(depth), _), _)) =
            state.admitted.iter().find(|(_, job)| job.can_start())
            && state.idle() > self.reserve.saturating_sub(depth)
            && let Some(job) = state.admitted.remove(&ticket)
        {
            let lane = state.idle_lane(job.donor.upgrade().map_or(0, |donor| donor.lane().1));
            match state.lanes[lane].inbox(lane) {
                Ok(inbox) => {
                    inbox.send((self.clone(), job)).expect("the thread outlives its inbox");
                    state.lanes[lane].busy = true;
                }
                Err(error) => {
                    job.run.cancel(error);
                    // Dropping a promise may come back to this queue.
                    cleanup::defer(|| drop(job));
                }
            }
        }
    }

    fn work(self: Arc<Self>, lane: usize, Job { run, execute, .. }: Job) {
        let outcome = run.perform(|| execute(lane));
        // The lane is freed first, so that the caller's next run finds its buffers there.
        drop(Claim { queue: self, lane });
        run.finish(outcome);
        deferred_free::drain_small();
    }
}

/// A busy lane, which goes to the next run when this is dropped.
pub struct Claim {
    queue: Arc<RunQueue>,
    pub lane: usize,
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        state.lanes[self.lane].busy = false;
        self.queue.dispatch(&mut state);
    }
}

impl State {
    fn idle_lane(&self, preferred: usize) -> usize {
        let is_idle = |&lane: &usize| self.lanes.get(lane).is_some_and(|lane| !lane.busy);
        let mut candidates = std::iter::once(preferred).chain(0..self.lanes.len());
        candidates.find(is_idle).expect("the caller has counted them")
    }

    fn idle(&self) -> usize {
        self.lanes.iter().filter(|lane| !lane.busy).count()
    }

    fn inflight(&self) -> usize {
        self.admitted.len() + self.lanes.len() - self.idle()
    }
}

impl Worker {
    fn inbox(&mut self, lane: usize) -> Result<&Sender<(Arc<RunQueue>, Job)>> {
        if self.inbox.is_none() {
            let (inbox, jobs) = bounded(1);
            let work = move || {
                for (queue, job) in &jobs {
                    RunQueue::work(queue, lane, job);
                    // A caller in a loop is about to bring the next.
                    spin::briefly(&jobs);
                }
            };
            threads::spawn("exla_lane", work)?;
            self.inbox = Some(inbox);
        }
        Ok(self.inbox.as_ref().expect("filled above"))
    }
}
