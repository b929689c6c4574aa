//! The crate's one error type.

use std::path::PathBuf;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The caller's mistake, found before XLA is reached.
    #[error("{0}")]
    Argument(String),

    #[error("{operation} failed with {code}: {message}")]
    Xla { operation: &'static str, code: Code, message: String, out_of_memory: bool },

    #[error("cannot load the PJRT plugin {}: {reason}", .path.display())]
    Plugin { path: PathBuf, reason: String },

    #[error("{operation} called on deleted or donated buffer{remark}")]
    Deleted { operation: String, remark: &'static str },

    #[error(
        "the {noun} has been garbage collected, or belongs to another VM. \
         Only a reference held on its own node keeps it alive{advice}"
    )]
    Collected { noun: &'static str, advice: &'static str },

    #[error("the client has been stopped: EXLA.Client.fetch!/1 builds a new one")]
    Stopped,

    #[error(
        "Expected buffer to be placed on device {expected}, but argument {index} is on {found}"
    )]
    WrongDevice { index: usize, expected: usize, found: String },

    #[error("cannot allocate {0} bytes on the host: out of memory")]
    OutOfMemory(usize),

    #[error("{0}")]
    Cuda(String),

    #[error("cannot allocate {asked} bytes within the client's :memory_limit of {limit}")]
    OverLimit { asked: usize, limit: usize },

    #[error(
        "cannot allocate {asked} bytes: only {free} are left of the {total} that the machine, \
         or the control group of this process, allows"
    )]
    OverSystem { asked: usize, free: usize, total: usize },

    #[error(
        "cannot allocate {asked} bytes: the client's :memory_fraction of its devices is {capacity}"
    )]
    OverCapacity { asked: usize, capacity: usize },

    #[error(
        "out of memory: the compilation was stopped, since it has nearly filled the {total} bytes \
         that the machine, or the control group of this process, allows"
    )]
    NearlyFull { total: usize },

    #[error("{what} would crash XLA, as a child process found: {words}")]
    Fatal { what: String, words: String },

    #[error("{action}: {source}")]
    Io { action: String, source: std::io::Error },

    /// The failure of a run that had returned already.
    #[error("{run} failed after it had returned: {reason}")]
    Late { run: String, code: Code, reason: String },

    #[error("the buffer is not ready: EXLA.DeviceBuffer.await/2 waits for it")]
    Pending,

    /// The failure of a run that may have had an effect, and so must not be repeated: it has reached
    /// a feed, a callback or another library's side effect, or consumed a donated argument.
    #[error(transparent)]
    AfterEffects(Box<Error>),
}

impl Error {
    /// An error that the plugin has reported.
    pub fn from_plugin(operation: &'static str, code: Code, message: String) -> Self {
        // The CPU plugin reports some failed allocations as INTERNAL, so only their text tells.
        let first_line = message.lines().next().unwrap_or_default().to_lowercase();
        let out_of_memory =
            code == Code::RESOURCE_EXHAUSTED || first_line.contains("out of memory");
        Self::Xla { operation, code, message, out_of_memory }
    }

    pub fn after_effects(self) -> Self {
        match self {
            Self::AfterEffects(_) => self,
            cause => Self::AfterEffects(Box::new(cause)),
        }
    }

    /// The error itself, whatever its stage.
    pub fn cause(&self) -> &Self {
        if let Self::AfterEffects(cause) = self { cause } else { self }
    }

    pub fn code(&self) -> Code {
        match self {
            Self::AfterEffects(cause) => cause.code(),
            Self::Xla { code, .. } | Self::Late { code, .. } => *code,
            Self::OutOfMemory(_)
            | Self::OverLimit { .. }
            | Self::OverSystem { .. }
            | Self::OverCapacity { .. }
            | Self::NearlyFull { .. } => Code::RESOURCE_EXHAUSTED,
            Self::Argument(_) | Self::WrongDevice { .. } => Code::INVALID_ARGUMENT,
            Self::Fatal { .. } => Code::ABORTED,
            Self::Deleted { .. } | Self::Collected { .. } | Self::Stopped | Self::Pending => {
                Code::FAILED_PRECONDITION
            }
            Self::Plugin { .. } | Self::Cuda(_) | Self::Io { .. } => Code::INTERNAL,
        }
    }

    /// The code does not tell, since lanes too can be exhausted.
    pub fn is_out_of_memory(&self) -> bool {
        self.is_refusal()
            || matches!(self.cause(), Self::OutOfMemory(_) | Self::Xla { out_of_memory: true, .. })
    }

    /// Whether memory was refused before any was allocated, so that to ask again costs nothing.
    pub fn is_refusal(&self) -> bool {
        matches!(
            self.cause(),
            Self::OverLimit { .. } | Self::OverSystem { .. } | Self::OverCapacity { .. }
        )
    }
}

impl From<exla_compute::Error> for Error {
    fn from(error: exla_compute::Error) -> Self {
        match error {
            exla_compute::Error::Argument(message) => Self::Argument(message),
            exla_compute::Error::OutOfMemory(bytes) => Self::OutOfMemory(bytes),
            exla_compute::Error::Refused(ours) => *ours.downcast().expect("only our pools refuse"),
        }
    }
}

/// Returns early with an [`Error::Argument`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::Error::Argument(format!($($message)+)));
        }
    };
}
pub(crate) use require;

/// A status code, as PJRT and XLA's FFI number them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub u32);

impl Code {
    pub const CANCELLED: Self = Self(1);
    pub const INVALID_ARGUMENT: Self = Self(3);
    pub const DEADLINE_EXCEEDED: Self = Self(4);
    pub const RESOURCE_EXHAUSTED: Self = Self(8);
    pub const FAILED_PRECONDITION: Self = Self(9);
    pub const ABORTED: Self = Self(10);
    pub const UNIMPLEMENTED: Self = Self(12);
    pub const INTERNAL: Self = Self(13);

    pub fn error(self, operation: &'static str, message: impl Into<String>) -> Error {
        Error::Xla { operation, code: self, message: message.into(), out_of_memory: false }
    }
}

impl std::fmt::Display for Code {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        const NAMES: &str = "OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND \
            ALREADY_EXISTS PERMISSION_DENIED RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED \
            OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS UNAUTHENTICATED";
        match NAMES.split(' ').nth(self.0 as usize) {
            Some(name) => f.write_str(name),
            None => write!(f, "status {}", self.0),
        }
    }
}
