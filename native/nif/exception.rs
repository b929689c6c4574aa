//! The one place where an [`Error`] becomes an Elixir exception.

use rustler::NifException;

use crate::error::Error;

#[derive(NifException)]
#[module = "ArgumentError"]
struct ArgumentError {
    message: String,
}

#[derive(NifException)]
#[module = "RuntimeError"]
struct RuntimeError {
    message: String,
}

impl From<Error> for rustler::Error {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        Self::RaiseTerm(match error {
            Error::Argument(_) => Box::new(ArgumentError { message }),
            _ => Box::new(RuntimeError { message }),
        })
    }
}
