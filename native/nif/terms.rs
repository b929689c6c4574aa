//! Conversions between terms and plain values.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use exla_compute::DType;
use rustler::types::tuple::{get_tuple, make_tuple};
use rustler::{Atom, Binary, Decoder, Encoder, Env, NifResult, Term};
use smallvec::SmallVec;

use crate::error::Error;
use crate::limits::RANK;
use crate::pjrt::{Shape, Value, XlaOption};

rustler::atoms! { f, s, shape, token, type_ = "type" }

/// It is decoded from an `%EXLA.Typespec{}`, and encoded as `{type, shape}`.
pub struct Typespec(pub Shape);

impl<'a> Decoder<'a> for Typespec {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        let fields = || {
            let mut dims = SmallVec::<[i64; 4]>::new();
            for dim in get_tuple(term.map_get(shape()).ok()?).ok()? {
                dims.push(dim.decode().ok()?);
            }
            Some((dtype(term.map_get(type_()).ok()?)?, dims))
        };
        let (dtype, dims) = fields().ok_or_else(|| expected("a valid typespec", term))?;
        if dims.len() > RANK {
            return Err(Error::Argument(format!("a tensor has over {RANK} dimensions")).into());
        }
        Ok(Self(Shape::new(dtype, &dims).map_err(Error::from)?))
    }
}

pub fn dtype(term: Term) -> Option<DType> {
    if token() == term {
        return Some(DType::Token);
    }
    let (kind, bits): (Term, usize) = term.decode().ok()?;
    // The commonest are spared a string, which shows in the time of a small operation.
    match kind.decode::<Atom>().ok()? {
        known if known == f() => DType::named("f", bits),
        known if known == s() => DType::named("s", bits),
        _ => DType::named(&kind.atom_to_string().ok()?, bits),
    }
}

impl Encoder for Typespec {
    fn encode<'a>(&self, env: Env<'a>) -> Term<'a> {
        let dtype = self.0.dtype();
        let kind = Atom::from_str(env, dtype.kind()).expect("a short name").encode(env);
        let type_ = if dtype == DType::Token { kind } else { (kind, dtype.bits()).encode(env) };
        let dims: Vec<_> = self.0.dims().iter().map(|dim| dim.encode(env)).collect();
        (type_, make_tuple(env, &dims)).encode(env)
    }
}

impl<'a> Decoder<'a> for Value {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        (term.decode().map(Self::Bool))
            .or_else(|_| term.decode().map(Self::Int))
            .or_else(|_| term.decode().map(Self::Float))
            .or_else(|_| term.decode().map(Self::String))
            .or_else(|_| term.decode().map(Self::Ints))
            .map_err(|_| expected("a boolean, number, string or list of integers", term))
    }
}

impl Encoder for Value {
    fn encode<'a>(&self, env: Env<'a>) -> Term<'a> {
        match self {
            Self::Bool(value) => value.encode(env),
            Self::Int(value) => value.encode(env),
            // The VM has no infinities.
            Self::Float(value) => value.is_finite().then_some(value).encode(env),
            Self::String(value) => value.encode(env),
            Self::Ints(value) => value.encode(env),
        }
    }
}

impl<'a> Decoder<'a> for XlaOption {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        (term.decode().map(Self::Bool))
            .or_else(|_| term.decode().map(Self::Int))
            .or_else(|_| term.decode().map(Self::Float))
            .or_else(|_| term.decode().map(Self::String))
            .map_err(|_| expected("an XLA option to be a boolean, number or string", term))
    }
}

pub fn path<'a>(binary: &'a Binary) -> &'a Path {
    Path::new(OsStr::from_bytes(binary))
}

pub fn expected(what: &str, found: Term) -> rustler::Error {
    let found: String = format!("{found:?}").chars().take(200).collect();
    Error::Argument(format!("expected {what}, got: {found}")).into()
}
