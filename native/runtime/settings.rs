//! What a client is made with.

use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::pjrt::Value;
use crate::pjrt::preflight::Request;

#[derive(Default)]
pub struct Settings {
    pub plugin: PathBuf,
    pub flags: String,
    /// Whether the plugin or its flags are the user's own.
    pub preflight_plugin: bool,
    /// Where `exla_preflight` is. Without it nothing is tried first.
    pub preflight: Option<PathBuf>,
    pub memory_limit: Option<usize>,
    /// Whether that limit covers a run's temporaries too.
    pub limit_temporaries: bool,
    pub packed_limit: usize,
    /// How many devices the host is to have. `None` for any other platform.
    pub host_devices: Option<usize>,
    pub threads: Option<usize>,
    pub plugin_options: Vec<(String, Value)>,
    pub host_io_lanes: Option<usize>,
    pub max_inflight: Option<usize>,
    pub feed_capacity: usize,
}

impl Settings {
    /// Fails if a child process does not survive the request, which is about `what`.
    pub(super) fn preflight(
        &self,
        complete: impl FnOnce(Request) -> Request,
        what: &str,
    ) -> Result<()> {
        let Some(program) = &self.preflight else { return Ok(()) };
        let request = complete(Request::new(&self.plugin, &self.flags, &self.plugin_options));
        request.run(program)?.map_or(Ok(()), |words| Err(Error::Fatal { what: what.into(), words }))
    }
}
