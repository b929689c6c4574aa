//! Starting runs, collecting their results, and answering their callbacks.

use std::panic::RefUnwindSafe;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use rustler::types::atom::ok;
use rustler::{
    Atom, Binary, Decoder, Encoder, Env, ListIterator, LocalPid, Monitor, NifResult, NifTuple,
    OwnedEnv, Resource, ResourceArc, Term,
};

use super::binary::{self, PinnedBinary};
use super::executable::ExecutableHandle;
use super::handle::{Handle, Live};
use super::message::{self, Tag};
use super::terms::Typespec;
use crate::error::{Code, Result};
use crate::pjrt::Few;
use crate::runtime::host_io::{Answer, Incoming, Outgoing, Reply, Request};
use crate::runtime::{Argument, Buffer, Caller, Outputs, Run, Thread};

rustler::atoms! { admitted, done, callback, finite }

type Arguments<'a, Data> = Vec<Vec<Argument<'a, Data>>>;

/// A buffer's reference, or `{typespec, binary}`.
impl<'a, Data: Decoder<'a>> Decoder<'a> for Argument<'a, Data> {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        if term.is_tuple() {
            return term.decode().map(|(Typespec(shape), data)| Self::Host(shape, data));
        }
        term.decode().map(|Live::<Buffer>(buffer)| Self::Device(buffer))
    }
}

struct RunHandle(Arc<Run>);

impl Handle for RunHandle {
    const NOUN: &str = "run";
    type Target = Arc<Run>;

    fn target(&self) -> &Arc<Run> {
        &self.0
    }
}

#[rustler::resource_impl]
impl Resource for RunHandle {}
impl RefUnwindSafe for RunHandle {}

/// Cancels a run when its owner exits. The run keeps it alive, and with it the monitor.
struct Watch(OnceLock<Weak<Run>>);

#[rustler::resource_impl]
impl Resource for Watch {
    fn down(&self, _env: Env, _owner: LocalPid, _monitor: Monitor) {
        if let Some(run) = self.0.get().and_then(Weak::upgrade) {
            run.cancel(Run::cancelled());
        }
    }
}

struct ReplyHandle(Mutex<Option<Reply>>);

#[rustler::resource_impl]
impl Resource for ReplyHandle {}
impl RefUnwindSafe for ReplyHandle {}

impl ReplyHandle {
    fn answer(&self, answer: Answer) -> Atom {
        if let Some(reply) = self.0.lock().take() {
            reply.send(answer);
        }
        ok()
    }
}

#[derive(NifTuple)]
struct Start {
    device: usize,
    tag: Tag,
    depth: usize,
    /// The process that answers callbacks, and the one that ends it.
    callbacks: Option<(LocalPid, LocalPid)>,
}

struct Processes {
    owner: LocalPid,
    start: Start,
    _watch: ResourceArc<Watch>,
}

impl Caller for Processes {
    fn is_alive(&self) -> bool {
        message::is_alive(self.owner)
    }

    fn admitted(&self) {
        self.start.tag.notify(self.owner, admitted());
    }

    fn done(&self) {
        self.start.tag.notify(self.owner, done());
        if let Some((_server, guard)) = self.start.callbacks {
            self.start.tag.notify(guard, done());
        }
    }

    fn call(&self, Request { name, device, operands, has_results, reply }: Request) -> Result<()> {
        let Some((server, _guard)) = self.start.callbacks else {
            let message =
                format!("the run was given no callback named \"{}\"", name.escape_ascii());
            return Err(Code::INVALID_ARGUMENT.error("callback", message));
        };
        // If the server has gone, the reply is dropped with the message.
        let _ = OwnedEnv::new().send_and_clear(&server, |env| {
            let encode = |value: Outgoing| {
                (Typespec(value.shape.clone()).encode(env), binary::from_outgoing(env, value))
            };
            let operands: Vec<_> = operands.into_iter().map(encode).collect();
            let reply = ResourceArc::new(ReplyHandle(Mutex::new(Some(reply))));
            let name = binary::copy_of(env, &name);
            (&self.start.tag, callback(), reply, name, device, operands, has_results).encode(env)
        });
        Ok(())
    }
}

/// Runs a tiny program on the caller's scheduler. Returns `:finite` for a program that `run_dirty`
/// takes, and `nil` for any other, or if the run would have to wait.
#[rustler::nif]
fn run_inline<'a>(
    executable: Live<ExecutableHandle>,
    device: usize,
    arguments: Term<'a>,
) -> NifResult<Option<Term<'a>>> {
    let env = arguments.get_env();
    match executable.thread {
        Thread::Any => {}
        Thread::Borrowed => return Ok(Some(finite().encode(env))),
        Thread::Lane => return Ok(None),
    }
    rustler::schedule::consume_timeslice(env, 1);
    let Some((list, empty)) = arguments.list_get_cell().ok().filter(|cell| cell.1.is_empty_list())
    else {
        return Ok(None);
    };
    let mut arguments = Few::<Argument<Binary>>::new();
    let mut results = empty;
    for argument in list.decode::<ListIterator>()? {
        arguments.push(argument.decode()?);
    }
    let deliver = |buffer| results = results.list_prepend(ResourceArc::new(buffer));
    let has_run = executable.run_inline(device, arguments.drain(..), deliver)?;
    Ok(has_run.then(|| empty.list_prepend(results)))
}

/// A caller that lends the run its own thread. To monitor it would take longer than many such runs.
struct Present(LocalPid);

impl Caller for Present {
    fn is_alive(&self) -> bool {
        message::is_alive(self.0)
    }

    fn is_watched(&self) -> bool {
        false
    }
}

/// Returns `nil` if the run would have to queue, or if `most` dirty schedulers have a run already.
#[rustler::nif(schedule = "DirtyCpu")]
fn run_dirty<'a>(
    executable: Live<ExecutableHandle>,
    device: usize,
    arguments: Term<'a>,
    most: usize,
) -> NifResult<Option<Term<'a>>> {
    let env = arguments.get_env();
    let arguments: Arguments<Binary> = arguments.decode()?;
    let outputs = executable.run_here(device, arguments, most, Arc::new(Present(env.pid())))?;
    Ok(outputs.map(|outputs| resources(env, outputs)))
}

/// The handle, and whether the run has been admitted.
type Started = NifResult<(ResourceArc<RunHandle>, bool)>;

#[rustler::nif]
fn run_start(executable: Live<ExecutableHandle>, arguments: Term, start: Start) -> Started {
    begin(executable, arguments, start)
}

#[rustler::nif(schedule = "DirtyIo")]
fn run_start_wide(executable: Live<ExecutableHandle>, arguments: Term, start: Start) -> Started {
    begin(executable, arguments, start)
}

fn begin(executable: Live<ExecutableHandle>, arguments: Term, start: Start) -> Started {
    let env = arguments.get_env();
    let device = start.device;
    let depth = start.depth;
    let owner = env.pid();
    let watch = ResourceArc::new(Watch(OnceLock::new()));
    let caller = Arc::new(Processes { owner, start, _watch: watch.clone() });
    let arguments: Arguments<PinnedBinary> = arguments.decode()?;
    let (run, admitted) = executable.start(device, arguments, depth, caller)?;
    watch.0.get_or_init(|| Arc::downgrade(&run));
    if env.monitor(&watch, &owner).is_none() {
        run.cancel(Run::cancelled());
    }
    Ok((ResourceArc::new(RunHandle(run)), admitted))
}

/// The caller of a run that returns early. Its results may outlive that process, so the run does too.
struct Departing(LocalPid, Tag);

impl Caller for Departing {
    fn is_alive(&self) -> bool {
        true
    }

    fn admitted(&self) {
        self.1.notify(self.0, admitted());
    }
}

/// The results and whether the run has been admitted, or `nil` if it has to be waited for.
type Promised<'a> = NifResult<Option<(Term<'a>, bool)>>;

#[rustler::nif]
fn run_promise<'a>(
    executable: Live<ExecutableHandle>,
    arguments: Term<'a>,
    start: (usize, Tag, String),
) -> Promised<'a> {
    promise(executable, arguments, start)
}

#[rustler::nif(schedule = "DirtyIo")]
fn run_promise_wide<'a>(
    executable: Live<ExecutableHandle>,
    arguments: Term<'a>,
    start: (usize, Tag, String),
) -> Promised<'a> {
    promise(executable, arguments, start)
}

fn promise<'a>(
    executable: Live<ExecutableHandle>,
    arguments: Term<'a>,
    (device, tag, name): (usize, Tag, String),
) -> Promised<'a> {
    let env = arguments.get_env();
    let arguments: Arguments<PinnedBinary> = arguments.decode()?;
    let promised =
        executable.promise(device, arguments, name, Arc::new(Departing(env.pid(), tag)))?;
    Ok(promised.map(|(outputs, admitted)| (resources(env, outputs), admitted)))
}

#[rustler::nif(name = "run_finished?")]
fn run_finished(run: Live<RunHandle>) -> bool {
    run.is_finished()
}

#[rustler::nif]
fn run_collect<'a>(env: Env<'a>, run: Live<RunHandle>) -> NifResult<Term<'a>> {
    Ok(resources(env, run.collect()?))
}

#[rustler::nif(schedule = "DirtyIo")]
fn run_collect_wide<'a>(env: Env<'a>, run: Live<RunHandle>) -> NifResult<Term<'a>> {
    Ok(resources(env, run.collect()?))
}

fn resources(env: Env, outputs: Outputs) -> Term {
    let empty = Term::list_new_empty(env);
    outputs.into_iter().rfold(empty, |lists, buffers| {
        lists.list_prepend(
            buffers.into_iter().map(ResourceArc::new).rfold(empty, Term::list_prepend),
        )
    })
}

#[rustler::nif]
fn run_cancel(run: Live<RunHandle>) -> Atom {
    run.cancel(Run::cancelled());
    ok()
}

#[rustler::nif]
fn run_queued_microseconds(run: Live<RunHandle>) -> u64 {
    run.queued_for().as_micros() as u64
}

/// Each mark with its count and nanoseconds, and the first events.
type Marks = (Vec<(i64, (u64, u64))>, Vec<(i64, u64)>);

#[rustler::nif(schedule = "DirtyCpu")]
fn run_timeline(run: Live<RunHandle>) -> Marks {
    let timeline = std::mem::take(&mut *run.timeline.lock());
    (timeline.totals.into_iter().collect(), timeline.events)
}

#[rustler::nif]
fn callback_reply(reply: &ReplyHandle, results: Vec<Incoming>) -> Atom {
    reply.answer(Ok(results))
}

#[rustler::nif]
fn callback_fail(reply: &ReplyHandle, reason: Binary) -> Atom {
    reply.answer(Err(String::from_utf8_lossy(&reason).into()))
}
