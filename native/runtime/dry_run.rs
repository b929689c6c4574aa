//! Compiling for GPUs that are not there, in a worker, so that the VM never loads their plugin.

use std::path::PathBuf;

use super::{Patience, Program, Settings, compilers, host_calls};
use crate::error::{Error, Result};
use crate::pjrt::MemoryAnalysis;
use crate::pjrt::messages::{AbsentGpus, ClientKind, Request};
use crate::source;

pub struct DryRun {
    pub compiler: PathBuf,
    pub plugin: PathBuf,
    pub flags: String,
    /// What XLA needs to know of the GPU.
    pub description: String,
    /// The targets that another library would register.
    pub custom_calls: Vec<String>,
}

impl DryRun {
    pub fn compile(self, program: &Program, patience: &Patience) -> Result<MemoryAnalysis> {
        let Self { compiler, plugin, flags, description, mut custom_calls } = self;
        let source = source::prepare(&program.source).map_err(Error::Argument)?;
        let options = program.options_for(program.width(), |id| id as i32)?;
        let settings = Settings { plugin, flags, ..Default::default() };
        custom_calls.extend(host_calls::NAMES.map(String::from));
        custom_calls.extend(super::staged::names()?);
        let request = Request {
            targets: custom_calls,
            absent: Some(AbsentGpus { description, count: program.width() as u64 }),
            ..settings.request(ClientKind::default(), &source, &options)
        };
        compilers::analyse(&compiler, &request, patience).map_err(|error| program.quoted_in(error))
    }
}
