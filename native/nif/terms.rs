//! Conversions between terms and plain values.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustler::types::tuple::{get_tuple, make_tuple};
use rustler::{Atom, Binary, Decoder, Encoder, Env, NifResult, Term};
use smallvec::SmallVec;

use crate::error::Error;
use crate::pjrt::{Element, Shape, Value, XlaOption};

rustler::atoms! { shape, token, type_ = "type" }

/// Decodes an `%EXLA.Typespec{}`.
impl<'a> Decoder<'a> for Shape {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        let fields = || {
            let dims = get_tuple(term.map_get(shape()).ok()?).ok()?;
            let dims: Option<SmallVec<[i64; 4]>> =
                dims.iter().map(|dim| dim.decode().ok()).collect();
            Some((element(term.map_get(type_()).ok()?)?, dims?))
        };
        let (element, dims) = fields().ok_or_else(|| expected("a valid typespec", term))?;
        Ok(Shape::new(element, &dims)?)
    }
}

pub fn element(term: Term) -> Option<&'static Element> {
    if token() == term {
        return Element::named("token", 0);
    }
    let (kind, bits): (Term, usize) = term.decode().ok()?;
    Element::named(&kind.atom_to_string().ok()?, bits)
}

/// Encodes `{type, shape}`.
impl Encoder for Shape {
    fn encode<'a>(&self, env: Env<'a>) -> Term<'a> {
        let element = self.element();
        let kind = Atom::from_str(env, element.kind).expect("a short name").encode(env);
        let type_ = if element.is_token() { kind } else { (kind, element.bits).encode(env) };
        let dims: Vec<_> = self.dims().iter().map(|dim| dim.encode(env)).collect();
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
