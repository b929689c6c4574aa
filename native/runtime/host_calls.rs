//! The program's side of host I/O. The C API has none, so it is custom calls to these handlers.
//! Each blocks one of the plugin's threads until the host has done its part.

use std::sync::{Arc, Weak};

use crossbeam_channel::{Receiver, Sender, bounded, select_biased};

use super::host_io::{Access, Feeds, Incoming, Outgoing, Reply, Request, Waiter};
use super::scheduling::Run;
use super::spin;
use crate::error::{Code, Result};
use crate::pjrt::ffi::{Call, Handler};
use crate::pjrt::{Platform, Plugin};
use crate::source::feeds;

pub const NAMES: [&str; 3] = [Infeed::NAME, Outfeed::NAME, Callback::NAME];

pub fn register(plugin: &Plugin, platform: Platform) -> Result<()> {
    plugin.register::<Infeed>(Infeed::NAME, platform)?;
    plugin.register::<Outfeed>(Outfeed::NAME, platform)?;
    plugin.register::<Callback>(Callback::NAME, platform)
}

struct Infeed;

impl Handler for Infeed {
    const NAME: &str = feeds::INFEED;

    fn call(call: &Call) -> Result<()> {
        Context::enter(call, |context| {
            let values =
                context.retry(|feeds, waker| feeds.try_consume(waker, || context.check()))?;
            // SAFETY: no operand is borrowed.
            unsafe { Incoming::deliver(&values, &context.access, &mut call.results()?, "infeed") }
        })
    }
}

struct Outfeed;

impl Handler for Outfeed {
    const NAME: &str = feeds::OUTFEED;

    fn call(call: &Call) -> Result<()> {
        Context::enter(call, |context| {
            let mut values = context.copy_operands(call)?;
            context.retry(|feeds, waker| {
                Ok(feeds.try_produce(&mut values, waker, || context.check())?.then_some(()))
            })
        })
    }
}

struct Callback;

impl Handler for Callback {
    const NAME: &str = "exla_host_callback";

    fn call(call: &Call) -> Result<()> {
        Context::enter(call, |context| {
            let (reply, answer) = Reply::channel();
            let mut results = call.results()?;
            context.run.caller()?.call(Request {
                name: call.string("name")?.to_vec(),
                device: context.device,
                operands: context.copy_operands(call)?,
                has_results: !results.is_empty(),
                reply,
            })?;
            let unanswered = || Err("its process exited or was killed before it answered".into());
            let values = context.wait(&answer)?.unwrap_or_else(unanswered);
            let values = values.map_err(|reason| Code::ABORTED.error("callback", reason))?;
            // SAFETY: the operands were copied, and none is borrowed.
            unsafe { Incoming::deliver(&values, &context.access, &mut results, "callback") }
        })
    }
}

/// One call of a handler, with the run and the device that it is for.
struct Context {
    run: Arc<Run>,
    device: usize,
    access: Access,
}

impl Context {
    /// The run keeps an error of `work` as it is. XLA needs to know only that it should stop.
    fn enter(call: &Call, work: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let run = Run::find(call.launch_id()?).ok_or_else(Run::cancelled)?;
        run.note_host_io();
        let device = call.device_ordinal()? % run.pool.device_count();
        let context = Self { device, access: Access::of(call, run.pool.platform)?, run };
        work(&context).map_err(|error| {
            context.run.fail(error);
            Run::cancelled()
        })
    }

    fn copy_operands(&self, call: &Call) -> Result<Vec<Outgoing>> {
        call.operands()?.iter().map(|operand| Outgoing::copy_of(operand, &self.access)).collect()
    }

    fn check(&self) -> Result<()> {
        self.run.caller().map(drop)
    }

    fn retry<T>(&self, mut attempt: impl FnMut(&Feeds, Waker) -> Result<Option<T>>) -> Result<T> {
        let feeds = &self.run.feeds[self.device];
        let (ring, rung) = bounded(1);
        loop {
            match attempt(feeds, Waker(ring.clone(), Arc::downgrade(&self.run)))? {
                Some(value) => return Ok(value),
                None => self.wait(&rung)?,
            };
        }
    }

    /// Gives `None` if the sender has gone, and an error if the run is over.
    fn wait<T>(&self, channel: &Receiver<T>) -> Result<Option<T>> {
        spin::briefly(channel);
        select_biased! {
            recv(self.run.over) -> _ => Err(Run::cancelled()),
            recv(channel) -> message => Ok(message.ok()),
        }
    }
}

struct Waker(Sender<()>, Weak<Run>);

impl Waiter for Waker {
    fn wake(&self) {
        let _ = self.0.try_send(());
    }

    fn is_alive(&self) -> bool {
        self.1.upgrade().is_some_and(|run| !run.is_over())
    }
}
