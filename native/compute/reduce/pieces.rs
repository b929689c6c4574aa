//! Dividing a result among the threads, and each thread's share into pieces that fit its cache.

use crate::context::Threads;

/// Fewer elements are read before another thread has woken up.
const MIN_TASK: usize = 1 << 16;

/// Neighbouring cells of one row of a result.
pub struct Piece<'a, T> {
    pub row: usize,
    pub column: usize,
    pub cells: &'a mut [T],
}

/// A result as rows of `columns` cells, each of `depth` elements. A piece has at most `most` cells.
#[derive(Clone, Copy)]
pub struct Grid {
    pub columns: usize,
    pub depth: usize,
    pub most: usize,
}

pub struct Pieces<'a, T> {
    grid: Grid,
    next: usize,
    rest: &'a mut [T],
}

impl Grid {
    /// Gives each task its pieces of `out`, for all of which `work` elements are read.
    pub fn share<T: Send>(
        self,
        threads: Threads,
        work: usize,
        out: &mut [T],
        task: impl Fn(Pieces<T>) + Sync,
    ) {
        // The less of each row a task reads, the less of it the processor fetches ahead.
        let cells = out.len() / self.depth;
        let tasks = if cells > self.columns {
            threads.tasks(work, MIN_TASK)
        } else {
            threads.parts(work, MIN_TASK).min(out.len().div_ceil(64))
        };
        let step = cells.div_ceil(tasks);
        let shares = out.chunks_mut(step * self.depth).enumerate();
        threads.each(shares, |(index, rest)| task(Pieces { grid: self, next: index * step, rest }));
    }
}

impl<'a, T> Iterator for Pieces<'a, T> {
    type Item = Piece<'a, T>;

    #[inline(always)]
    fn next(&mut self) -> Option<Piece<'a, T>> {
        let Grid { columns, depth, most } = self.grid;
        let row = self.next / columns;
        let column = self.next % columns;
        let count = (columns - column).min(most);
        let cells = self.rest.split_off_mut(..(count * depth).min(self.rest.len()))?;
        self.next += count;
        (!cells.is_empty()).then_some(Piece { row, column, cells })
    }
}
