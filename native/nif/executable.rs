//! Compiling and inspecting.

use std::panic::RefUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use rustler::{Atom, Binary, Decoder, Encoder, Env, NifResult, Resource, ResourceArc, Term};

use super::background::Call;
use super::binary;
use super::client::ClientHandle;
use super::handle::{Handle, Live};
use super::message::Tag;
use super::terms::Typespec;
use crate::pjrt::{MemoryAnalysis, Value};
use crate::runtime::cleanup::Deferred;
use crate::runtime::{Executable, Patience, Program};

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

impl<'a> Decoder<'a> for Program {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        let (source, replicas, partitions, xla_options, device): (Binary, _, _, _, _) =
            term.decode()?;
        Ok(Self { source: source.to_vec(), replicas, partitions, xla_options, device })
    }
}

/// The handle, and the shapes of the results.
fn compiled(env: Env, executable: Executable) -> NifResult<Term> {
    let results: Vec<Typespec> = executable
        .loaded()?
        .pjrt
        .signature
        .results
        .iter()
        .cloned()
        .map(|shape| Typespec(Arc::unwrap_or_clone(shape)))
        .collect();
    Ok((ResourceArc::new(ExecutableHandle(Deferred::new(executable))), results).encode(env))
}

#[rustler::nif]
fn executable_compile(tag: Tag, arguments: Term) -> NifResult<Atom> {
    let call = Call::new(tag, arguments, |arguments, check| {
        let (client, program, timeout): (Live<ClientHandle>, _, Option<_>) = arguments.decode()?;
        let patience = Patience { timeout: timeout.map(Duration::from_millis), check };
        compiled(arguments.get_env(), Executable::compile(&client, program, &patience)?)
    });
    call.start_compiling()
}

#[rustler::nif(name = "executable_untuned?")]
fn executable_untuned(executable: Live<ExecutableHandle>) -> bool {
    executable.untuned
}

#[rustler::nif]
fn executable_footprint(executable: Live<ExecutableHandle>) -> usize {
    executable.footprint()
}

#[rustler::nif]
fn executable_load(tag: Tag, arguments: Term) -> NifResult<Atom> {
    let call = Call::new(tag, arguments, |arguments, _check| {
        let (client, program, serialized): (Live<ClientHandle>, _, Binary) = arguments.decode()?;
        // SAFETY: `EXLA.Executable.Dump` has checked the checksum, the plugin and the processor.
        compiled(arguments.get_env(), unsafe { Executable::load(&client, program, &serialized) }?)
    });
    call.start()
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
