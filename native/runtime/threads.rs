//! Starting the threads that outlive a call.

use std::thread;

use crate::error::{Error, Result};
use crate::os;

/// The plugin runs some programs on the calling thread. This is what it gives its own.
pub const STACK: usize = 8 << 20;

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let anywhere = || {
        os::use_all_cores();
        work();
    };
    let started = thread::Builder::new().name(name.into()).stack_size(STACK).spawn(anywhere);
    let failed = |source| Error::Io { action: format!("cannot start the thread {name}"), source };
    started.map(drop).map_err(failed)
}
