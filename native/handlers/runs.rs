//! How a kernel finds its run, of which XLA gives it only the launch id.

use std::sync::Arc;

use exla_compute::memory::Memory;
use parking_lot::Mutex;

use crate::pjrt::ffi::Call;

/// What kernels may ask of a run in progress.
pub trait RunState: Memory + Send {
    fn is_cancelled(&self) -> bool;
}

/// With their launch ids. There is at most one for each lane, so a search is short.
static RUNNING: Mutex<Vec<(i64, Arc<dyn RunState>)>> = Mutex::new(Vec::new());

pub fn find(call: &Call) -> Option<Arc<dyn RunState>> {
    let launch_id = call.launch_id().ok()?;
    RUNNING.lock().iter().find(|(id, _)| *id == launch_id).map(|(_, run)| run.clone())
}

/// The run can be found until this is dropped.
pub struct Announced(Arc<dyn RunState>);

pub fn announce(launch_id: i32, run: Arc<dyn RunState>) -> Announced {
    RUNNING.lock().push((launch_id.into(), run.clone()));
    Announced(run)
}

impl Drop for Announced {
    fn drop(&mut self) {
        RUNNING.lock().retain(|(_, run)| !Arc::ptr_eq(run, &self.0));
    }
}
