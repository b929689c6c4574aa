//! XLA's compilers and drivers recurse, and overflow the small stacks of the VM's dirty schedulers.

use std::thread;

use crate::error::{Error, Result};
use crate::{exit, os};

const SIZE: usize = 256 << 20;

pub fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("exla_compile".into()).stack_size(SIZE);
        let anywhere = || {
            os::use_all_cores();
            exit::guarded(work)
        };
        let worker = builder.spawn_scoped(scope, anywhere).map_err(|source| Error::Io {
            action: "cannot start a thread for XLA".into(),
            source,
        })?;
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
