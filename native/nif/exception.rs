//! The one place where an [`Error`] becomes a term: an `EXLA.NIF.Error`, which is raised.

use rustler::{Atom, Encoder, Env, NifException, NifUnitEnum, Term};

use crate::error::{Code, Error};

#[derive(NifException)]
#[module = "EXLA.NIF.Error"]
#[rustler(encode)]
struct Exception {
    class: Class,
    code: Code,
    stage: Stage,
    out_of_memory: bool,
    refused: bool,
    message: String,
}

#[derive(NifUnitEnum)]
enum Class {
    Argument,
    Runtime,
}

#[derive(NifUnitEnum)]
enum Stage {
    BeforeEffects,
    AfterEffects,
}

/// Encodes `:resource_exhausted` and the like.
impl Encoder for Code {
    fn encode<'a>(&self, env: Env<'a>) -> Term<'a> {
        Atom::from_str(env, &self.to_string().to_lowercase()).expect("a short name").encode(env)
    }
}

impl From<Error> for rustler::Error {
    fn from(error: Error) -> Self {
        Self::RaiseTerm(Box::new(Exception {
            class: match error.cause() {
                Error::Argument(_) => Class::Argument,
                _ => Class::Runtime,
            },
            code: error.code(),
            stage: match error {
                Error::AfterEffects(_) => Stage::AfterEffects,
                _ => Stage::BeforeEffects,
            },
            out_of_memory: error.is_out_of_memory(),
            refused: error.is_refusal(),
            message: error.to_string(),
        }))
    }
}
