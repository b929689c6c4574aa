//! Compiling, inspecting and running.

use std::panic::RefUnwindSafe;
use std::sync::Arc;

use rustler::{Binary, Decoder, Env, NifResult, Resource, ResourceArc, Term};

use super::client::ClientHandle;
use super::{binary, terms};
use crate::pjrt::{Shape, Value};
use crate::runtime::cleanup::Deferred;
use crate::runtime::{Argument, Buffer, Executable, Outputs, Program};

pub struct ExecutableHandle(Deferred<Executable>);

#[rustler::resource_impl]
impl Resource for ExecutableHandle {}
impl RefUnwindSafe for ExecutableHandle {}

/// The handle, and the shapes of the results.
type Compiled = NifResult<(ResourceArc<ExecutableHandle>, Vec<Shape>)>;

type Arguments<'a> = Vec<Vec<Argument<'a, Binary<'a>>>>;
type Results = Vec<Vec<ResourceArc<Buffer>>>;

impl<'a> Decoder<'a> for Program {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        let (source, replicas, partitions, xla_options): (Binary, _, _, _) = term.decode()?;
        Ok(Self { source: source.to_vec(), replicas, partitions, xla_options })
    }
}

/// A buffer's reference, or `{typespec, binary}`.
impl<'a> Decoder<'a> for Argument<'a, Binary<'a>> {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        if term.is_tuple() {
            return term.decode().map(|(shape, data)| Self::Host(shape, data));
        }
        term.decode().map(Self::Device).map_err(|_| terms::expected("a live buffer", term))
    }
}

fn compiled(executable: Executable) -> Compiled {
    let results =
        executable.pjrt.signature.results.iter().cloned().map(Arc::unwrap_or_clone).collect();
    Ok((ResourceArc::new(ExecutableHandle(Deferred::new(executable))), results))
}

// These two only wait for the compiler's thread, so they leave the dirty CPU schedulers free.
#[rustler::nif(schedule = "DirtyIo")]
fn executable_compile(client: &ClientHandle, program: Program) -> Compiled {
    compiled(Executable::compile(&client.0, program)?)
}

#[rustler::nif(schedule = "DirtyIo")]
fn executable_load(client: &ClientHandle, program: Program, serialized: Binary) -> Compiled {
    // SAFETY: `EXLA.Executable.Dump` has checked the checksum, the plugin and the processor.
    compiled(unsafe { Executable::load(&client.0, program, &serialized) }?)
}

/// Runs a brief program on the caller's scheduler, since the hop to a dirty one costs more
/// than the run. Returns `nil` for any other program, or if the device is busy.
#[rustler::nif]
fn executable_try_run(
    executable: &ExecutableHandle,
    device: usize,
    arguments: Term,
) -> NifResult<Option<Results>> {
    if !executable.0.brief {
        return Ok(None);
    }
    rustler::schedule::consume_timeslice(arguments.get_env(), 1);
    Ok(executable.0.try_run(device, &arguments.decode::<Arguments>()?)?.map(resources))
}

#[rustler::nif(schedule = "DirtyCpu")]
fn executable_run_cpu<'a>(
    executable: &ExecutableHandle,
    device: usize,
    arguments: Arguments<'a>,
) -> NifResult<Results> {
    Ok(resources(executable.0.run(device, &arguments)?))
}

#[rustler::nif(schedule = "DirtyIo")]
fn executable_run_io<'a>(
    executable: &ExecutableHandle,
    device: usize,
    arguments: Arguments<'a>,
) -> NifResult<Results> {
    Ok(resources(executable.0.run(device, &arguments)?))
}

fn resources(outputs: Outputs) -> Results {
    outputs.into_iter().map(|list| list.into_iter().map(ResourceArc::new).collect()).collect()
}

#[rustler::nif(schedule = "DirtyCpu")]
fn executable_source<'a>(env: Env<'a>, executable: &ExecutableHandle) -> Binary<'a> {
    binary::copy_of(env, &executable.0.program.source)
}

#[rustler::nif(schedule = "DirtyCpu")]
fn executable_serialize<'a>(env: Env<'a>, executable: &ExecutableHandle) -> NifResult<Binary<'a>> {
    Ok(binary::copy_of(env, &executable.0.serialize()?))
}

#[rustler::nif(schedule = "DirtyCpu")]
fn executable_cost_analysis(executable: &ExecutableHandle) -> NifResult<Vec<(String, Value)>> {
    Ok(executable.0.pjrt.metadata.cost_analysis()?)
}

#[rustler::nif(schedule = "DirtyCpu")]
fn executable_memory_analysis(
    executable: &ExecutableHandle,
) -> NifResult<Vec<(&'static str, i64)>> {
    Ok(executable.0.pjrt.metadata.memory_analysis()?.into())
}
