//! Gives a kernel XLA's threads and its run's memory.

use exla_compute::memory::Memory;
use exla_compute::{Context, Instructions, ThreadPool};

use super::runs;
use crate::error::{Code, Error, Result};
use crate::pjrt::ffi::{Call, read_ahead};

impl ThreadPool for Call<'_> {
    fn size(&self) -> usize {
        self.cores()
    }

    fn for_each(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        Call::for_each(self, count, task);
    }

    fn note_weights(&self, weights: &[u8]) {
        read_ahead::note(weights);
    }
}

/// A cancelled run ends here, at its next kernel, wherever in the program that is.
pub fn enter(call: &Call, kernel: fn(&Call, Context) -> Result<()>) -> Result<()> {
    call.prefetch();
    let run = runs::find(call);
    if run.as_ref().is_some_and(|run| run.is_cancelled()) {
        return Err(Code::CANCELLED.error("run", "it was cancelled"));
    }
    let memory = run.as_deref().map(|run| run as &dyn Memory);
    Context::enter(call, instructions(call)?, memory, |mut context| {
        context.lowered = call.flag("lowered");
        kernel(call, context)
    })
}

/// The best, or at most those that the attribute `instructions` names.
fn instructions(call: &Call) -> Result<Instructions> {
    let named = call.optional_string("instructions").map(Instructions::at_most);
    named
        .unwrap_or(Some(Instructions::best()))
        .ok_or_else(|| Error::Argument("these instructions are unknown".into()))
}

/// Declares handlers, each with the name that programs call it by and the body of its kernel.
macro_rules! kernels {
    ($($(#[$doc:meta])* $handler:ident = $name:literal |$call:ident, $context:pat_param| $body:block)*) => {$(
        $(#[$doc])*
        pub struct $handler;

        impl $crate::pjrt::ffi::Handler for $handler {
            const NAME: &str = $name;

            fn call(call: &$crate::pjrt::ffi::Call) -> $crate::error::Result<()> {
                $crate::handlers::context::enter(call, |$call, $context| Ok($body?))
            }
        }
    )*};
}
pub(super) use kernels;
