//! Divides products with weights among the threads, and applies a formula to each part while
//! it is still in the cache. Products and convolutions differ only in where their rows start.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::cast_slice_mut;
use smallvec::SmallVec;

use super::blocks::{Gemm, Left};
use super::bytes::Extent;
use crate::context::{Context, Threads};
use crate::formula::Formula;
use crate::matrix::Matrix;
use crate::memory::{Form, Keep, Packed, Wanted};
use crate::scratch::Scratch;
use crate::view::{View, ViewMut};

/// Fewer multiplications are done before another thread has joined in.
const MIN_TASK: usize = 1 << 19;
/// Beside so many, a task's time to set out does not count.
const LARGE_TASK: usize = 8 * MIN_TASK;
/// Reading a weight from memory takes as long as this many multiplications.
const READ_COST: usize = 6;
/// A task has this many columns or a multiple, which suits every tile.
const WIDTH: usize = 64;
/// So few rows wait for memory, which is read fastest in long runs. So their tasks are few, and up
/// to this wide: for a single row, and for several.
const FEW_ROWS: usize = 12;
const LONG_RUNS: [usize; 2] = [16 * WIDTH, 6 * WIDTH];
const HEIGHT: usize = 66;
/// Of a task that packs its own columns or is shallow, which would spend too long on setting out.
const TALL: usize = 4 * HEIGHT;
const SHALLOW: usize = 256;
/// The bytes of weights that all threads can read again and again from the cache that they share.
const CACHED: usize = 4 << 20;
/// A result with more rows than a task's `HEIGHT`, and so many columns, has a page for each row, and
/// goes to memory. That is slow unless a task writes few rows at a time, and long runs of each.
const FAR_ROWS: usize = 16 << 10;

#[derive(Clone, Copy)]
pub enum Weights<'a> {
    /// One matrix, and when to keep its panels, if at all.
    Plain(&'a View<'a>, Option<Keep>),
    /// The panels of a matrix of these sizes.
    Packed(&'a [u8], [usize; 2]),
}

/// The left factor of some products.
pub struct Tasks<'a, Start, Extents> {
    pub rows: usize,
    pub words: &'a [f32],
    /// Where in `words` a row starts.
    pub start: Start,
    /// Of a row, if the words are integers.
    pub extent: Extents,
}

pub struct Product<'a> {
    pub gemm: Gemm<'a>,
    pub weights: Weights<'a>,
    pub formula: &'a Formula,
    pub others: &'a [Matrix<'a>],
    pub result: &'a ViewMut<'a>,
}

impl Product<'_> {
    fn sizes(&self) -> [usize; 2] {
        match self.weights {
            Weights::Plain(view, _) => view.matrix(0).sizes(),
            Weights::Packed(_, sizes) => sizes,
        }
    }

    fn packed_copy(&self, context: Context) -> Option<Arc<Packed>> {
        let Weights::Plain(view, Some(keep)) = self.weights else { return None };
        let weights = view.matrix(0);
        let [depth, columns] = weights.sizes();
        let [down, across] = weights.strides();
        let microkernel = std::ptr::from_ref(self.gemm.microkernel()).addr();
        let form =
            Form([microkernel, weights.dtype() as usize, depth, columns, down, across, 0, 0]);
        let wanted = Wanted { form, keep, size: self.gemm.packed_size(columns) };
        let fill = &mut |panels: &mut [u8]| pack(context.threads, &self.gemm, weights, panels);
        context.packed_copy(view.bytes, wanted, fill)
    }
}

/// How the results are cut. A task has the same share of the columns of each.
struct Grid {
    height: usize,
    across: usize,
    /// Its columns are a multiple of this.
    unit: usize,
}

impl<Start, Extents> Tasks<'_, Start, Extents>
where
    Start: Fn(usize) -> usize + Sync,
    Extents: Fn(usize) -> Option<Extent> + Sync,
{
    /// Each task takes the products in order. So one may read the result of an earlier one that is as wide.
    pub fn run(self, context: Context, products: &[Product]) {
        let copies: SmallVec<[_; 4]> = products.iter().map(|x| x.packed_copy(context)).collect();
        let weights = products.iter().zip(&copies).map(|(product, copy)| match copy {
            Some(copy) => Weights::Packed(copy.bytes(), product.sizes()),
            None => product.weights,
        });
        let weights: SmallVec<[_; 4]> = weights.collect();

        let [depth, _] = products[0].sizes();
        let mut most_rows = if depth <= SHALLOW { TALL } else { HEIGHT };
        for weights in &weights {
            match weights {
                Weights::Packed(panels, _) => context.threads.note_weights(panels),
                Weights::Plain(..) => most_rows = TALL,
            }
        }
        let all_columns: usize = products.iter().map(|product| product.sizes()[1]).sum();
        let Grid { height, across, unit } = self.grid(context.threads, products, most_rows);
        let down = self.rows.div_ceil(height);
        // A thread takes neighbouring tasks, which then share their part of the larger factor.
        // If the weights stay cached, it rather keeps the rows that it had in the kernel before.
        let size: usize = products.iter().map(|x| x.gemm.packed_size(x.sizes()[1])).sum();
        let by_rows =
            self.rows > all_columns || (size <= CACHED && down >= context.threads.count());

        context.threads.for_each(down * across, |task| {
            let (row, column) =
                if by_rows { (task / across, task % across) } else { (task % down, task / down) };
            let rows = part(row, height, self.rows);
            for (product, &weights) in products.iter().zip(&weights) {
                let [_, all] = product.sizes();
                let edge = |index: usize| all.min(all.div_ceil(unit) * index / across * unit);
                let columns = edge(column)..edge(column + 1);
                if !columns.is_empty() {
                    self.part(product, weights, &rows, &columns);
                }
            }
        });
    }

    fn grid(&self, threads: Threads, products: &[Product], most_rows: usize) -> Grid {
        let [depth, _] = products[0].sizes();
        let widths = || products.iter().map(|product| product.sizes()[1]);
        let widest = widths().max().expect("there is a product");
        let work = |rows: usize, columns: usize| (rows + READ_COST) * depth * columns;
        let threads = threads.parts(work(self.rows, widths().sum()), MIN_TASK);
        if self.rows == 1 || (self.rows <= FEW_ROWS && most_rows == HEIGHT) {
            let panels = products.iter().map(|product| product.gemm.microkernel().columns);
            let width = LONG_RUNS[usize::from(self.rows > 1)];
            let across = widest.div_ceil(width).next_multiple_of(threads);
            return Grid { height: self.rows, across, unit: panels.max().unwrap_or(WIDTH) };
        }
        let is_far = widest >= FAR_ROWS && self.rows > HEIGHT && depth <= SHALLOW;
        let mut down = self.rows.div_ceil(if is_far { HEIGHT } else { most_rows });
        if widest.div_ceil(WIDTH) < threads {
            down = down.next_multiple_of(threads);
        }
        let tile = products[0].gemm.microkernel().rows;
        let height = self.rows.div_ceil(down).next_multiple_of(tile).min(self.rows);
        // Wide tasks set out less often, and several for each thread let all end together.
        let width = WIDTH * if is_far { 8 } else { (LARGE_TASK / work(height, WIDTH)).clamp(1, 8) };
        let enough = (4 * (threads - 1)).div_ceil(down).next_multiple_of(threads);
        let across = widest.div_ceil(width).max(enough.min(widest.div_ceil(WIDTH)));
        Grid { height, across, unit: WIDTH }
    }

    fn part(
        &self,
        product: &Product,
        weights: Weights,
        rows: &Range<usize>,
        columns: &Range<usize>,
    ) {
        let gemm = &product.gemm;
        let bytes = gemm.packed_size(columns.start)..gemm.packed_size(columns.end);
        match weights {
            Weights::Packed(panels, _) => self.multiply(product, rows, columns, &panels[bytes]),
            Weights::Plain(view, _) => {
                let mut panels = Scratch::new(bytes.len() / size_of::<f32>());
                let panels = cast_slice_mut(&mut panels);
                gemm.pack(view.matrix(0).part(&(0..product.sizes()[0]), columns), panels);
                self.multiply(product, rows, columns, panels);
            }
        }
    }

    fn multiply(
        &self,
        product: &Product,
        rows: &Range<usize>,
        columns: &Range<usize>,
        panels: &[u8],
    ) {
        let Product { ref gemm, formula, others, result, .. } = *product;
        let extent = |row: usize| (self.extent)(rows.start + row);
        let mut remainders = SmallVec::<[_; 64]>::new();
        let mut starts = SmallVec::<[_; 512]>::new();
        let mut factors = SmallVec::<[_; 512]>::new();
        remainders
            .extend((0..rows.len()).filter(|&row| extent(row).is_some_and(|x| x.has_remainder)));
        starts.extend(remainders.iter().map(|row| (self.start)(rows.start + row) + gemm.length()));
        starts.extend(rows.clone().map(&self.start));
        let extents = remainders.iter().copied().chain(0..rows.len()).map_while(extent);
        factors.extend(extents.map(|extent| extent.size).map(gemm.factors()));
        let stride = columns.len().next_multiple_of(gemm.microkernel().columns);
        let mut sums = Scratch::new(starts.len() * stride);
        // SAFETY: each task has a part of its own.
        let mut out = unsafe { result.part(0, rows, columns) };
        let left =
            Left { words: self.words, starts: &starts, factors: &factors, remainders: &remainders };

        let is_plain = rows.len() > 1 && columns.len() == stride;
        if is_plain
            && let Some(mut epilogue) =
                formula.in_registers(gemm.microkernel().needs, others, (rows, columns), &mut out)
        {
            return gemm.multiply(left, panels, &mut sums, |tile| epilogue.apply(tile));
        }

        let far = others.iter().filter(|other| other.has_own_rows());
        let far: SmallVec<[_; 2]> = far.map(|other| other.part(rows, columns)).collect();
        gemm.multiply(left, panels, &mut sums, |tile| {
            let across = tile.columns.start..tile.columns.end.min(columns.len());
            out.prefetch(&tile.rows, &across);
            far.iter().for_each(|other| other.prefetch(&tile.rows, &across));
        });
        let sums = &sums[remainders.len() * stride..];
        let sums = Matrix::of_floats(sums, [rows.len(), columns.len()], stride);
        formula.apply(sums, others.iter().copied(), (rows, columns), out);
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
