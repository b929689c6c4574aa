//! Shared libraries, and the handlers in them.

use rustler::types::atom::ok;
use rustler::{Atom, Binary, NifResult};

use super::client::ClientHandle;
use super::handle::Live;
use super::terms;
use crate::error::Error;
use crate::library;

#[rustler::nif(schedule = "DirtyIo")]
fn library_load(path: Binary) -> NifResult<Atom> {
    library::load(terms::path(&path)).map_err(Error::Argument)?;
    Ok(ok())
}

#[rustler::nif(schedule = "DirtyIo")]
fn library_share(path: Binary) -> NifResult<Atom> {
    library::share(terms::path(&path)).map_err(Error::Argument)?;
    Ok(ok())
}

#[rustler::nif(schedule = "DirtyIo")]
fn library_register(
    client: Live<ClientHandle>,
    target: &str,
    path: Binary,
    symbol: &str,
) -> NifResult<Atom> {
    let library = library::load(terms::path(&path)).map_err(Error::Argument)?;
    // SAFETY: `EXLA.FFI.register/4` asks its caller for the symbol of an XLA FFI handler.
    unsafe {
        let handler = library::function(library, symbol).map_err(Error::Argument)?;
        client.plugin.register_foreign(target, client.pool.platform, handler)?;
    }
    Ok(ok())
}

#[rustler::nif(schedule = "DirtyIo")]
fn library_version(path: Binary, symbol: &str) -> NifResult<usize> {
    let library = library::load(terms::path(&path)).map_err(Error::Argument)?;
    // SAFETY: `EXLA.Client.Cuda` names only NVIDIA's functions of this signature.
    let version = unsafe { library::function::<extern "C" fn() -> usize>(library, symbol) };
    Ok(version.map_err(Error::Argument)?())
}
