//! Memory that an operation's caller has a say in: working memory, and packed copies of operands.

use std::cell::Cell;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::error::Result;

pub trait Memory: Sync {
    /// Counts that many bytes against the caller's limits, until the result is dropped.
    fn reserve(&self, bytes: usize) -> Result<Box<dyn Send + Sync>>;

    /// The copy of `operand` that is wanted, if the caller keeps one. When it is time to make it,
    /// `fill` is given zeros to write it over.
    fn packed_copy(&self, operand: &[u8], wanted: Wanted, fill: Fill) -> Option<Arc<Packed>>;
}

/// Names a layout. It must tell apart any two copies that could be made of the same bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Form(pub [usize; 8]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// From the second time that an operand is asked for in a form. So weights that change at
    /// every step are never copied.
    WhenReused,
    AtOnce,
}

#[derive(Clone, Copy)]
pub struct Wanted {
    pub form: Form,
    pub keep: Keep,
    /// In bytes.
    pub size: usize,
}

pub type Fill<'a> = &'a mut dyn FnMut(&mut [u8]);

/// A copy. It never changes.
pub struct Packed(Box<dyn Deref<Target = [u8]> + Send + Sync>);

impl Packed {
    pub fn new(bytes: impl Deref<Target = [u8]> + Send + Sync + 'static) -> Self {
        Self(Box::new(bytes))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Working memory, which is counted until this is dropped.
#[derive(Default)]
pub(crate) struct Charge(
    #[allow(dead_code, reason = "held for its drop")] Option<Box<dyn Send + Sync>>,
);

impl Charge {
    /// Less than this is not worth a lock.
    const LEAST: usize = 1 << 20;

    pub fn of(bytes: usize) -> Result<Self> {
        with_current(|memory| {
            let memory = memory.filter(|_| bytes >= Self::LEAST);
            memory.map(|memory| memory.reserve(bytes)).transpose().map(Self)
        })
    }
}

thread_local! {
    /// Whom this thread is working for. Any function deep in a decomposition may allocate.
    static CURRENT: Cell<Option<NonNull<dyn Memory>>> = const { Cell::new(None) };
}

pub(crate) fn charged_to<R>(memory: Option<&dyn Memory>, work: impl FnOnce() -> R) -> R {
    struct Restore(Option<NonNull<dyn Memory>>);

    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0);
        }
    }

    // SAFETY: only the lifetime is erased, and the pointer is taken back before this returns or unwinds.
    let memory =
        unsafe { std::mem::transmute::<Option<&dyn Memory>, Option<NonNull<dyn Memory>>>(memory) };
    let _restore = Restore(CURRENT.replace(memory));
    work()
}

pub(crate) fn with_current<R>(work: impl FnOnce(Option<&dyn Memory>) -> R) -> R {
    // SAFETY: the call of `charged_to` that set the pointer is further up this thread's stack.
    work(CURRENT.get().map(|memory| unsafe { memory.as_ref() }))
}
