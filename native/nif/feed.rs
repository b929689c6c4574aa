//! The host's end of the infeed and the outfeed. An attempt that
//! does not succeed is followed by one message, `{tag, :retry}`.

use rustler::{Env, LocalPid, NifResult, Term};

use super::binary;
use super::client::ClientHandle;
use super::handle::Live;
use super::message::{self, Tag};
use super::terms::Typespec;
use crate::error::Error;
use crate::runtime::host_io::{Incoming, Waiter};

rustler::atoms! { retry }

struct Process(LocalPid, Tag);

impl Waiter for Process {
    fn wake(&self) {
        self.1.notify(self.0, retry());
    }

    fn is_alive(&self) -> bool {
        message::is_alive(self.0)
    }
}

#[rustler::nif]
fn infeed_try(
    env: Env,
    client: Live<ClientHandle>,
    device: usize,
    values: Vec<Incoming>,
    tag: Tag,
) -> NifResult<bool> {
    Ok(client.feeds(device)?.try_feed(values, Process(env.pid(), tag))?)
}

/// Takes values and sends them in one step, which the caller's death cannot come between.
#[rustler::nif]
fn outfeed_try<'a>(
    env: Env<'a>,
    client: Live<ClientHandle>,
    device: usize,
    typespecs: Vec<Typespec>,
    (recipient, label): (LocalPid, Term<'a>),
    tag: Tag,
) -> NifResult<usize> {
    if !recipient.is_alive(env) {
        return Err(
            Error::Argument("the process to send the outfeed to is not alive".into()).into()
        );
    }
    // A caller that collects for itself would take what it has so far with it, if it died.
    let all_at_once = recipient == env.pid();
    let send = |value| _ = env.send(&recipient, (label, binary::from_outgoing(env, value)));
    let shapes: Vec<_> = typespecs.into_iter().map(|Typespec(shape)| shape).collect();
    Ok(client.feeds(device)?.try_drain(&shapes, all_at_once, Process(env.pid(), tag), send)?)
}
