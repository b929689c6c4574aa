//! What an operation may use: threads, instructions and memory.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::Result;
use crate::memory::{self, Fill, Form, Keep, Memory, Packed, Wanted};
use crate::simd::Instructions;

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub(crate) threads: Threads<'a>,
    pub instructions: Instructions,
    /// Whether to take shortcuts also where they do not pay, so that small tests reach them.
    pub lowered: bool,
    memory: Option<&'a dyn Memory>,
}

pub trait ThreadPool {
    /// How many threads work at once, the caller's among them.
    fn size(&self) -> usize;

    /// Calls `task` once with each index below `count`, and returns when all have returned.
    fn for_each(&self, count: usize, task: &(dyn Fn(usize) + Sync));

    /// Hears of the weights that are about to be read, so that idle threads can fetch the next.
    fn note_weights(&self, _weights: &[u8]) {}
}

impl<'a> Context<'a> {
    /// The caller's thread, with no limit on memory and no packed copies.
    #[inline]
    pub fn alone(instructions: Instructions) -> Self {
        Self { threads: Threads::ONE, instructions, lowered: false, memory: None }
    }

    /// Calls `work` with a context. Meanwhile all working memory counts against `memory`.
    pub fn enter<R>(
        pool: &'a dyn ThreadPool,
        instructions: Instructions,
        memory: Option<&'a dyn Memory>,
        work: impl FnOnce(Self) -> R,
    ) -> R {
        memory::charged_to(memory, || {
            work(Self { threads: Threads(Some(pool)), instructions, lowered: false, memory })
        })
    }

    /// Whether `size` is enough for a shortcut that pays from `least` on.
    pub(crate) fn pays(self, size: usize, least: usize) -> bool {
        self.lowered || size >= least
    }

    pub(crate) fn packed_copy(
        self,
        operand: &[u8],
        wanted: Wanted,
        fill: Fill,
    ) -> Option<Arc<Packed>> {
        self.memory?.packed_copy(operand, wanted, fill)
    }

    /// What `look` finds out about an operand. It is kept as a copy of one byte, so it looks only once.
    pub(crate) fn remembered(
        self,
        operand: &[u8],
        form: Form,
        keep: Keep,
        look: impl Fn() -> u8,
    ) -> Option<u8> {
        let wanted = Wanted { form, keep, size: 1 };
        Some(self.packed_copy(operand, wanted, &mut |answer| answer[0] = look())?.bytes()[0])
    }
}

/// The threads that a piece of work may use. Inside a parallel loop that is only its own.
#[derive(Clone, Copy)]
pub struct Threads<'a>(Option<&'a dyn ThreadPool>);

impl Threads<'_> {
    pub const ONE: Self = Self(None);

    pub fn count(self) -> usize {
        self.0.map_or(1, ThreadPool::size)
    }

    /// How many parts to cut `work` into, if one of less than `least` is not worth a thread.
    pub fn parts(self, work: usize, least: usize) -> usize {
        (work / least).clamp(1, self.count())
    }

    /// As `parts`, but several for each thread, so that one that starts late holds nobody up.
    pub fn tasks(self, work: usize, least: usize) -> usize {
        match self.parts(work, least) {
            1 => 1,
            parts => (work / least).min(8 * parts),
        }
    }

    pub fn note_weights(self, weights: &[u8]) {
        self.0.inspect(|pool| pool.note_weights(weights));
    }

    pub fn for_each(self, count: usize, task: impl Fn(usize) + Sync) {
        let Some(pool) = self.0.filter(|_| count > 1) else { return (0..count).for_each(task) };
        memory::with_current(|memory| {
            pool.for_each(count, &|index| memory::charged_to(memory, || task(index)));
        });
    }

    pub fn each<T: Send>(self, items: impl Iterator<Item = T>, task: impl Fn(T) + Sync) {
        if self.0.is_none() {
            return items.for_each(task);
        }
        let items: Vec<_> = items.map(|item| Mutex::new(Some(item))).collect();
        self.for_each(items.len(), |index| {
            let item = items[index].lock().take();
            task(item.expect("each index comes once"));
        });
    }

    /// All tasks run, also after one has failed.
    pub fn try_each<T: Send>(
        self,
        items: impl Iterator<Item = T>,
        task: impl Fn(T) -> Result<()> + Sync,
    ) -> Result<()> {
        let outcome = Mutex::new(Ok(()));
        self.each(items, |item| {
            if let Err(error) = task(item) {
                *outcome.lock() = Err(error);
            }
        });
        outcome.into_inner()
    }
}
