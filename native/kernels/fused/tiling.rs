//! Divides a product with weights among the threads, and applies a formula to each part while
//! it is still in the cache. Products and convolutions differ only in where their rows start.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use smallvec::SmallVec;

use super::formula::Formula;
use super::matrix::Matrix;
use super::operands::{Results, Stack};
use super::scratch::Scratch;
use super::strips::{Multiplier, TILE_ROWS};
use crate::kernels::packed::{self, Form, Keep};
use crate::kernels::threads::Threads;
use crate::pjrt::ffi::Call;

/// Fewer multiplications are done before another thread has joined in.
const MIN_TASK: usize = 1 << 19;
/// Reading a weight from memory takes as long as this many multiplications.
const READ_COST: usize = 6;
/// A task has this many columns or a multiple, which suits every tile.
const WIDTH: usize = 64;
/// A single row is read fastest in long runs, so its tasks are few and up to this wide.
const ROW_WIDTH: usize = 16 * WIDTH;
const HEIGHT: usize = 11 * TILE_ROWS;
/// Of a task that packs its own columns or is shallow, which would spend too long on setting out.
const TALL: usize = 4 * HEIGHT;
const SHALLOW: usize = 256;

pub struct Tiling<'a, Start> {
    pub multiplier: Multiplier<'a>,
    pub rows: usize,
    pub words: &'a [f32],
    /// Where in `words` a row starts.
    pub start: Start,
    /// Of each row, if the words are integers.
    pub extents: &'a [f32],
    pub weights: Stack<'a>,
    pub keep: Keep,
    pub formula: Formula,
    pub others: Vec<Stack<'a>>,
    pub results: Results<'a>,
}

impl<Start: Fn(usize) -> usize + Sync> Tiling<'_, Start> {
    pub fn run(self, call: &Call) {
        let (multiplier, weights) = (&self.multiplier, self.weights.matrix(0));
        let (sizes @ [depth, columns], strides) = (weights.sizes(), weights.strides());
        let (format, strip) = (multiplier.format() as usize, multiplier.strip_columns());
        let form = Form([
            format,
            strip,
            weights.number() as usize,
            sizes[0],
            sizes[1],
            strides[0],
            strides[1],
            0,
        ]);
        let size = multiplier.packed_size(columns);
        let kept = packed::copy_of(call, self.weights.bytes, form, self.keep, size, |strips| {
            let parts = strips.chunks_mut(multiplier.packed_size(WIDTH)).enumerate();
            Threads::of(call).each(parts, |(index, strips)| {
                multiplier.pack(weights.part(&(0..depth), &part(index, WIDTH, columns)), strips);
            });
        });

        let most_rows = if kept.is_none() || depth <= SHALLOW { TALL } else { HEIGHT };
        let (height, width) = self.task_size(call, most_rows);
        let (down, across) = (self.rows.div_ceil(height), columns.div_ceil(width));
        let others: SmallVec<[_; 8]> = self.others.iter().map(|stack| stack.matrix(0)).collect();
        call.for_each(down * across, |task| {
            // A thread takes neighbouring tasks, which then share their part of the larger factor.
            let (row, column) = if self.rows > columns {
                (task / across, task % across)
            } else {
                (task % down, task / down)
            };
            let (rows, columns) = (part(row, height, self.rows), part(column, width, columns));
            let bytes = multiplier.packed_size(columns.start)..multiplier.packed_size(columns.end);
            match &kept {
                Some(kept) => self.task(&rows, &columns, &kept.bytes()[bytes], &others),
                None => {
                    let mut strips = Scratch::new(bytes.len() / size_of::<f32>());
                    let strips = cast_slice_mut(&mut strips);
                    multiplier.pack(weights.part(&(0..depth), &columns), strips);
                    self.task(&rows, &columns, strips, &others);
                }
            }
        });
    }

    fn task_size(&self, call: &Call, most_rows: usize) -> (usize, usize) {
        let [depth, columns] = self.weights.matrix(0).sizes();
        let work = |rows: usize, columns: usize| (rows + READ_COST) * depth * columns;
        let threads = Threads::of(call).parts(work(self.rows, columns), MIN_TASK);
        if self.rows == 1 {
            let width = columns.div_ceil(threads).min(ROW_WIDTH);
            return (1, width.next_multiple_of(self.multiplier.strip_columns()));
        }
        let mut down = self.rows.div_ceil(most_rows);
        if columns.div_ceil(WIDTH) < threads {
            down = down.next_multiple_of(threads);
        }
        let height = self.rows.div_ceil(down).next_multiple_of(TILE_ROWS).min(self.rows);
        (height, WIDTH * (MIN_TASK / work(height, WIDTH)).clamp(1, 8))
    }

    fn task(&self, rows: &Range<usize>, columns: &Range<usize>, strips: &[u8], others: &[Matrix]) {
        let starts: SmallVec<[_; 128]> = rows.clone().map(&self.start).collect();
        let stride = columns.len().next_multiple_of(self.multiplier.strip_columns());
        let mut sums = Scratch::new(rows.len() * stride);
        // SAFETY: each task has a part of its own.
        let mut out = unsafe { self.results.part(0, rows, columns) };
        let left = (self.words, &starts[..]);

        let is_plain = rows.len() > 1 && columns.len() == stride && self.extents.is_empty();
        if is_plain
            && let Some(mut chain) = self.formula.as_chain(others, (rows, columns), &mut out)
        {
            return self.multiplier.multiply(left, strips, &mut sums, |tile| chain.apply(tile));
        }

        let far = others.iter().filter(|other| other.has_own_rows());
        let far: SmallVec<[_; 2]> = far.map(|other| other.part(rows, columns)).collect();
        self.multiplier.multiply(left, strips, &mut sums, |tile| {
            let across = tile.columns.start..tile.columns.end.min(columns.len());
            out.prefetch(&tile.rows, &across);
            far.iter().for_each(|other| other.prefetch(&tile.rows, &across));
        });
        if !self.extents.is_empty() {
            self.multiplier.rescale(&self.extents[rows.clone()], strips, &mut sums);
        }
        let product = Matrix::of_floats(&sums, [rows.len(), columns.len()], stride);
        self.formula.apply(product, others.iter().copied(), (rows, columns), out);
    }
}

fn part(index: usize, size: usize, total: usize) -> Range<usize> {
    index * size..total.min((index + 1) * size)
}
