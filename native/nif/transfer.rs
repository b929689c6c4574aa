//! Transfers in chunks, and binaries that are mapped for DMA.

use std::panic::RefUnwindSafe;

use parking_lot::Mutex;
use rustler::types::atom::ok;
use rustler::{Atom, Binary, NifResult, Resource, ResourceArc};

use super::binary::PinnedBinary;
use super::buffer::Created;
use super::client::ClientHandle;
use super::handle::{Handle, Live};
use super::terms::Typespec;
use crate::error::Error;
use crate::pjrt::DmaMapping;
use crate::runtime::{Upload, cleanup};

/// Holds something until it is used up, or else releases it off the scheduler that collects it.
struct Once<T: Send + 'static>(Mutex<Option<T>>);

impl<T: Send> Once<T> {
    fn new(value: T) -> Self {
        Self(Mutex::new(Some(value)))
    }
}

impl<T: Send> Drop for Once<T> {
    fn drop(&mut self) {
        let value = self.0.get_mut().take();
        cleanup::defer(|| drop(value));
    }
}

impl<T: Send> RefUnwindSafe for Once<T> {}

type UploadHandle = Once<Upload>;
type MappingHandle = Once<DmaMapping<PinnedBinary>>;

#[rustler::resource_impl]
impl Resource for UploadHandle {}

#[rustler::resource_impl]
impl Resource for MappingHandle {}

impl Handle for MappingHandle {
    const NOUN: &str = "mapping";
    type Target = Self;

    fn target(&self) -> &Self {
        self
    }
}

fn over() -> Error {
    Error::Argument("the transfer is over".into())
}

#[rustler::nif(schedule = "DirtyIo")]
fn upload_begin(
    client: Live<ClientHandle>,
    device: usize,
    typespec: Typespec,
) -> NifResult<ResourceArc<UploadHandle>> {
    Ok(Once::new(Upload::begin(&client.pool, device, typespec.0)?).into())
}

#[rustler::nif(schedule = "DirtyIo")]
fn upload_write(upload: &UploadHandle, chunk: Binary) -> NifResult<Atom> {
    upload.0.lock().as_mut().ok_or_else(over)?.write(&chunk)?;
    Ok(ok())
}

#[rustler::nif(schedule = "DirtyIo")]
fn upload_finish(upload: &UploadHandle) -> Created {
    Ok(upload.0.lock().take().ok_or_else(over)?.finish()?.into())
}

#[rustler::nif(schedule = "DirtyIo")]
fn upload_abandon(upload: &UploadHandle) -> Atom {
    upload.0.lock().take();
    ok()
}

#[rustler::nif(schedule = "DirtyIo")]
fn dma_map(
    client: Live<ClientHandle>,
    data: PinnedBinary,
) -> NifResult<ResourceArc<MappingHandle>> {
    Ok(Once::new(DmaMapping::new(&client.pool.engine()?.pjrt, data)?).into())
}

#[rustler::nif(schedule = "DirtyIo")]
fn dma_unmap(mapping: Live<MappingHandle>) -> Atom {
    mapping.0.0.lock().take();
    ok()
}
