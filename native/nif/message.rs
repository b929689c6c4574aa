//! Messages from native code to a waiting process.

use rustler::thread::is_scheduler_thread;
use rustler::{Atom, Decoder, Encoder, Env, LocalPid, NifResult, OwnedEnv, Term};

use crate::runtime::cleanup;

/// The reference that a process matches its messages by, kept outside that process.
#[derive(Clone)]
pub struct Tag(Vec<u8>);

impl<'a> Decoder<'a> for Tag {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        Ok(Self(term.to_binary().to_vec()))
    }
}

impl Encoder for Tag {
    fn encode<'a>(&self, env: Env<'a>) -> Term<'a> {
        env.binary_to_term(&self.0).expect("encoded by this VM").0
    }
}

impl Tag {
    /// Sends `{tag, event}`. On one of the VM's threads that would take the environment of the
    /// current call, which is not at hand here, so there it is left to the cleanup thread.
    pub fn notify(&self, pid: LocalPid, event: Atom) {
        if is_scheduler_thread() {
            let tag = self.clone();
            return cleanup::defer(move || tag.notify(pid, event));
        }
        // A process that has gone needs no news.
        let _ = OwnedEnv::new().send_and_clear(&pid, |env| (self, event).encode(env));
    }
}

pub fn is_alive(pid: LocalPid) -> bool {
    OwnedEnv::new().run(|env| pid.is_alive(env))
}
