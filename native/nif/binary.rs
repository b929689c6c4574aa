//! Binaries whose memory a buffer shares, and binaries that point into a buffer.

use std::ops::Deref;

use rustler::{Binary, Env, NewBinary, OwnedEnv, Resource, ResourceArc};

use crate::pjrt::HostMemory;
use crate::runtime::{Contents, HostData};

/// A read below this size is copied, so that it does not keep its buffer's memory alive.
const COPY_BELOW: usize = 4096;

/// A binary kept alive by an environment of its own.
pub struct PinnedBinary {
    _owner: OwnedEnv,
    bytes: *const [u8],
}

// SAFETY: the bytes are immutable, and a process-independent environment may be freed anywhere.
unsafe impl Send for PinnedBinary {}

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

impl HostData for Binary<'_> {
    type Pinned = PinnedBinary;

    fn pin(&self) -> Option<PinnedBinary> {
        let owner = OwnedEnv::new();
        let bytes = owner.run(|env| {
            let copy = Binary::from_term(self.to_term(env)).ok()?;
            Some(copy.as_slice() as *const [u8])
        })?;
        // A binary on the process heap, or at a bit offset, has been copied instead of shared.
        std::ptr::eq(bytes, self.as_slice()).then_some(PinnedBinary { _owner: owner, bytes })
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

pub fn copy_of<'a>(env: Env<'a>, bytes: &[u8]) -> Binary<'a> {
    let mut binary = NewBinary::new(env, bytes.len());
    binary.copy_from_slice(bytes);
    binary.into()
}
