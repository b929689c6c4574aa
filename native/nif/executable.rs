//! Compiling and inspecting.

use std::panic::RefUnwindSafe;
use std::sync::Arc;

use rustler::{Binary, Decoder, Env, NifResult, Resource, ResourceArc, Term};

use super::binary;
use super::client::ClientHandle;
use crate::pjrt::{Shape, Value};
use crate::runtime::cleanup::Deferred;
use crate::runtime::{Executable, Program};

pub struct ExecutableHandle(pub Deferred<Executable>);

#[rustler::resource_impl]
impl Resource for ExecutableHandle {}
impl RefUnwindSafe for ExecutableHandle {}

/// The handle, and the shapes of the results.
type Compiled = NifResult<(ResourceArc<ExecutableHandle>, Vec<Shape>)>;

impl<'a> Decoder<'a> for Program {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        let (source, replicas, partitions, xla_options): (Binary, _, _, _) = term.decode()?;
        Ok(Self { source: source.to_vec(), replicas, partitions, xla_options })
    }
}

fn compiled(executable: Executable) -> Compiled {
    let results = executable
        .loaded()?
        .pjrt
        .signature
        .results
        .iter()
        .cloned()
        .map(Arc::unwrap_or_clone)
        .collect();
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
    Ok(executable.0.loaded()?.pjrt.metadata.cost_analysis()?)
}

#[rustler::nif(schedule = "DirtyCpu")]
fn executable_memory_analysis(
    executable: &ExecutableHandle,
) -> NifResult<Vec<(&'static str, i64)>> {
    Ok(executable.0.loaded()?.pjrt.metadata.memory_analysis()?.into())
}
