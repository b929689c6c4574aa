//! Trying something in a child process first. XLA answers much bad input by ending its process.

use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};

use prost::Message;

use super::{CompileOptions, Value};
use crate::error::{Error, Result};

pub const SURVIVED: &str = "exla_preflight: survived";

/// Load a plugin, make a client, and compile a program.
#[derive(Clone, Message)]
pub struct Request {
    #[prost(bytes, tag = "1")]
    pub plugin: Vec<u8>,
    #[prost(string, tag = "2")]
    pub flags: String,
    #[prost(int64, optional, tag = "3")]
    cpu_devices: Option<i64>,
    #[prost(bool, tag = "4")]
    is_gpu: bool,
    #[prost(bytes, tag = "5")]
    pub source: Vec<u8>,
    #[prost(bytes, tag = "6")]
    pub options: Vec<u8>,
}

impl Request {
    /// With a program that is just enough to have XLA read its flags.
    pub fn new(plugin: &Path, flags: &str, client_options: &[(String, Value)]) -> Self {
        let options =
            CompileOptions { replicas: 1, partitions: 1, devices: vec![], overrides: vec![] };
        Self {
            plugin: plugin.as_os_str().as_bytes().into(),
            flags: flags.into(),
            cpu_devices: None,
            is_gpu: client_options.iter().any(|(name, _)| name == "preallocate"),
            source: b"func.func @main() { return }".into(),
            options: options.encode(),
        }
    }

    pub fn compiling(self, source: &[u8], options: &CompileOptions, cpu_devices: usize) -> Self {
        let cpu_devices = Some(cpu_devices as i64);
        Self { source: source.into(), options: options.encode(), cpu_devices, ..self }
    }

    #[allow(dead_code, reason = "the child calls it")]
    pub fn client_options(&self) -> Vec<(String, Value)> {
        let devices = self.cpu_devices.map(|count| ("cpu_device_count".into(), Value::Int(count)));
        let frugal = self.is_gpu.then(|| ("preallocate".into(), Value::Bool(false)));
        devices.into_iter().chain(frugal).collect()
    }

    /// Returns the child's last words, if it did not survive.
    pub fn run(&self, program: &Path) -> Result<Option<String>> {
        let action = format!("cannot run {}", program.display());
        let log = self.exchange(program).map_err(|source| Error::Io { action, source })?;
        let fatal = |line: &&str| line.starts_with('F') || line.contains("what()");
        let words = log.lines().find(fatal).or(log.lines().last()).unwrap_or("it gave no reason");
        let words = words.split_once("] ").map_or(words, |(_place, words)| words);
        Ok((!log.contains(SURVIVED)).then(|| words.chars().take(500).collect()))
    }

    fn exchange(&self, program: &Path) -> std::io::Result<String> {
        let ((mut output, writer), mut log) = (std::io::pipe()?, Vec::new());
        let mut child = Command::new(program)
            .stdin(Stdio::piped())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        // The child reads all its input before it writes anything.
        let sent = child.stdin.take().expect("piped").write_all(&self.encode_to_vec());
        let received = output.read_to_end(&mut log);
        // While the VM ignores SIGCHLD there is no status to be had, so the log has to tell.
        let _ = child.wait();
        sent.and(received).map(|_| String::from_utf8_lossy(&log).into())
    }
}
