//! Compiling and inspecting.

use std::panic::RefUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use rustler::{Binary, Decoder, Env, NifResult, Resource, ResourceArc, Term};

use super::client::ClientHandle;
use super::handle::{Handle, Live};
use super::{binary, message};
use crate::pjrt::{MemoryAnalysis, Shape, Value};
use crate::runtime::cleanup::Deferred;
use crate::runtime::{Executable, Patience, Program, Run};

pub struct ExecutableHandle(Deferred<Executable>);

impl Handle for ExecutableHandle {
    const NOUN: &str = "executable";
    type Target = Executable;

    fn target(&self) -> &Executable {
        &self.0
    }
}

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
fn executable_compile(
    env: Env,
    client: Live<ClientHandle>,
    program: Program,
    timeout_ms: Option<u64>,
) -> Compiled {
    compiled(patiently(env, timeout_ms, |patience| {
        Executable::compile(&client, program, patience)
    })?)
}

/// Waits for as long as the caller lives, and the timeout allows.
pub fn patiently<T>(env: Env, timeout_ms: Option<u64>, wait: impl FnOnce(&Patience) -> T) -> T {
    let caller = env.pid();
    let check = &|| message::is_alive(caller).then_some(()).ok_or_else(Run::cancelled);
    wait(&Patience { timeout: timeout_ms.map(Duration::from_millis), check })
}

#[rustler::nif(name = "executable_untuned?")]
fn executable_untuned(executable: Live<ExecutableHandle>) -> bool {
    executable.untuned
}

#[rustler::nif(schedule = "DirtyIo")]
fn executable_load(client: Live<ClientHandle>, program: Program, serialized: Binary) -> Compiled {
    // SAFETY: `EXLA.Executable.Dump` has checked the checksum, the plugin and the processor.
    compiled(unsafe { Executable::load(&client, program, &serialized) }?)
}

#[rustler::nif(schedule = "DirtyCpu")]
fn executable_source<'a>(env: Env<'a>, executable: Live<ExecutableHandle>) -> Binary<'a> {
    binary::copy_of(env, &executable.program.source)
}

#[rustler::nif(schedule = "DirtyCpu")]
fn executable_serialize<'a>(
    env: Env<'a>,
    executable: Live<ExecutableHandle>,
) -> NifResult<Binary<'a>> {
    Ok(binary::copy_of(env, &executable.serialize()?))
}

#[rustler::nif(schedule = "DirtyCpu")]
fn executable_cost_analysis(executable: Live<ExecutableHandle>) -> NifResult<Vec<(String, Value)>> {
    Ok(executable.loaded()?.pjrt.metadata.cost_analysis()?)
}

#[rustler::nif(schedule = "DirtyCpu")]
fn executable_memory_analysis(
    executable: Live<ExecutableHandle>,
) -> NifResult<Vec<(&'static str, i64)>> {
    Ok(named(executable.loaded()?.pjrt.metadata.memory_analysis()?))
}

pub fn named(analysis: MemoryAnalysis) -> Vec<(&'static str, i64)> {
    let MemoryAnalysis { arguments, outputs, aliased, temporaries, code, peak } = analysis;
    let names = ["arguments", "outputs", "aliased", "temporaries", "code", "peak"];
    names.into_iter().zip([arguments, outputs, aliased, temporaries, code, peak]).collect()
}
