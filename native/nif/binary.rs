//! Binaries whose memory a buffer shares, and binaries that point into a buffer.

use std::ops::Deref;
use std::sync::Arc;

use rustler::{Binary, Decoder, Env, NewBinary, NifResult, OwnedEnv, Resource, ResourceArc, Term};

use super::terms::Typespec;
use crate::pjrt::HostMemory;
use crate::runtime::host_io::{Incoming, Outgoing};
use crate::runtime::{Contents, HostData};

/// A read below this size is copied, so that it does not keep its buffer's memory alive.
const COPY_BELOW: usize = 4096;

/// A binary kept alive by an environment of its own.
#[derive(Clone)]
pub struct PinnedBinary {
    _owner: Arc<Owner>,
    bytes: *const [u8],
}

struct Owner(OwnedEnv);

// SAFETY: once shared, the environment is only ever dropped.
unsafe impl Sync for Owner {}
// SAFETY: the bytes are immutable, and a process-independent environment may be freed anywhere.
unsafe impl Send for PinnedBinary {}

impl PinnedBinary {
    /// A binary on the process heap, or at a bit offset, is copied. Any other is shared.
    fn new(binary: &Binary) -> NifResult<Self> {
        let owner = Owner(OwnedEnv::new());
        let bytes = owner.0.run(|env| {
            Binary::from_term(binary.to_term(env)).map(|copy| copy.as_slice() as *const [u8])
        })?;
        Ok(Self { _owner: Arc::new(owner), bytes })
    }
}

impl<'a> Decoder<'a> for PinnedBinary {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        Self::new(&term.decode()?)
    }
}

impl Deref for PinnedBinary {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes belong to a term in `_owner`, which is never cleared or collected.
        unsafe { &*self.bytes }
    }
}

// SAFETY: the VM neither moves nor writes a binary that a second environment refers to.
unsafe impl HostMemory for PinnedBinary {
    fn exclusive(&mut self) -> Option<*mut u8> {
        None
    }
}

impl HostData for PinnedBinary {
    type Pinned = Self;

    fn pin(&self) -> Option<Self> {
        Some(self.clone())
    }
}

impl HostData for Binary<'_> {
    type Pinned = PinnedBinary;

    fn pin(&self) -> Option<PinnedBinary> {
        PinnedBinary::new(self).ok().filter(|pinned| std::ptr::eq(pinned.bytes, self.as_slice()))
    }
}

#[rustler::resource_impl]
impl Resource for Contents {}

pub fn from_contents(env: Env, contents: Contents) -> Binary {
    if contents.len() < COPY_BELOW {
        return copy_of(env, &contents);
    }
    ResourceArc::new(contents).make_binary(env, |contents| contents)
}

/// Decodes `{typespec, binary}`.
impl<'a> Decoder<'a> for Incoming {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        let (Typespec(shape), data): (_, Binary) = term.decode()?;
        // A copy of so little costs less than an environment that another thread has to free.
        if data.len() < COPY_BELOW {
            return Ok(Self::new(shape, data.to_vec())?);
        }
        Ok(Self::new(shape, PinnedBinary::new(&data)?)?)
    }
}

/// The value's data, which for a sub-byte type need not be whole bytes.
pub fn from_outgoing(env: Env, Outgoing { shape, data }: Outgoing) -> Term {
    let last_bits = (shape.count() * shape.dtype().bits() % 8) as u8;
    if last_bits == 0 {
        return from_contents(env, data).to_term(env);
    }
    // A NIF can make a bitstring only from the external term format.
    let version = 131;
    let bit_binary = 77;
    let len = (data.len() as u32).to_be_bytes();
    let encoded = [&[version, bit_binary][..], &len, &[last_bits], &data].concat();
    env.binary_to_term(&encoded).expect("a valid encoding").0
}

pub fn copy_of<'a>(env: Env<'a>, bytes: &[u8]) -> Binary<'a> {
    let mut binary = NewBinary::new(env, bytes.len());
    binary.copy_from_slice(bytes);
    binary.into()
}
