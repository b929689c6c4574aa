//! `exla_preflight`: does what its standard input asks, in a process that nobody minds losing.
//! Errors are not its business. It only reports that it has survived.

#![allow(dead_code, unused_imports, reason = "it shares these modules with the NIF")]

mod error;
mod exit;
mod library;
mod limits;
mod pjrt;

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use prost::Message;
use rustix::process::{Resource, Rlimit, setrlimit};

use pjrt::preflight::{Request, SURVIVED};
use pjrt::{Client, Executable, Plugin};

fn main() {
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let mut input = Vec::new();
    std::io::stdin().read_to_end(&mut input).expect("a request");
    let request = Request::decode(&*input).expect("a whole request");
    let _ = pjrt::on_large_stack(|| {
        let plugin = Plugin::load(OsStr::from_bytes(&request.plugin).as_ref(), &request.flags)?;
        let client = Client::create(plugin, &request.client_options(), 1)?;
        Executable::compile_encoded(&client, &request.source, &request.options)
            .map(std::mem::forget)
    });
    println!("{SURVIVED}");
}
