//! The columns of matrices as signals, a strip of them at a time.

use std::ops::Range;

use crate::context::Threads;
use crate::dtype::Element;
use crate::matrix::MatrixMut;

/// So many columns share their lines of the cache.
const WIDEST: usize = 16;

#[derive(Clone, Copy)]
pub struct Strips {
    pub width: usize,
    columns: usize,
    count: usize,
}

impl Strips {
    pub fn new(threads: Threads, matrices: usize, columns: usize) -> Self {
        let width = (matrices * columns).div_ceil(threads.count()).min(columns).min(WIDEST);
        Self { width, columns, count: matrices * columns.div_ceil(width) }
    }

    /// Of each of so many tasks, the matrix and the columns of each strip.
    pub fn shares(
        self,
        tasks: usize,
    ) -> impl Iterator<Item = impl Iterator<Item = (usize, Range<usize>)>> {
        let Self { width, columns, count } = self;
        let across = columns.div_ceil(width);
        let share = count.div_ceil(tasks);
        (0..count).step_by(share).map(move |first| {
            (first..count.min(first + share)).map(move |strip| {
                let left = strip % across * width;
                (strip / across, left..columns.min(left + width))
            })
        })
    }
}

/// Makes one row of a strip the point with this index of each signal, of `length` points.
#[inline(always)]
pub fn read_row<T: Copy>(row: &[T], index: usize, signals: &mut [T], length: usize) {
    signals[index..].iter_mut().step_by(length).zip(row).for_each(|(to, &x)| *to = x);
}

/// Fills the columns of a strip from signals of `length` points.
pub fn write<T: Element>(signals: &[T], length: usize, mut out: MatrixMut) {
    for index in 0..out.sizes()[0] {
        let points = signals[index..].iter().step_by(length);
        out.row(index).iter_mut().zip(points).for_each(|(to, &point)| *to = point);
    }
}
