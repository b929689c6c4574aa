//! Buffers and transfers.

use std::panic::RefUnwindSafe;

use rustler::{Atom, Binary, Env, NifResult, Resource, ResourceArc, Term};

use super::background::Call;
use super::client::ClientHandle;
use super::handle::{Handle, Live};
use super::message::Tag;
use super::terms::Typespec;
use super::{binary, terms};
use crate::runtime::{Buffer, Gone, Stage, settle};

rustler::atoms! { live, deallocated, donated, settled }

#[rustler::resource_impl]
impl Resource for Buffer {}
impl RefUnwindSafe for Buffer {}

impl Handle for Buffer {
    const NOUN: &str = "buffer";
    const ADVICE: &str = ". To store a tensor, use Nx.serialize/2 and not :erlang.term_to_binary/1";
    type Target = Self;

    fn target(&self) -> &Self {
        self
    }
}

pub type Created = NifResult<ResourceArc<Buffer>>;

#[rustler::nif]
fn buffer_place_small(
    client: Live<ClientHandle>,
    device: usize,
    typespec: Typespec,
    data: Binary,
) -> Created {
    Ok(Buffer::place(&client.pool, device, typespec.0, &data)?.into())
}

#[rustler::nif(schedule = "DirtyIo")]
fn buffer_place(
    client: Live<ClientHandle>,
    device: usize,
    typespec: Typespec,
    data: Binary,
) -> Created {
    Ok(Buffer::place(&client.pool, device, typespec.0, &data)?.into())
}

#[rustler::nif(schedule = "DirtyIo")]
fn buffer_constant(
    client: Live<ClientHandle>,
    device: usize,
    typespec: Typespec,
    data: Binary,
) -> Created {
    Ok(Buffer::constant(&client.pool, device, typespec.0, &data)?.into())
}

#[rustler::nif(schedule = "DirtyIo")]
fn buffer_from_file(
    client: Live<ClientHandle>,
    device: usize,
    typespec: Typespec,
    path: Binary,
    offset: u64,
) -> Created {
    Ok(Buffer::from_file(&client.pool, device, typespec.0, terms::path(&path), offset)?.into())
}

#[rustler::nif(schedule = "DirtyIo")]
fn buffer_copy(
    buffer: Live<Buffer>,
    client: Live<ClientHandle>,
    device: usize,
    space: Option<&str>,
) -> Created {
    Ok(buffer.copy_to(&client.pool, device, space)?.into())
}

#[rustler::nif]
fn buffer_memory_space(buffer: Live<Buffer>) -> NifResult<String> {
    Ok(buffer.memory_kind()?)
}

#[rustler::nif(name = "buffer_pending?")]
fn buffer_pending(buffer: Live<Buffer>) -> bool {
    buffer.pending().is_some()
}

/// Sends `{tag, :settled}` once the buffer is no longer pending.
#[rustler::nif]
fn buffer_watch(env: Env, buffer: Live<Buffer>, tag: Tag, in_callback: bool) -> NifResult<Atom> {
    let caller = env.pid();
    let notify = move || tag.notify(caller, settled());
    match buffer.pending() {
        Some(promise) => {
            buffer.check_can_wait(in_callback)?;
            promise.when(Stage::Settled, notify);
        }
        None => notify(),
    }
    Ok(rustler::types::atom::ok())
}

#[rustler::nif]
fn buffer_check(buffer: Live<Buffer>) -> NifResult<Atom> {
    Ok(buffer.check("await").map(|()| rustler::types::atom::ok())?)
}

#[rustler::nif]
fn buffer_read_in_place<'a>(
    env: Env<'a>,
    buffer: Live<Buffer>,
    limit: usize,
) -> NifResult<Option<Binary<'a>>> {
    Ok(buffer.read_in_place(limit)?.map(|contents| binary::from_contents(env, contents)))
}

#[rustler::nif(schedule = "DirtyIo")]
fn buffer_read<'a>(env: Env<'a>, buffer: Live<Buffer>, limit: usize) -> NifResult<Binary<'a>> {
    Ok(binary::from_contents(env, buffer.read(limit)?))
}

#[rustler::nif]
fn buffer_deallocate(buffer: Live<Buffer>) -> bool {
    buffer.deallocate()
}

#[rustler::nif]
fn buffer_state(buffer: Live<Buffer>) -> Atom {
    match buffer.gone() {
        None => live(),
        Some(Gone::Deallocated | Gone::Stopped) => deallocated(),
        Some(Gone::Donated) => donated(),
    }
}

#[rustler::nif(name = "buffer_zero_copy?")]
fn buffer_zero_copy(buffer: Live<Buffer>) -> NifResult<bool> {
    Ok(buffer.is_zero_copy()?)
}

#[rustler::nif]
fn cleanup_await(tag: Tag, arguments: Term) -> NifResult<Atom> {
    let call = Call::new(tag, arguments, |arguments, _check| {
        settle();
        Ok(rustler::types::atom::ok().to_term(arguments.get_env()))
    });
    call.start()
}
