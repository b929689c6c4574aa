//! An executable together with the program that it was compiled from.

use std::borrow::Cow;
use std::sync::Arc;
use std::thread;

use super::Client;
use crate::error::{Error, Result, require};
use crate::pjrt::{self, CompileOptions, Value, XlaOption};

/// XLA's compilers recurse, and overflow the small stacks of the VM's dirty schedulers.
const COMPILER_STACK: usize = 256 << 20;

pub struct Program {
    /// StableHLO, as text or bytecode.
    pub source: Vec<u8>,
    pub replicas: usize,
    pub partitions: usize,
    pub xla_options: Vec<(String, XlaOption)>,
}

pub struct Executable {
    pub pjrt: pjrt::Executable,
    pub program: Program,
    pub(super) client: Arc<Client>,
    /// Whether a run on an idle device is certain to be over in microseconds.
    pub brief: bool,
    /// What it was loaded from. The CPU plugin serializes a loaded executable without its code.
    serialized: Option<Vec<u8>>,
}

impl Executable {
    pub fn compile(client: &Arc<Client>, program: Program) -> Result<Self> {
        let options = program.options(client)?;
        let pjrt =
            on_large_stack(|| pjrt::Executable::compile(&client.pjrt, &program.source, &options))?;
        // The CPU plugin converts nothing, so the elements would come out in the wrong order.
        require!(
            pjrt.signature.row_major || !client.on_host,
            "on the host, a program's parameters and results must have the default layout"
        );
        Ok(Self::new(client, program, pjrt))
    }

    /// # Safety
    ///
    /// As for [`pjrt::Executable::deserialize`].
    pub unsafe fn load(client: &Arc<Client>, program: Program, serialized: &[u8]) -> Result<Self> {
        let options = program.options(client)?;
        // SAFETY: the caller vouches for the bytes.
        let load = || unsafe { pjrt::Executable::deserialize(&client.pjrt, serialized, &options) };
        let loaded = Self::new(client, program, on_large_stack(load)?);
        Ok(Self { serialized: Some(serialized.to_vec()), ..loaded })
    }

    pub fn serialize(&self) -> Result<Cow<'_, [u8]>> {
        match &self.serialized {
            Some(bytes) => Ok(bytes.into()),
            None => self.pjrt.metadata.serialize().map(Cow::from),
        }
    }

    fn new(client: &Arc<Client>, program: Program, pjrt: pjrt::Executable) -> Self {
        let brief = client.on_host && program.width() == 1 && is_brief(&pjrt);
        Self { pjrt, program, client: client.clone(), brief, serialized: None }
    }
}

/// The CPU plugin runs a program on the calling thread if it has under 1,000 flops, and one
/// kernel after another if there are at most 8. Anything larger may queue for its thread pool.
fn is_brief(executable: &pjrt::Executable) -> bool {
    let signature = &executable.signature;
    let costs = executable.metadata.cost_analysis().unwrap_or_default();
    let cost = |name| match costs.iter().find(|(key, _)| key == name) {
        Some((_, Value::Float(cost))) => *cost,
        _ => 0.0,
    };
    let buffers = || signature.parameters.iter().chain(&signature.results);
    signature.plain_kernels.is_some_and(|kernels| kernels <= 8)
        && !costs.is_empty()
        && cost("flops") + cost("transcendentals") < 1000.0
        && cost("bytes accessed") <= 65_536.0
        && buffers().count() <= 32
        && buffers().all(|shape| shape.bytes() <= 16 << 10 && !shape.element().is_packed())
}

impl Program {
    /// How many devices one run takes.
    pub fn width(&self) -> usize {
        self.replicas.saturating_mul(self.partitions)
    }

    fn options(&self, client: &Client) -> Result<CompileOptions> {
        let (replicas, partitions, available) =
            (self.replicas, self.partitions, client.device_count());
        require!(
            (1..=available).contains(&self.width()),
            "{replicas} replica(s) of {partitions} partition(s) do not fit on {available} device(s)"
        );
        let devices = match self.width() {
            1 => Vec::new(),
            width => (0..width).map(|id| Ok(client.device(id)?.id)).collect::<Result<_>>()?,
        };
        // Later entries win.
        let overrides = default_options(client).chain(self.xla_options.clone()).collect();
        Ok(CompileOptions { replicas, partitions, devices, overrides })
    }
}

/// Turns off two things in the CPU plugin that give wrong results.
fn default_options(client: &Client) -> impl Iterator<Item = (String, XlaOption)> {
    let host = client.on_host;
    [
        // Its minimum and maximum drop NaN.
        ("xla_cpu_enable_fast_min_max", host),
        // It keeps a packed copy of a matrix argument, and goes on using
        // that when another buffer comes to lie at the same address.
        ("xla_cpu_use_xnnpack", host && client.pjrt.plugin.api_version() <= (0, 81)),
    ]
    .into_iter()
    .filter(|&(_, applies)| applies)
    .map(|(name, _)| (name.into(), XlaOption::Bool(false)))
}

fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("exla_compile".into()).stack_size(COMPILER_STACK);
        let compiler = builder
            .spawn_scoped(scope, work)
            .map_err(|source| Error::Io { action: "cannot start the compiler".into(), source })?;
        compiler.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
