//! A reference to a resource, which may have outlived it on its way through another node.

use std::ops::Deref;

use rustler::{Decoder, NifResult, Resource, Term};

use super::terms;
use crate::error::Error;

pub trait Handle: Resource {
    const NOUN: &str;
    /// How to store such a thing, for those who have stored its reference.
    const ADVICE: &str = "";
    type Target;

    fn target(&self) -> &Self::Target;
}

pub struct Live<'a, H: Handle>(pub &'a H::Target);

impl<'a, H: Handle> Decoder<'a> for Live<'a, H> {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        match term.decode::<&H>() {
            Ok(handle) => Ok(Self(handle.target())),
            Err(_) if term.is_ref() => {
                Err(Error::Collected { noun: H::NOUN, advice: H::ADVICE }.into())
            }
            Err(_) => Err(terms::expected(&format!("the reference of a live {}", H::NOUN), term)),
        }
    }
}

impl<H: Handle> Deref for Live<'_, H> {
    type Target = H::Target;

    fn deref(&self) -> &H::Target {
        self.0
    }
}
