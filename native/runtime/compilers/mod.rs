//! The processes that compile for the CPU, since XLA answers much bad input by ending its process.
//! One is started when all are busy, and kept for the next compilation.

mod worker;

use std::path::Path;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::cleanup;
use crate::error::{Code, Error, Result};
use crate::pjrt::MemoryAnalysis;
use crate::pjrt::messages::{COMPILE, Outcome, Refusal, Request};
pub use worker::Patience;
use worker::{Failure, Worker};

/// All but the latest worker for a client's plugin end after this long without work.
const KEEP_SPARE: Duration = Duration::from_secs(10);

/// Those without work, and since when, oldest first.
static IDLE: Mutex<Vec<(Worker, Instant)>> = Mutex::new(Vec::new());

/// The serialized executable, or `None` if the worker survived the program and could not return it.
pub fn compile(program: &Path, request: &Request, patience: &Patience) -> Result<Option<Vec<u8>>> {
    Ok(if let Some(Outcome::Serialized(bytes)) = ask(program, request, patience)? {
        Some(bytes)
    } else {
        None
    })
}

/// For a request that describes absent devices.
pub fn analyse(program: &Path, request: &Request, patience: &Patience) -> Result<MemoryAnalysis> {
    match ask(program, request, patience)? {
        Some(Outcome::Analysed(analysis)) => Ok(analysis),
        _ => Err(Code::INTERNAL.error(COMPILE, "the compiler gave no analysis")),
    }
}

fn ask(program: &Path, request: &Request, patience: &Patience) -> Result<Option<Outcome>> {
    let (worker, outcome) = loop {
        let kept = take_idle(request);
        let is_new = kept.is_none();
        let mut worker = kept.map_or_else(|| Worker::start(program, request), Ok)?;
        match worker.ask(request, patience) {
            Ok(outcome) => break (worker, outcome),
            // It died while it was idle, so this program is not to blame.
            Err(Failure::Unread) if !is_new => {}
            Err(failure) => return Err(worker.explain(failure, "the program or its :xla_options")),
        }
    };
    worker.pass_on_output();
    IDLE.lock().push((worker, Instant::now()));
    cleanup::repeat(end_spare);
    match outcome {
        Some(Outcome::Refused(Refusal { code, message })) => {
            Err(Error::from_plugin(COMPILE, Code(code), message))
        }
        other => Ok(other),
    }
}

/// Fails if a worker of its own does not survive the request, which is about `what`.
pub fn preflight(program: &Path, request: &Request, what: &str) -> Result<()> {
    let mut worker = Worker::start(program, request)?;
    let outcome = worker.ask(request, &Patience::ENDLESS);
    outcome.map(drop).map_err(|failure| worker.explain(failure, what))
}

fn take_idle(request: &Request) -> Option<Worker> {
    let mut idle = IDLE.lock();
    let index = idle.iter().rposition(|(worker, _)| worker.suits(request))?;
    Some(idle.remove(index).0)
}

fn end_spare() -> Option<Instant> {
    let mut idle = IDLE.lock();
    loop {
        let has_successor =
            |n: usize| idle[n + 1..].iter().any(|(later, _)| later.plugin == idle[n].0.plugin);
        let oldest = (0..idle.len()).find(|&n| !idle[n].0.serves_a_client || has_successor(n))?;
        let due = idle[oldest].1 + KEEP_SPARE;
        if due > Instant::now() {
            return Some(due);
        }
        idle.remove(oldest);
    }
}
