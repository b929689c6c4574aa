//! `exla_compiler`: compiles for the VM, in a process that nobody minds losing.
//! Its standard input is a socket, and it ends at once when that is closed.

#![allow(dead_code, unused_imports, reason = "it shares these modules with the NIF")]

mod error;
mod exit;
mod library;
mod limits;
mod os;
mod pjrt;

use std::ffi::OsStr;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, bounded};
use rustix::process::{Resource, Rlimit, setrlimit};

use error::{Error, Result};
use pjrt::ffi::{Call, Handler};
use pjrt::messages::{self, AbsentGpus, COMPILE, ClientKind, Outcome, Refusal, Reply, Request};
use pjrt::topology::Topology;
use pjrt::{Client, CompileOptions, Executable, MemoryAnalysis, Platform, Plugin, Value};

/// Each has a pool of threads.
const MOST_CLIENTS: usize = 4;
/// After this long without a request, free memory goes back to the system.
const IDLE: Duration = Duration::from_secs(2);

fn main() -> std::io::Result<()> {
    close_inherited()?;
    // SAFETY: no handler is installed. XLA waits for `ptxas`, which the VM's setting would prevent.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    os::volunteer_to_be_killed();
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let (requests, inbox) = bounded(1);

    std::thread::scope(|scope| {
        scope.spawn(|| {
            let _ = pjrt::on_large_stack(|| Ok(serve(&inbox, &socket)));
            exit::at_once(1)
        });
        while let Ok(request) = messages::receive(&socket) {
            let _ = messages::send(&socket, &Reply::default());
            let _ = requests.send(request);
        }
        exit::at_once(0)
    })
}

/// The VM's sockets and files survive an `exec`, and would stay open for as long as this process.
fn close_inherited() -> std::io::Result<()> {
    let paths: Vec<_> =
        std::fs::read_dir(os::DESCRIPTORS)?.flatten().map(|entry| entry.path()).collect();
    // The listing's own descriptor is gone by now.
    for path in paths.iter().filter(|path| path.symlink_metadata().is_ok()) {
        if let Some(fd @ 3..) = path.file_name().and_then(|name| name.to_str()?.parse().ok()) {
            // SAFETY: it is open, and nothing in this process owns it.
            drop(unsafe { OwnedFd::from_raw_fd(fd) });
        }
    }
    Ok(())
}

fn serve(requests: &Receiver<Request>, socket: &UnixStream) -> std::io::Result<()> {
    // Or the scope above would keep the VM waiting for an answer.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        exit::at_once(1)
    }));
    let mut clients = Vec::new();
    loop {
        let request = requests.recv_timeout(IDLE).or_else(|_| {
            os::trim_freed_memory();
            requests.recv()
        });
        let request = request.map_err(std::io::Error::other)?;
        let _ = std::env::set_current_dir(OsStr::from_bytes(&request.directory));
        if let Some(gpus) = &request.absent {
            let outcome = analyse(&request, gpus).map_or_else(|e| refusal(&e), Outcome::Analysed);
            messages::send(socket, &Reply { outcome: Some(outcome) })?;
            continue;
        }
        let compiled = compile(&request, &mut clients);
        // The VM meets any other error for itself.
        let outcome = match &compiled {
            Ok(executable) => executable.metadata.serialize().ok().map(Outcome::Serialized),
            Err(error @ Error::Xla { operation: COMPILE, .. }) => Some(refusal(error)),
            Err(_) => None,
        };
        messages::send(socket, &Reply { outcome })?;
    }
}

fn refusal(error: &Error) -> Outcome {
    let message =
        if let Error::Xla { message, .. } = error { message.clone() } else { error.to_string() };
    Outcome::Refused(Refusal { code: error.code().0, message })
}

fn analyse(request: &Request, gpus: &AbsentGpus) -> Result<MemoryAnalysis> {
    let plugin = load_plugin(request)?;
    request.targets.iter().try_for_each(|name| plugin.register::<Stub>(name, Platform::Cuda))?;
    let options = [
        ("topology", Value::String(format!("1x1x{}", gpus.count))),
        ("target_config", Value::String(gpus.description.clone())),
    ];
    let untuned =
        CompileOptions::extend_encoded(&request.options, &CompileOptions::untuned(plugin));
    Topology::create(plugin, &options)?.compile(&request.source, &untuned)?.memory_analysis()
}

fn load_plugin(request: &Request) -> Result<&'static Plugin> {
    Plugin::load(OsStr::from_bytes(&request.plugin).as_ref(), &request.flags)
}

fn compile(request: &Request, clients: &mut Vec<(ClientKind, Arc<Client>)>) -> Result<Executable> {
    let client = match clients.iter().position(|(kind, _)| *kind == request.client) {
        Some(index) => clients.remove(index).1,
        None => create_client(request)?,
    };
    clients.insert(0, (request.client, client.clone()));
    clients.truncate(MOST_CLIENTS);

    let stub = |target: &str| client.plugin.register::<Stub>(target, Platform::Cpu);
    request.targets.iter().try_for_each(|target| stub(target))?;
    loop {
        let compiled = Executable::compile_encoded(&client, &request.source, &request.options);
        // A library can register its handlers without the VM learning their names.
        match compiled.as_ref().err().and_then(missing_target) {
            Some(target) if !client.plugin.targets(Platform::Cpu).contains(&target) => {
                stub(&target)?
            }
            _ => return compiled,
        }
    }
}

fn create_client(request: &Request) -> Result<Arc<Client>> {
    let plugin = load_plugin(request)?;
    let ClientKind { cpu_devices, threads, is_gpu } = request.client;
    let devices = cpu_devices.map(|count| ("cpu_device_count".into(), Value::Int(count)));
    let frugal = is_gpu.then(|| ("preallocate".into(), Value::Bool(false)));
    Client::create(plugin, &devices.into_iter().chain(frugal).collect::<Vec<_>>(), threads as usize)
}

fn missing_target(error: &Error) -> Option<String> {
    let Error::Xla { message, .. } = error else { return None };
    let (_, rest) = message.split_once("No FFI handler registered for ")?;
    Some(rest.split_once(" on a platform")?.0.into())
}

/// XLA refuses a custom call that it has no handler for, though machine code holds only the name.
struct Stub;

impl Handler for Stub {
    const NAME: &str = "a stub";

    fn call(_call: &Call) -> Result<()> {
        unreachable!("nothing runs in this process")
    }
}
