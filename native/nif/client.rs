//! Clients and their statistics.

use std::panic::RefUnwindSafe;
use std::sync::Arc;

use rustler::{Atom, Binary, Decoder, Encoder, NifMap, NifResult, Resource, ResourceArc, Term};

use super::background::Call;
use super::handle::{Handle, Live};
use super::message::Tag;
use super::terms;
use super::terms::Typespec;
use crate::pjrt::{Platform, Value};
use crate::runtime::{Client, Settings};

pub struct ClientHandle(Arc<Client>);

impl Handle for ClientHandle {
    const NOUN: &str = "client";
    type Target = Arc<Client>;

    fn target(&self) -> &Arc<Client> {
        &self.0
    }
}

#[rustler::resource_impl]
impl Resource for ClientHandle {}
impl RefUnwindSafe for ClientHandle {}

#[derive(NifMap)]
struct DeviceInfo {
    id: usize,
    kind: String,
    memory_spaces: Vec<String>,
}

impl<'a> Decoder<'a> for Settings {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        let field = |name| term.map_get(Atom::from_str(term.get_env(), name)?);
        let path = |name| field(name)?.decode().map(|path: Binary| terms::path(&path).into());
        Ok(Self {
            plugin: path("plugin")?,
            flags: field("flags")?.decode()?,
            preflight_plugin: field("preflight_plugin")?.decode()?,
            compiler: Some(path("compiler")?),
            memory_limit: field("memory_limit")?.decode()?,
            system_root: Some("/".into()),
            threads: field("threads")?.decode()?,
            packed_limit: field("packed_limit")?.decode()?,
            host_devices: field("host_devices")?.decode()?,
            plugin_options: field("plugin_options")?.decode()?,
            host_io_lanes: field("lanes")?.decode()?,
            max_inflight: field("max_inflight")?.decode()?,
            feed_capacity: field("feed_capacity")?.decode()?,
            asynchronous: field("async")?.decode()?,
        })
    }
}

#[rustler::nif]
fn client_create(tag: Tag, arguments: Term) -> NifResult<Atom> {
    let call = Call::new(tag, arguments, |arguments, _check| {
        let (settings,) = arguments.decode()?;
        Ok(ResourceArc::new(ClientHandle(Client::create(settings)?)).encode(arguments.get_env()))
    });
    call.start()
}

#[rustler::nif(schedule = "DirtyIo")]
fn client_stop(client: Live<ClientHandle>) -> Atom {
    client.stop();
    rustler::types::atom::ok()
}

#[rustler::nif]
fn client_devices(client: Live<ClientHandle>) -> NifResult<Vec<DeviceInfo>> {
    let engine = client.pool.engine()?;
    let describe = |id| {
        let device = engine.lane(id, 0).pjrt();
        Ok(DeviceInfo {
            id,
            kind: device.kind.clone(),
            memory_spaces: device.memory_spaces.iter().map(|space| space.kind.clone()).collect(),
        })
    };
    (0..client.pool.device_count()).map(describe).collect()
}

#[rustler::nif]
fn client_versions(client: Live<ClientHandle>) -> NifResult<Vec<(String, Value)>> {
    let pjrt = &client.pool.engine()?.pjrt;
    let (major, minor) = pjrt.plugin.api_version();
    let mut versions = pjrt.plugin.attributes()?;
    versions.push(("api_version".into(), Value::Ints(vec![major.into(), minor.into()])));
    versions.push(("platform_version".into(), Value::String(pjrt.platform_version()?)));
    Ok(versions)
}

/// Whether the plugin is XLA's for the CPU, and the flags that it was loaded with.
#[rustler::nif]
fn client_plugin(client: Live<ClientHandle>) -> (bool, String) {
    (client.pool.platform == Platform::Cpu, client.plugin.flags.clone())
}

#[rustler::nif(schedule = "DirtyIo")]
fn client_gpu_generations(client: Live<ClientHandle>) -> NifResult<Vec<i32>> {
    Ok(client.gpu_generations()?)
}

#[rustler::nif]
fn client_threads(client: Live<ClientHandle>) -> NifResult<usize> {
    Ok(client.pool.engine()?.cores.count)
}

#[rustler::nif]
fn client_memory(client: Live<ClientHandle>) -> (Vec<usize>, usize) {
    (client.pool.statistics.per_device(), client.pool.statistics.peak())
}

#[rustler::nif]
fn client_packed_bytes(client: Live<ClientHandle>) -> usize {
    client.pool.packed.bytes()
}

#[rustler::nif(schedule = "DirtyIo")]
fn client_drop_packed(client: Live<ClientHandle>) -> Atom {
    client.pool.packed.release();
    rustler::types::atom::ok()
}

#[rustler::nif]
fn client_reset_peak(client: Live<ClientHandle>) -> Atom {
    client.pool.statistics.reset_peak();
    rustler::types::atom::ok()
}

#[rustler::nif(schedule = "DirtyCpu")]
fn client_live_buffers(client: Live<ClientHandle>) -> Vec<(usize, Typespec)> {
    let live = client.pool.live_buffers().into_iter();
    live.map(|(device, shape)| (device, Typespec(Arc::unwrap_or_clone(shape)))).collect()
}

#[rustler::nif(schedule = "DirtyIo")]
fn client_handle_counts(client: Live<ClientHandle>) -> (usize, usize) {
    client.handle_counts()
}
