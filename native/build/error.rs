//! Errors of the build are only ever shown.

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
