//! The completion of an asynchronous operation.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use crossbeam_channel::bounded;

use super::plugin::call;
use super::{Plugin, sys};
use crate::error::{Error, Result};

const CHECK_EVERY: Duration = Duration::from_millis(100);

pub struct Event {
    plugin: &'static Plugin,
    raw: *mut sys::PJRT_Event,
    /// The operation that a failure is reported under.
    operation: &'static str,
}

// SAFETY: an event belongs to no thread.
unsafe impl Send for Event {}

impl Event {
    /// # Safety
    ///
    /// `raw` must be an event of `plugin` that nothing else owns.
    pub(super) unsafe fn own(
        plugin: &'static Plugin,
        operation: &'static str,
        raw: *mut sys::PJRT_Event,
    ) -> Self {
        Self { plugin, raw, operation }
    }

    pub fn wait(self) -> Result<()> {
        // SAFETY: the event is live.
        let mut outcome = unsafe { call!(self.plugin, PJRT_Event_Await { event: self.raw }) };
        if let Err(Error::Xla { operation, .. }) = &mut outcome {
            *operation = self.operation;
        }
        outcome.map(drop)
    }

    /// As `wait`, but gives up when `check` fails, which it calls now and then.
    pub fn wait_while(self, check: impl Fn() -> Result<()>) -> Result<()> {
        let (report, outcome) = bounded(1);
        self.on_ready(move |outcome| drop(report.send(outcome)))?;
        loop {
            match outcome.recv_timeout(CHECK_EVERY) {
                Ok(outcome) => return outcome,
                Err(_) => check()?,
            }
        }
    }

    /// Calls `then` once the event has happened, on whichever thread makes it happen.
    /// If this fails, `then` is leaked: what it owns may still be in use.
    pub fn on_ready<F: FnOnce(Result<()>) + Send + 'static>(self, then: F) -> Result<()> {
        type Waiter<F> = (&'static Plugin, &'static str, F);

        unsafe extern "C" fn ready<F: FnOnce(Result<()>)>(
            error: *mut sys::PJRT_Error,
            waiter: *mut c_void,
        ) {
            // SAFETY: the plugin calls this once, with the box made below and an error we own.
            let _ = catch_unwind(AssertUnwindSafe(|| unsafe {
                let (plugin, operation, then) = *Box::from_raw(waiter.cast::<Waiter<F>>());
                then(plugin.check(operation, error));
            }));
        }

        let waiter: Box<Waiter<F>> = Box::new((self.plugin, self.operation, then));
        // SAFETY: the event is live, and a callback stays registered after it is destroyed.
        unsafe {
            call!(
                self.plugin,
                PJRT_Event_OnReady {
                    event: self.raw,
                    callback: Some(ready::<F>),
                    user_arg: Box::into_raw(waiter).cast(),
                }
            )
        }
        .map(drop)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner.
        let _ = unsafe { call!(self.plugin, PJRT_Event_Destroy { event: self.raw }) };
    }
}
