//! Copies of a run's arguments in the layouts that kernels want, made once and kept.
//!
//! Kernels know nothing of buffers, so the runtime [`offer`]s each run's [`Arguments`] to them.

use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::Result;
use crate::pjrt::ffi::Call;

/// Names a layout. It must tell apart any two copies that could be made of the same bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Form(pub [usize; 8]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// From the second time that a buffer is asked for in a form, in the same run or a later one.
    /// So weights that change at every step are never copied.
    WhenReused,
    AtOnce,
}

/// A copy. It never changes.
pub struct Packed(Box<dyn Deref<Target = [u8]> + Send + Sync>);

impl Packed {
    pub fn new(bytes: impl Deref<Target = [u8]> + Send + Sync + 'static) -> Self {
        Self(Box::new(bytes))
    }

    /// They start at a multiple of 64.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// The copy of `operand` in `form`. If it is time to make one, `fill` is given `size` zeros to
/// write it over. No lock is held meanwhile, and whoever else asks gets `None` rather than wait.
///
/// There is a copy only of the whole of an argument of the run that is not donated to it and
/// has no pointer, and only if it fits within the client's limits.
pub fn copy_of(
    call: &Call,
    operand: &[u8],
    form: Form,
    keep: Keep,
    size: usize,
    fill: impl FnOnce(&mut [u8]),
) -> Option<Arc<Packed>> {
    let arguments = offered_by(call.launch_id().ok()?)?;
    let mut fill = Some(fill);
    let mut fill_once = |bytes: &mut [u8]| fill.take().expect("a copy is filled once")(bytes);
    arguments.copy_of(operand, Wanted { form, keep, size }, &mut fill_once)
}

#[derive(Clone, Copy)]
pub struct Wanted {
    pub form: Form,
    pub keep: Keep,
    pub size: usize,
}

pub type Fill<'a> = &'a mut dyn FnMut(&mut [u8]);

/// Those of a run in progress.
pub trait Arguments: Send + Sync {
    /// Whether the run has been cancelled.
    fn are_abandoned(&self) -> bool;

    /// Counts that many bytes against the client's limits, until the result is dropped.
    fn set_aside(&self, bytes: usize) -> Result<Box<dyn Send + Sync>>;

    /// As [`copy_of`].
    fn copy_of(&self, operand: &[u8], wanted: Wanted, fill: Fill) -> Option<Arc<Packed>>;
}

/// With their launch ids. There is at most one for each lane, so a search is short.
static OFFERED: Mutex<Vec<(i64, Arc<dyn Arguments>)>> = Mutex::new(Vec::new());

pub(super) fn offered_by(launch_id: i64) -> Option<Arc<dyn Arguments>> {
    OFFERED.lock().iter().find(|(id, _)| *id == launch_id).map(|(_, found)| found.clone())
}

/// Lasts until it is dropped.
pub struct Offer(Arc<dyn Arguments>);

pub fn offer(launch_id: i32, arguments: Arc<dyn Arguments>) -> Offer {
    OFFERED.lock().push((launch_id.into(), arguments.clone()));
    Offer(arguments)
}

impl Drop for Offer {
    fn drop(&mut self) {
        OFFERED.lock().retain(|(_, arguments)| !Arc::ptr_eq(arguments, &self.0));
    }
}
