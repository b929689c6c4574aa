//! One process of `exla_compiler`. Dropping it closes its socket, which ends it.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use crate::error::{Code, Error, Result};
use crate::os;
use crate::pjrt::messages::{self, Outcome, Reply, Request};
use crate::runtime::threads;

/// How often a wait looks at its [`Patience`].
const POLL: Duration = Duration::from_millis(20);

/// How long a compilation is waited for.
pub struct Patience<'a> {
    pub timeout: Option<Duration>,
    /// Fails once nobody wants the result.
    pub check: &'a (dyn Fn() -> Result<()> + Sync),
}

impl Patience<'_> {
    pub const ENDLESS: Self = Self { timeout: None, check: &|| Ok(()) };
}

pub enum Failure {
    /// The process ended before it had read the request.
    Unread,
    Died,
    GivenUp(Error),
}

pub struct Worker {
    /// Its path and its flags, which a process can load only once.
    pub plugin: (Vec<u8>, String),
    pub serves_a_client: bool,
    socket: UnixStream,
    /// Its standard error.
    output: File,
    child: Option<Child>,
}

impl Worker {
    pub fn start(program: &Path, request: &Request) -> Result<Self> {
        let start = || {
            let (socket, theirs) = UnixStream::pair()?;
            socket.set_read_timeout(Some(POLL))?;
            socket.set_write_timeout(Some(POLL))?;
            let output = os::scratch_file()?;
            // In a group of its own, Ctrl-C in IEx does not reach it.
            let child = Command::new(program)
                .stdin(OwnedFd::from(theirs))
                .stderr(output.try_clone()?)
                .process_group(0)
                .spawn()?;
            let plugin = (request.plugin.clone(), request.flags.clone());
            let serves_a_client = request.absent.is_none();
            Ok(Self { plugin, serves_a_client, socket, output, child: Some(child) })
        };
        let action = format!("cannot run {}", program.display());
        start().map_err(|source| Error::Io { action, source })
    }

    pub fn suits(&self, request: &Request) -> bool {
        self.plugin.0 == request.plugin && self.plugin.1 == request.flags
    }

    pub fn ask(
        &mut self,
        request: &Request,
        patience: &Patience,
    ) -> std::result::Result<Option<Outcome>, Failure> {
        let mut line = Line { socket: &self.socket, patience, start: Instant::now() };
        let or = |death| move |error: io::Error| error.downcast().map_or(death, Failure::GivenUp);
        messages::send(&mut line, request).map_err(or(Failure::Unread))?;
        messages::receive::<Reply>(&mut line).map_err(or(Failure::Unread))?;
        Ok(messages::receive::<Reply>(&mut line).map_err(or(Failure::Died))?.outcome)
    }

    /// Writes what XLA has logged where it would have gone from the VM. In a dry run,
    /// that is only its complaints that there is no GPU.
    pub fn pass_on_output(&self) {
        let output = self.take_output();
        if self.serves_a_client {
            let _ = io::stderr().write_all(&output);
        }
    }

    pub fn explain(&self, failure: Failure, what: &str) -> Error {
        if let Failure::GivenUp(error) = failure {
            return error;
        }
        let output = self.take_output();
        let log = String::from_utf8_lossy(&output);
        let fatal = |line: &&str| line.starts_with('F') || line.contains("what()");
        let silence = "it ended without a word. It may have been killed, as for lack of memory";
        let words = log.lines().find(fatal).or(log.lines().last()).unwrap_or(silence);
        let words = words.split_once("] ").map_or(words, |(_place, words)| words);
        let thrown = "it threw a C++ exception, as it does when memory runs out";
        let words = if words.contains("foreign exception") { thrown } else { words };
        Error::Fatal { what: what.into(), words: words.chars().take(500).collect() }
    }

    /// The process shares the file's position, so it writes from the start again.
    fn take_output(&self) -> Vec<u8> {
        let mut file = &self.output;
        let mut output = Vec::new();
        let _ = (file.rewind(), file.read_to_end(&mut output), file.set_len(0), file.rewind());
        output
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Unless the VM ignores SIGCHLD, the process would stay as a zombie.
        if let Some(mut child) = self.child.take() {
            let _ = threads::spawn("exla_reaper", move || drop(child.wait()));
        }
    }
}

/// A socket that is waited for only as long as there is patience.
struct Line<'a> {
    socket: &'a UnixStream,
    patience: &'a Patience<'a>,
    start: Instant,
}

impl Line<'_> {
    fn retry(
        &self,
        mut attempt: impl FnMut(&UnixStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match attempt(self.socket) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.check().map_err(io::Error::other)?;
                }
                outcome => return outcome,
            }
        }
    }

    fn check(&self) -> Result<()> {
        if let Some(timeout) = self.patience.timeout.filter(|&limit| self.start.elapsed() >= limit)
        {
            let message = format!("it passed the :compile_timeout of {} ms", timeout.as_millis());
            return Err(Code::DEADLINE_EXCEEDED.error("compile", message));
        }
        (self.patience.check)()
    }
}

impl Read for Line<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.retry(|mut socket| socket.read(bytes))
    }
}

impl Write for Line<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry(|mut socket| socket.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
