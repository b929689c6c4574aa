//! Calls that wait for another process or thread, or may take seconds.
//!
//! The VM has ten dirty IO schedulers, and all its file I/O needs one. So such a call has a thread
//! of its own, and its caller waits in `receive` for `{tag, {:ok, result} | {:error, reason}}`.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};

use parking_lot::Mutex;
use rustler::env::SavedTerm;
use rustler::types::atom::{badarg, error, ok};
use rustler::{Atom, Encoder, LocalPid, NifResult, OwnedEnv, Term};

use super::message::{self, Tag};
use crate::error::{Code, Result};
use crate::pjrt::default_threads;
use crate::runtime::{Run, threads};

/// Given the call's arguments as a tuple, and a check that fails once its caller has gone.
pub type Work = for<'a> fn(Term<'a>, &(dyn Fn() -> Result<()> + Sync)) -> NifResult<Term<'a>>;

pub struct Call {
    caller: LocalPid,
    tag: Tag,
    env: OwnedEnv,
    arguments: SavedTerm,
    work: Work,
}

/// The compilations that wait for a thread, and how many threads there are.
static COMPILING: Mutex<(VecDeque<Call>, usize)> = Mutex::new((VecDeque::new(), 0));

impl Call {
    pub fn new(tag: Tag, arguments: Term, work: Work) -> Self {
        let caller = arguments.get_env().pid();
        let env = OwnedEnv::new();
        Self { caller, tag, arguments: env.save(arguments), env, work }
    }

    pub fn start(self) -> NifResult<Atom> {
        threads::spawn("exla_call", || self.answer())?;
        Ok(ok())
    }

    /// Each compilation takes a process, so only so many go on at once, and the others queue.
    pub fn start_compiling(self) -> NifResult<Atom> {
        let (queue, running) = &mut *COMPILING.lock();
        if *running < default_threads().max(10) {
            threads::spawn("exla_call", || {
                std::iter::from_fn(next_to_compile).for_each(Self::answer)
            })?;
            *running += 1;
        }
        queue.push_back(self);
        Ok(ok())
    }

    fn answer(self) {
        let Self { caller, tag, mut env, arguments, work } = self;
        let wanted = || message::is_alive(caller).then_some(()).ok_or_else(Run::cancelled);
        // A process that has gone needs no answer.
        let _ = env.send_and_clear(&caller, |env| {
            let attempt =
                || wanted().map_err(Into::into).and_then(|()| work(arguments.load(env), &wanted));
            let panicked = |_| Err(Code::INTERNAL.error("call", "the runtime panicked").into());
            let outcome = match catch_unwind(AssertUnwindSafe(attempt)).unwrap_or_else(panicked) {
                Ok(result) => (ok(), result),
                Err(rustler::Error::RaiseTerm(reason)) => (error(), reason.encode(env)),
                Err(_) => (error(), badarg().encode(env)),
            };
            (tag, outcome).encode(env)
        });
    }
}

fn next_to_compile() -> Option<Call> {
    let (queue, running) = &mut *COMPILING.lock();
    *running -= usize::from(queue.is_empty());
    queue.pop_front()
}
