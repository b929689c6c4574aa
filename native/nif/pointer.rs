//! Pointers, as `{:local, address}` or `{:ipc, handle}`.

use rustler::{Atom, Binary, Decoder, Encoder, Env, NifResult, Term};

use super::binary;
use super::buffer::Created;
use super::client::ClientHandle;
use super::handle::Live;
use super::terms::Typespec;
use crate::runtime::{Buffer, Pointer};

rustler::atoms! { local, ipc }

impl<'a> Decoder<'a> for Pointer {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        match term.decode::<(Atom, Term)>()? {
            (kind, address) if kind == local() => address.decode().map(Self::Local),
            (_ipc, handle) => handle.decode().map(|handle: Binary| Self::Ipc(handle.to_vec())),
        }
    }
}

impl Encoder for Pointer {
    fn encode<'a>(&self, env: Env<'a>) -> Term<'a> {
        match self {
            Self::Local(address) => (local(), address).encode(env),
            Self::Ipc(handle) => (ipc(), binary::copy_of(env, handle)).encode(env),
        }
    }
}

#[rustler::nif(schedule = "DirtyIo")]
fn pointer_export(buffer: Live<Buffer>, mode: Atom, permissions: u32) -> NifResult<Pointer> {
    Ok(if mode == local() { buffer.local_pointer() } else { buffer.ipc_pointer(permissions) }?)
}

#[rustler::nif(schedule = "DirtyIo")]
fn pointer_import(
    client: Live<ClientHandle>,
    device: usize,
    typespec: Typespec,
    pointer: Pointer,
) -> Created {
    // SAFETY: `EXLA.Pointer.to_buffer/4` asks its caller to keep foreign memory alive.
    Ok(unsafe { Buffer::from_pointer(&client.pool, device, typespec.0, &pointer) }?.into())
}
