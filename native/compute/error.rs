//! Why an operation has not been computed.

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The types, sizes or settings do not go together.
    #[error("{0}")]
    Argument(String),

    #[error("cannot allocate {0} bytes")]
    OutOfMemory(usize),

    /// What the context's [`Memory`](crate::memory::Memory) has answered.
    #[error(transparent)]
    Refused(Box<dyn std::error::Error + Send + Sync>),
}

/// Returns early with an [`Error::Argument`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Argument(format!($($message)+)));
        }
    };
}
pub(crate) use require;
