//! Dividing work among the threads of XLA's pool.

use parking_lot::Mutex;

use super::working_memory::{current_run, on_behalf_of};
use crate::pjrt::ffi::Call;

/// The threads that a piece of work may use. Inside a parallel loop that is only its own.
#[derive(Clone, Copy)]
pub struct Threads<'a>(Option<&'a Call<'a>>);

impl<'a> Threads<'a> {
    pub const ONE: Self = Self(None);

    pub fn of(call: &'a Call) -> Self {
        Self(Some(call))
    }

    /// How many parts to cut `work` into, if one of less than `least` is not worth a thread.
    pub fn parts(self, work: usize, least: usize) -> usize {
        (work / least).clamp(1, self.0.map_or(1, Call::cores))
    }

    /// As `parts`, but several for each thread, so that one that starts late holds nobody up.
    pub fn tasks(self, work: usize, least: usize) -> usize {
        match self.parts(work, least) {
            1 => 1,
            parts => (work / least).min(8 * parts),
        }
    }

    pub fn each<T: Send>(self, items: impl Iterator<Item = T>, task: impl Fn(T) + Sync) {
        let Some(call) = self.0 else { return items.for_each(task) };
        let items: Vec<_> = items.map(|item| Mutex::new(Some(item))).collect();
        let run = current_run();
        call.for_each(items.len(), |index| {
            let item = items[index].lock().take();
            on_behalf_of(run, || item.map(&task));
        });
    }
}
