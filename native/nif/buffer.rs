//! Buffers and transfers.

use std::panic::RefUnwindSafe;

use rustler::{Atom, Binary, Env, NifResult, Resource, ResourceArc};

use super::client::ClientHandle;
use super::{binary, terms};
use crate::pjrt::Shape;
use crate::runtime::{Buffer, Gone};

rustler::atoms! { live, deallocated, donated }

#[rustler::resource_impl]
impl Resource for Buffer {}
impl RefUnwindSafe for Buffer {}

type Created = NifResult<ResourceArc<Buffer>>;

#[rustler::nif]
fn buffer_place_small(client: &ClientHandle, device: usize, shape: Shape, data: Binary) -> Created {
    Ok(Buffer::place(&client.0, device, shape, &data)?.into())
}

#[rustler::nif(schedule = "DirtyIo")]
fn buffer_place(client: &ClientHandle, device: usize, shape: Shape, data: Binary) -> Created {
    Ok(Buffer::place(&client.0, device, shape, &data)?.into())
}

#[rustler::nif(schedule = "DirtyIo")]
fn buffer_from_file(
    client: &ClientHandle,
    device: usize,
    shape: Shape,
    path: Binary,
    offset: u64,
) -> Created {
    Ok(Buffer::from_file(&client.0, device, shape, terms::path(&path), offset)?.into())
}

#[rustler::nif(schedule = "DirtyIo")]
fn buffer_copy(buffer: &Buffer, client: &ClientHandle, device: usize) -> Created {
    Ok(buffer.copy_to(&client.0, device)?.into())
}

#[rustler::nif]
fn buffer_read_in_place<'a>(
    env: Env<'a>,
    buffer: &Buffer,
    limit: usize,
) -> NifResult<Option<Binary<'a>>> {
    Ok(buffer.read_in_place(limit)?.map(|contents| binary::from_contents(env, contents)))
}

#[rustler::nif(schedule = "DirtyIo")]
fn buffer_read<'a>(env: Env<'a>, buffer: &Buffer, limit: usize) -> NifResult<Binary<'a>> {
    Ok(binary::from_contents(env, buffer.read(limit)?))
}

#[rustler::nif]
fn buffer_deallocate(buffer: &Buffer) -> bool {
    buffer.deallocate()
}

#[rustler::nif]
fn buffer_state(buffer: &Buffer) -> Atom {
    match buffer.gone() {
        None => live(),
        Some(Gone::Deallocated | Gone::Stopped) => deallocated(),
        Some(Gone::Donated) => donated(),
    }
}

#[rustler::nif(name = "buffer_zero_copy?")]
fn buffer_zero_copy(buffer: &Buffer) -> NifResult<bool> {
    Ok(buffer.is_zero_copy()?)
}
