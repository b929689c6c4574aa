//! One row times a matrix, as in decoding a token. That waits for memory, so the matrix is read
//! once, in the order in which it lies, and widened in registers.

use std::array::from_fn;

use crate::context::Threads;
use crate::dtype::DType;
use crate::matrix::Matrix;
use crate::scratch::Scratch;
use crate::simd::{Instructions, LINE, MOST_LANES, Vector, Work, prefetch, prefetch_near};
use crate::sums::RUN;

/// Fewer elements are read before another thread has joined in.
pub const MIN_TASK: usize = 1 << 15;
/// Parts that are read side by side. The processor fetches ahead in each, if they lie far apart.
const STREAMS: usize = 4;
/// The bytes by which prefetching into the first-level cache leads.
const AHEAD: usize = 512;
/// Prefetching into the second leads by this many times as much. On some processors the first
/// cannot wait for enough lines at once to keep the memory busy.
const FURTHER: usize = 4;
/// Among rows or columns that are this short and lie further apart, as a head's keys do, it leads by two.
const SHORT: usize = 512;
/// In a column of no more, adding up the lanes would take as long as the rest. The sums of a row
/// of no more are kept in registers.
const SHALLOW: usize = 128;
/// The vectors of such a row that are summed at a time, and the rows by which prefetching leads.
const ACROSS: usize = 4;
const ROWS_AHEAD: usize = 16;

pub fn gemv(
    instructions: Instructions,
    threads: Threads,
    row: &[f32],
    matrix: Matrix,
    out: &mut [f32],
) {
    let [depth, columns] = matrix.sizes();
    assert!(row.len() == depth && out.len() == columns);
    let tasks = threads.parts(depth * columns, MIN_TASK);
    if tasks == 1 {
        by_halves(instructions, row, matrix, out);
    } else if matrix.strides()[1] == 1 {
        gemv_each(instructions, threads, row, &[matrix], out);
    } else {
        let step = columns.div_ceil(tasks).next_multiple_of(STREAMS);
        threads.each(out.chunks_mut(step).enumerate(), |(task, out)| {
            let matrix = matrix.part(&(0..depth), &(task * step..task * step + out.len()));
            instructions.run(Gemv { row, matrix, out });
        });
    }
}

/// As if the matrices stood side by side. If they lie by rows, each thread takes some rows of all.
pub fn gemv_each(
    instructions: Instructions,
    threads: Threads,
    row: &[f32],
    matrices: &[Matrix],
    out: &mut [f32],
) {
    let each = |mut out: &mut [f32], multiply: &dyn Fn(Matrix, &mut [f32])| {
        for &matrix in matrices {
            multiply(matrix, out.split_off_mut(..matrix.sizes()[1]).expect("there is room"));
        }
    };
    let tasks = threads.parts(row.len() * out.len(), MIN_TASK);
    if tasks == 1 || matrices.iter().any(|matrix| matrix.strides()[1] != 1) {
        return each(out, &|matrix, out| gemv(instructions, threads, row, matrix, out));
    }
    let step = row.len().div_ceil(tasks).next_multiple_of(STREAMS);
    let parts = row.len().div_ceil(step);
    let stride = out.len().next_multiple_of(MOST_LANES);
    let mut sums = Scratch::new(parts * stride);
    threads.each(
        row.chunks(step).zip(sums.chunks_mut(stride)).enumerate(),
        |(task, (row, sums))| {
            let rows = task * step..task * step + row.len();
            each(sums, &|matrix, sums| {
                by_halves(instructions, row, matrix.part(&rows, &(0..sums.len())), sums);
            });
        },
    );
    let matrix = Matrix::of_floats(&sums, [parts, out.len()], stride);
    instructions.run(Gemv { row: &vec![1.0; parts], matrix, out });
}

/// Adding up rows is one running sum for each column, so only so many are taken at a time.
fn by_halves(instructions: Instructions, row: &[f32], matrix: Matrix, out: &mut [f32]) {
    let [depth, columns] = matrix.sizes();
    if depth <= RUN || matrix.strides()[1] != 1 {
        return instructions.run(Gemv { row, matrix, out });
    }
    let half = (depth / 2).next_multiple_of(STREAMS);
    let mut back = Scratch::new(columns);
    for (rows, out) in [(0..half, &mut *out), (half..depth, &mut back)] {
        by_halves(instructions, &row[rows.clone()], matrix.part(&rows, &(0..columns)), out);
    }
    out.iter_mut().zip(back.iter()).for_each(|(sum, back)| *sum += back);
}

struct Gemv<'a> {
    row: &'a [f32],
    matrix: Matrix<'a>,
    out: &'a mut [f32],
}

impl Work for Gemv<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector>(self, zero: V) {
        match self.matrix.dtype() {
            DType::F32 => self.of(zero, DType::F32),
            DType::Bf16 => self.of(zero, DType::Bf16),
            DType::F16 => self.of(zero, DType::F16),
            DType::S8 => self.of(zero, DType::S8),
            dtype => self.of(zero, dtype),
        }
    }
}

impl Gemv<'_> {
    /// `dtype` is the matrix's own, given apart to be a constant.
    #[inline(always)]
    fn of<V: Vector>(mut self, zero: V, dtype: DType) {
        let [depth, columns] = self.matrix.sizes();
        let [down, across] = self.matrix.strides().map(|stride| stride * dtype.size());
        let ahead = |length: usize, stride| {
            if length * dtype.size() <= SHORT && stride > SHORT { 2 * stride } else { AHEAD }
        };
        let has_rows = self.matrix.strides()[1] == 1;
        if has_rows && columns <= SHALLOW && columns.is_multiple_of(ACROSS * V::LANES) {
            self.add_narrow(zero, dtype, down);
        } else if has_rows {
            self.out.fill(0.0);
            let apart = depth / STREAMS;
            let ahead = ahead(columns, down);
            for row in 0..apart {
                self.add_rows::<V, STREAMS>(
                    zero,
                    dtype,
                    from_fn(|stream| row + stream * apart),
                    ahead,
                );
            }
            for row in apart * STREAMS..depth {
                self.add_rows(zero, dtype, [row], ahead);
            }
        } else if self.matrix.strides()[0] == 1
            && depth <= SHALLOW
            && depth.is_multiple_of(V::LANES)
            && columns >= V::LANES
        {
            self.dot_shallow(zero, dtype, across);
        } else {
            let apart = columns / STREAMS;
            let ahead = ahead(depth, across);
            for column in 0..apart {
                let columns = from_fn(|stream| column + stream * apart);
                self.dot_columns::<V, STREAMS>(zero, dtype, columns, ahead);
            }
            for column in apart * STREAMS..columns {
                self.dot_columns(zero, dtype, [column], ahead);
            }
        }
    }

    #[inline(always)]
    fn add_rows<V: Vector, const N: usize>(
        &mut self,
        zero: V,
        dtype: DType,
        rows: [usize; N],
        ahead: usize,
    ) {
        let matrix = self.matrix;
        let columns = self.out.len();
        let factors = rows.map(|row| self.row[row]);
        let starts = rows.map(|row| matrix.address(row, 0));
        let whole = columns - columns % (2 * V::LANES);
        for pair in (0..whole).step_by(2 * V::LANES) {
            for start in starts {
                prefetch_pair::<V>(start, dtype, pair, ahead);
            }
            for column in [pair, pair + V::LANES] {
                // SAFETY: the rows have these columns side by side, and so has `out`.
                unsafe {
                    let to = self.out.as_mut_ptr().add(column);
                    let mut sum = zero.load(to);
                    for (start, factor) in starts.into_iter().zip(factors) {
                        let weights = dtype.load(zero, start.add(column * dtype.size()));
                        sum = weights.mul_add(zero.splat(factor), sum);
                    }
                    sum.store(to);
                }
            }
        }
        for column in whole..columns {
            for (row, factor) in rows.into_iter().zip(factors) {
                self.out[column] += matrix.get(row, column) * factor;
            }
        }
    }

    /// Rows of a few vectors, which lie `stride` bytes apart.
    #[inline(always)]
    fn add_narrow<V: Vector>(&mut self, zero: V, dtype: DType, stride: usize) {
        for (block, out) in self.out.chunks_exact_mut(ACROSS * V::LANES).enumerate() {
            let mut start = self.matrix.address(0, block * ACROSS * V::LANES);
            // In two chains, so that one row need not wait for the last.
            let [mut sums, mut others] = [[zero; ACROSS]; 2];
            for &factor in self.row {
                for (index, sum) in sums.iter_mut().enumerate() {
                    let here = start.wrapping_add(index * V::LANES * dtype.size());
                    prefetch_near(here.wrapping_add(ROWS_AHEAD * stride));
                    // SAFETY: the row has these columns side by side.
                    *sum = unsafe { dtype.load(zero, here) }.mul_add(zero.splat(factor), *sum);
                }
                (sums, others) = (others, sums);
                start = start.wrapping_add(stride);
            }
            for (index, out) in out.chunks_exact_mut(V::LANES).enumerate() {
                // SAFETY: the slice is one vector long.
                unsafe { (sums[index] + others[index]).store(out.as_mut_ptr()) };
            }
        }
    }

    /// A vector's worth of columns at a time, whose lanes are added up together. The last may overlap.
    #[inline(always)]
    fn dot_shallow<V: Vector>(&mut self, zero: V, dtype: DType, stride: usize) {
        let [depth, columns] = self.matrix.sizes();
        for first in (0..columns).step_by(V::LANES).map(|first| first.min(columns - V::LANES)) {
            let mut sums = [zero; MOST_LANES];
            for row in (0..depth).step_by(V::LANES) {
                let mut start = self.matrix.address(row, first);
                // SAFETY: the columns have these rows side by side, and so has `self.row`.
                unsafe {
                    let factors = zero.load(self.row.as_ptr().add(row));
                    for sum in &mut sums[..V::LANES] {
                        prefetch_near(start.wrapping_add(V::LANES * stride));
                        *sum = dtype.load(zero, start).mul_add(factors, *sum);
                        start = start.wrapping_add(stride);
                    }
                }
            }
            let totals = V::fold_each(
                sums,
                #[inline(always)]
                |x, y| x + y,
            );
            // SAFETY: the slice is one vector long.
            unsafe { totals.store(self.out[first..][..V::LANES].as_mut_ptr()) };
        }
    }

    #[inline(always)]
    fn dot_columns<V: Vector, const N: usize>(
        &mut self,
        zero: V,
        dtype: DType,
        columns: [usize; N],
        ahead: usize,
    ) {
        let matrix = self.matrix;
        let depth = self.row.len();
        let starts = columns.map(|column| matrix.address(0, column));
        let whole = if matrix.strides()[0] == 1 { depth - depth % (2 * V::LANES) } else { 0 };
        let mut totals = [0.0; N];
        let run = RUN * 2 * V::LANES;
        for first in (0..whole).step_by(run) {
            let mut sums = [[zero; 2]; N];
            for pair in (first..whole.min(first + run)).step_by(2 * V::LANES) {
                for (sums, start) in sums.iter_mut().zip(starts) {
                    prefetch_pair::<V>(start, dtype, pair, ahead);
                    for (sum, row) in sums.iter_mut().zip([pair, pair + V::LANES]) {
                        // SAFETY: the columns have these rows side by side, and so has `self.row`.
                        unsafe {
                            let weights = dtype.load(zero, start.add(row * dtype.size()));
                            *sum = weights.mul_add(zero.load(self.row.as_ptr().add(row)), *sum);
                        }
                    }
                }
            }
            for (total, [even, odd]) in totals.iter_mut().zip(sums) {
                *total += f64::from((even + odd).sum().first());
            }
        }
        for (column, total) in columns.into_iter().zip(totals) {
            let mut rest = -0.0;
            for row in whole..depth {
                rest += matrix.get(row, column) * self.row[row];
            }
            self.out[column] = total as f32 + rest;
        }
    }
}

/// Asks for the lines that lie ahead of the two vectors at the element `index`.
#[inline(always)]
fn prefetch_pair<V: Vector>(start: *const u8, dtype: DType, index: usize, ahead: usize) {
    for line in 0..(2 * V::LANES * dtype.size()).div_ceil(LINE) {
        let here = start.wrapping_add(index * dtype.size() + line * LINE);
        prefetch(here.wrapping_add(FURTHER * ahead));
        prefetch_near(here.wrapping_add(ahead));
    }
}
