//! Handlers through which a program on the host consults its run, and never waits.

use super::scheduling::Run;
use crate::error::Result;
use crate::pjrt::ffi::{Call, Handler};
use crate::pjrt::{Platform, Plugin};

pub fn register(plugin: &Plugin) -> Result<()> {
    plugin.register::<UnlessStopped>(UnlessStopped::NAME, Platform::Cpu)?;
    plugin.register::<IsStopped>(IsStopped::NAME, Platform::Cpu)?;
    plugin.register::<Mark>(Mark::NAME, Platform::Cpu)
}

/// Fails in a run that has been cancelled. Its result is its operand's memory.
struct UnlessStopped;

impl Handler for UnlessStopped {
    const NAME: &str = "exla_unless_stopped";

    fn call(call: &Call) -> Result<()> {
        is_going(call)?.then_some(()).ok_or_else(Run::cancelled)
    }
}

/// Gives a byte that is 1 in a run that has been cancelled. Its operand only places it in time.
struct IsStopped;

impl Handler for IsStopped {
    const NAME: &str = "exla_is_stopped";

    fn call(call: &Call) -> Result<()> {
        let ([_round], [answer]) = call.host_buffers()?;
        answer.bytes.fill((!is_going(call)?).into());
        Ok(())
    }
}

fn is_going(call: &Call) -> Result<bool> {
    Ok(Run::find(call.launch_id()?).is_some_and(|run| !run.is_abandoned()))
}

/// Notes the time at which its operands were ready. It gives a truth, for later work to wait for.
struct Mark;

impl Handler for Mark {
    const NAME: &str = "exla_mark";

    fn call(call: &Call) -> Result<()> {
        let run = Run::find(call.launch_id()?).ok_or_else(Run::cancelled)?;
        run.timeline.lock().pass(call.integer("mark")?);
        let (_waited_for, [passed]) = call.all_host_buffers()?;
        passed.bytes.fill(1);
        Ok(())
    }
}
