//! A tiny program on the caller's thread, where the hop to another would cost more than the run.
//!
//! Such a program has one device, and no kernel, loop or effect. Each nanosecond counts, so this
//! leaves out all that a [`Launch`](super::Launch) has for those, and allocates only the results.

use std::sync::Arc;

use super::Loaded;
use super::arguments::Argument;
use super::donation::{Operand, donate, give_back, need};
use super::run::INLINE;
use crate::error::Result;
use crate::exit;
use crate::pjrt::{Few, Target};
use crate::runtime::memory::{Buffer, HostData, Pool, Storage, deferred_free};

/// Gives each result to `deliver`, the last first. Returns false, having done nothing, rather than
/// wait for a lane or an argument, or if their number is wrong.
pub fn run<'a, Data: HostData>(
    pool: &Arc<Pool>,
    loaded: &Loaded,
    device: usize,
    arguments: impl ExactSizeIterator<Item = Argument<'a, Data>>,
    mut deliver: impl FnMut(Buffer),
) -> Result<bool> {
    pool.check_device(device)?;
    let signature = &loaded.pjrt.signature;
    let scheduler = &loaded.scheduler;
    let idle = (0..scheduler.engine.lanes)
        .find_map(|lane| Some((lane, scheduler.lock(device, lane).try_read()?)));
    let Some((lane, _guard)) = idle.filter(|_| arguments.len() == signature.parameters.len())
    else {
        return Ok(false);
    };
    let lane = scheduler.engine.lane(device, lane);

    let mut held = Few::new();
    for (index, argument) in arguments.enumerate() {
        held.push(argument.hold(pool, device, index, &signature.parameters[index])?);
        if held[index].storage().is_some_and(|storage| storage.unkept_promise().is_some()) {
            return Ok(false);
        }
    }
    let mut reservation =
        pool.reserve(need(signature, &held, signature.result_bytes(), loaded.temporaries))?;
    deferred_free::make_way(lane.client(), signature.results.len());
    let mut operands = Few::new();
    for (held, shape) in held.drain(..).zip(&signature.parameters) {
        operands.push(Operand::new(held, lane, shape)?);
    }

    let keep = donate(pool, signature, &[lane], &mut operands)?;
    let target = Target::Device(lane.pjrt());
    let buffers = operands.iter().map(Operand::buffer);
    let mut outputs = Few::new();
    let outcome = exit::busy(|| {
        // SAFETY: `hold` checked the shapes, `keep` lists all donated memory that others can see,
        // and the operands outlive the wait.
        unsafe { loaded.pjrt.execute(target, buffers, &keep, INLINE, &mut outputs) }?.wait()
    });
    outcome.map_err(|error| {
        if give_back(pool, lane.client(), &operands) { error } else { error.after_effects() }
    })?;

    for (shape, output) in signature.results.iter().zip(outputs.drain(..)).rev() {
        deliver(Buffer::new(
            &mut reservation,
            device,
            shape.clone(),
            Storage::result(lane, output),
        ));
    }
    Ok(true)
}
