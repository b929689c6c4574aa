//! What a client is made with.

use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use super::compilers;
use crate::error::Result;
use crate::pjrt::messages::{ClientKind, Request};
use crate::pjrt::{CompileOptions, Value};

#[derive(Default)]
pub struct Settings {
    pub plugin: PathBuf,
    pub flags: String,
    /// Whether the plugin or its flags are the user's own.
    pub preflight_plugin: bool,
    /// Where `exla_compiler` is. Without it, all is compiled in this process.
    pub compiler: Option<PathBuf>,
    pub memory_limit: Option<usize>,
    /// Where the files are that say how much memory the system has left. Without it, nobody asks.
    pub system_root: Option<PathBuf>,
    pub packed_limit: usize,
    /// How many devices the host is to have. `None` for any other platform.
    pub host_devices: Option<usize>,
    pub threads: Option<usize>,
    pub plugin_options: Vec<(String, Value)>,
    pub host_io_lanes: Option<usize>,
    pub max_inflight: Option<usize>,
    pub feed_capacity: usize,
    /// Whether runs may return before they are over.
    pub asynchronous: bool,
}

impl Settings {
    /// For a client of this plugin and these flags.
    pub(super) fn request(
        &self,
        client: ClientKind,
        source: &[u8],
        options: &CompileOptions,
    ) -> Request {
        Request {
            plugin: self.plugin.as_os_str().as_bytes().into(),
            flags: self.flags.clone(),
            client,
            targets: Vec::new(),
            directory: std::env::current_dir().unwrap_or_default().into_os_string().into_vec(),
            source: source.into(),
            options: options.encode(),
            absent: None,
        }
    }

    /// Fails if another process does not survive loading the plugin with its flags.
    pub(super) fn preflight(&self) -> Result<()> {
        let Some(compiler) = self.compiler.as_ref().filter(|_| self.preflight_plugin) else {
            return Ok(());
        };
        let is_gpu = self.plugin_options.iter().any(|(name, _)| name == "preallocate");
        let client = ClientKind { cpu_devices: None, threads: 1, is_gpu };
        let options = CompileOptions {
            replicas: 1,
            partitions: 1,
            devices: vec![],
            ordinal: None,
            overrides: vec![],
        };
        // Just enough to have XLA read its flags.
        let request = self.request(client, b"func.func @main() { return }", &options);
        let what = format!("{} with XLA_FLAGS={:?}", self.plugin.display(), self.flags);
        compilers::preflight(compiler, &request, &what)
    }
}
