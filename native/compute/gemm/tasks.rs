//! Divides a product with weights among the threads, and applies a formula to each part while
//! it is still in the cache. Products and convolutions differ only in where their rows start.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use smallvec::SmallVec;

use super::blocks::{Gemm, Left};
use super::bytes::Extent;
use crate::context::{Context, Threads};
use crate::formula::Formula;
use crate::matrix::Matrix;
use crate::memory::{Form, Keep, Wanted};
use crate::scratch::Scratch;
use crate::view::{View, ViewMut};

/// Fewer multiplications are done before another thread has joined in.
const MIN_TASK: usize = 1 << 19;
/// Reading a weight from memory takes as long as this many multiplications.
const READ_COST: usize = 6;
/// A task has this many columns or a multiple, which suits every tile.
const WIDTH: usize = 64;
/// A single row is read fastest in long runs, so its tasks are few and up to this wide.
const ROW_WIDTH: usize = 16 * WIDTH;
const HEIGHT: usize = 66;
/// Of a task that packs its own columns or is shallow, which would spend too long on setting out.
const TALL: usize = 4 * HEIGHT;
const SHALLOW: usize = 256;

pub enum Weights<'a> {
    /// One matrix, and when to keep its panels, if at all.
    Plain(&'a View<'a>, Option<Keep>),
    /// The panels of a matrix of these sizes.
    Packed(&'a [u8], [usize; 2]),
}

pub struct Tasks<'a, Start> {
    pub gemm: Gemm<'a>,
    pub rows: usize,
    pub words: &'a [f32],
    /// Where in `words` a row starts.
    pub start: Start,
    /// Of each row, if the words are integers.
    pub extents: &'a [Extent],
    pub weights: Weights<'a>,
    pub formula: &'a Formula,
    pub others: &'a [Matrix<'a>],
    pub result: &'a ViewMut<'a>,
}

impl<Start: Fn(usize) -> usize + Sync> Tasks<'_, Start> {
    pub fn run(self, context: Context) {
        let [depth, columns] = self.sizes();
        let gemm = &self.gemm;
        let copy = match self.weights {
            Weights::Plain(view, Some(keep)) => {
                let fill =
                    &mut |panels: &mut [u8]| pack(context.threads, gemm, view.matrix(0), panels);
                context.packed_copy(view.bytes, self.wanted(view.matrix(0), keep), fill)
            }
            _ => None,
        };
        let weights = match &copy {
            Some(copy) => &Weights::Packed(copy.bytes(), [depth, columns]),
            None => &self.weights,
        };

        if let Weights::Packed(panels, _) = weights {
            context.threads.note_weights(panels);
        }
        let is_packed = matches!(weights, Weights::Packed(..));
        let most_rows = if !is_packed || depth <= SHALLOW { TALL } else { HEIGHT };
        let (height, width) = self.task_size(context.threads, most_rows);
        let down = self.rows.div_ceil(height);
        let across = columns.div_ceil(width);
        context.threads.for_each(down * across, |task| {
            // A thread takes neighbouring tasks, which then share their part of the larger factor.
            let (row, column) = if self.rows > columns {
                (task / across, task % across)
            } else {
                (task % down, task / down)
            };
            let rows = part(row, height, self.rows);
            let columns = part(column, width, columns);
            let bytes = gemm.packed_size(columns.start)..gemm.packed_size(columns.end);
            match weights {
                Weights::Packed(panels, _) => self.task(&rows, &columns, &panels[bytes]),
                Weights::Plain(view, _) => {
                    let mut panels = Scratch::new(bytes.len() / size_of::<f32>());
                    let panels = cast_slice_mut(&mut panels);
                    gemm.pack(view.matrix(0).part(&(0..depth), &columns), panels);
                    self.task(&rows, &columns, panels);
                }
            }
        });
    }

    fn sizes(&self) -> [usize; 2] {
        match self.weights {
            Weights::Plain(view, _) => view.matrix(0).sizes(),
            Weights::Packed(_, sizes) => sizes,
        }
    }

    fn wanted(&self, weights: Matrix, keep: Keep) -> Wanted {
        let [depth, columns] = weights.sizes();
        let [down, across] = weights.strides();
        let microkernel = std::ptr::from_ref(self.gemm.microkernel()).addr();
        let form =
            Form([microkernel, weights.dtype() as usize, depth, columns, down, across, 0, 0]);
        Wanted { form, keep, size: self.gemm.packed_size(columns) }
    }

    fn task_size(&self, threads: Threads, most_rows: usize) -> (usize, usize) {
        let [depth, columns] = self.sizes();
        let work = |rows: usize, columns: usize| (rows + READ_COST) * depth * columns;
        let threads = threads.parts(work(self.rows, columns), MIN_TASK);
        if self.rows == 1 {
            let width = columns.div_ceil(threads).min(ROW_WIDTH);
            return (1, width.next_multiple_of(self.gemm.microkernel().columns));
        }
        let mut down = self.rows.div_ceil(most_rows);
        if columns.div_ceil(WIDTH) < threads {
            down = down.next_multiple_of(threads);
        }
        let height =
            self.rows.div_ceil(down).next_multiple_of(self.gemm.microkernel().rows).min(self.rows);
        (height, WIDTH * (MIN_TASK / work(height, WIDTH)).clamp(1, 8))
    }

    fn task(&self, rows: &Range<usize>, columns: &Range<usize>, panels: &[u8]) {
        let others = self.others;
        let extents = self.extents.get(rows.clone()).unwrap_or_default();
        let with_remainder = || (0..extents.len()).filter(|&row| extents[row].has_remainder);
        let mut starts: SmallVec<[_; 128]> = rows.clone().map(&self.start).collect();
        let mut factors: SmallVec<[_; 128]> =
            extents.iter().map(|row| self.gemm.factors(row.size)).collect();
        for row in with_remainder() {
            starts.push(starts[row] + self.gemm.length());
            factors.push(factors[row]);
        }
        let stride = columns.len().next_multiple_of(self.gemm.microkernel().columns);
        let mut sums = Scratch::new(starts.len() * stride);
        // SAFETY: each task has a part of its own.
        let mut out = unsafe { self.result.part(0, rows, columns) };
        let left = Left { words: self.words, starts: &starts, factors: &factors };

        let is_plain = rows.len() > 1 && columns.len() == stride && starts.len() == rows.len();
        if is_plain
            && let Some(mut epilogue) = self.formula.in_registers(
                self.gemm.microkernel().needs,
                others,
                (rows, columns),
                &mut out,
            )
        {
            return self.gemm.multiply(left, panels, &mut sums, |tile| epilogue.apply(tile));
        }

        let far = others.iter().filter(|other| other.has_own_rows());
        let far: SmallVec<[_; 2]> = far.map(|other| other.part(rows, columns)).collect();
        self.gemm.multiply(left, panels, &mut sums, |tile| {
            let across = tile.columns.start..tile.columns.end.min(columns.len());
            out.prefetch(&tile.rows, &across);
            far.iter().for_each(|other| other.prefetch(&tile.rows, &across));
        });
        let (sums, remainders) = sums.split_at_mut(rows.len() * stride);
        for (row, remainder) in with_remainder().zip(remainders.chunks(stride)) {
            sums[row * stride..].iter_mut().zip(remainder).for_each(|(sum, more)| *sum += more);
        }
        let product = Matrix::of_floats(sums, [rows.len(), columns.len()], stride);
        self.formula.apply(product, others.iter().copied(), (rows, columns), out);
    }
}

/// Fills all the panels of a matrix.
pub fn pack(threads: Threads, gemm: &Gemm, weights: Matrix, panels: &mut [u8]) {
    let [depth, columns] = weights.sizes();
    threads.each(panels.chunks_mut(gemm.packed_size(WIDTH)).enumerate(), |(index, panels)| {
        gemm.pack(weights.part(&(0..depth), &part(index, WIDTH, columns)), panels);
    });
}

fn part(index: usize, size: usize, total: usize) -> Range<usize> {
    index * size..total.min((index + 1) * size)
}
