//! Clients and their statistics.

use std::panic::RefUnwindSafe;
use std::sync::Arc;

use rustler::{Binary, Decoder, NifMap, NifResult, Resource, ResourceArc, Term};

use super::terms;
use crate::pjrt::{Shape, Value};
use crate::runtime::{Client, Settings};

pub struct ClientHandle(pub Arc<Client>);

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
        let (host_devices, plugin_options, talk_lanes, max_inflight, feed_capacity) =
            term.decode()?;
        Ok(Self { host_devices, plugin_options, talk_lanes, max_inflight, feed_capacity })
    }
}

#[rustler::nif(schedule = "DirtyIo")]
fn client_create(plugin: Binary, settings: Settings) -> NifResult<ResourceArc<ClientHandle>> {
    Ok(ResourceArc::new(ClientHandle(Client::create(terms::path(&plugin), settings)?)))
}

#[rustler::nif(schedule = "DirtyIo")]
fn client_stop(client: &ClientHandle) -> rustler::Atom {
    client.0.stop();
    rustler::types::atom::ok()
}

#[rustler::nif]
fn client_devices(client: &ClientHandle) -> NifResult<Vec<DeviceInfo>> {
    let engine = client.0.engine()?;
    let describe = |id| {
        let device = engine.lane(id, 0).pjrt();
        Ok(DeviceInfo {
            id,
            kind: device.kind.clone(),
            memory_spaces: device.memory_spaces.clone(),
        })
    };
    (0..client.0.device_count()).map(describe).collect()
}

#[rustler::nif]
fn client_versions(client: &ClientHandle) -> NifResult<Vec<(String, Value)>> {
    let pjrt = &client.0.engine()?.pjrt;
    let (major, minor) = pjrt.plugin.api_version();
    let mut versions = pjrt.plugin.attributes()?;
    versions.push(("api_version".into(), Value::Ints(vec![major.into(), minor.into()])));
    versions.push(("platform_version".into(), Value::String(pjrt.platform_version()?)));
    Ok(versions)
}

#[rustler::nif]
fn client_memory(client: &ClientHandle) -> (Vec<usize>, usize) {
    (client.0.ledger.per_device(), client.0.ledger.peak())
}

#[rustler::nif]
fn client_reset_peak(client: &ClientHandle) -> rustler::Atom {
    client.0.ledger.reset_peak();
    rustler::types::atom::ok()
}

#[rustler::nif(schedule = "DirtyCpu")]
fn client_live_buffers(client: &ClientHandle) -> Vec<(usize, Shape)> {
    let live = client.0.live_buffers().into_iter();
    live.map(|(device, shape)| (device, Arc::unwrap_or_clone(shape))).collect()
}

#[rustler::nif(schedule = "DirtyIo")]
fn client_handle_counts(client: &ClientHandle) -> (usize, usize) {
    client.0.handle_counts()
}
