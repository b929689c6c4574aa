//! Rows that are equal bit for bit are computed once. Padding makes such rows in every layer of a model.

use bytemuck::{cast_slice, cast_slice_mut};
use smallvec::SmallVec;

use crate::context::Threads;
use crate::error::Result;
use crate::layout::Layout;
use crate::matrix::Matrix;
use crate::scratch::Scratch;
use crate::shape::{Output, Shape};
use crate::view::ViewMut;

/// Fewer bytes are compared or copied before another thread has joined in.
const MIN_TASK: usize = 1 << 16;
/// The bytes from the middle of a row by which others like it are found.
const SAMPLE: usize = 32;

pub struct EqualRows {
    /// The first of each kind. There are two at least, since a single row is summed in another order.
    distinct: Vec<usize>,
    /// The place of each row's kind among those.
    kinds: Vec<usize>,
}

impl EqualRows {
    /// The rows in which all the matrices repeat an earlier one, if there are enough to pay for copying the rest.
    pub fn find(threads: Threads, matrices: &[Matrix]) -> Option<Self> {
        let [rows, _] = matrices[0].sizes();
        let varying: SmallVec<[_; 4]> = matrices.iter().filter(|matrix| varies(matrix)).collect();
        if rows >= u32::MAX as usize || varying.iter().any(|matrix| matrix.row_bytes(0).is_none()) {
            return None;
        }
        let pays = |earlier: &[usize]| {
            4 * earlier.iter().enumerate().filter(|&(row, &first)| first != row).count() >= rows
        };
        let mut earlier = look_alikes(varying.first()?);
        if !pays(&earlier) {
            return None;
        }

        let share = share(threads, rows, varying[0]);
        threads.each(earlier.chunks_mut(share).enumerate(), |(task, earlier)| {
            for (row, first) in (task * share..).zip(earlier) {
                let same = |matrix: &&Matrix| matrix.row_bytes(row) == matrix.row_bytes(*first);
                if *first != row && !varying.iter().all(same) {
                    *first = row;
                }
            }
        });
        pays(&earlier).then(|| Self::of(earlier))
    }

    fn of(mut kinds: Vec<usize>) -> Self {
        let mut distinct = Vec::new();
        for row in 0..kinds.len() {
            if kinds[row] == row {
                kinds[row] = distinct.len();
                distinct.push(row);
            } else {
                kinds[row] = kinds[kinds[row]];
            }
        }
        distinct.resize(distinct.len().max(2), 0);
        Self { distinct, kinds }
    }

    /// Has `compute` fill a matrix from the distinct rows of the operands, and spreads that over the result.
    pub fn compute_once(
        &self,
        threads: Threads,
        operands: &[Matrix],
        result: &ViewMut,
        compute: impl FnOnce(&[Matrix], &ViewMut) -> Result<()>,
    ) -> Result<()> {
        let count = self.distinct.len();
        let gathered = operands.iter().map(|&matrix| self.gather(threads, matrix));
        let gathered = gathered.collect::<Result<SmallVec<[_; 8]>>>()?;
        let shorter = operands.iter().zip(&gathered).map(|(matrix, copy)| {
            let [_, columns] = matrix.sizes();
            let Some(copy) = copy else { return matrix.part(&(0..count), &(0..columns)) };
            let across = matrix.strides()[1].min(1);
            let strides = [1 + (columns - 1) * across, across];
            Matrix::new(cast_slice(copy), matrix.dtype(), [count, columns], strides)
        });

        let [_, rows, columns] = result.stack()?;
        let shape = Shape::new(result.dtype(), &[count as i64, columns as i64])?;
        let mut floats = Scratch::large(shape.bytes().div_ceil(size_of::<f32>()))?;
        let bytes = &mut cast_slice_mut(&mut floats)[..shape.bytes()];
        let out = ViewMut::new(Output { shape, bytes }, Layout::dense(&[count, columns]))?;
        compute(&shorter.collect::<SmallVec<[_; 8]>>(), &out)?;

        let found =
            Matrix::new(cast_slice(&floats), result.dtype(), [count, columns], [columns, 1]);
        let share = share(threads, rows, &found);
        threads.each(self.kinds.chunks(share).enumerate(), |(task, kinds)| {
            let some = task * share..task * share + kinds.len();
            // SAFETY: each task has rows of its own.
            let mut out = unsafe { result.part(0, &some, &(0..columns)) };
            for (row, &kind) in kinds.iter().enumerate() {
                out.row_bytes(row).copy_from_slice(found.row_bytes(kind).expect("it is dense"));
            }
        });
        Ok(())
    }

    /// The distinct rows side by side, unless the matrix only repeats one.
    fn gather(&self, threads: Threads, matrix: Matrix) -> Result<Option<Scratch>> {
        let Some(first) = matrix.row_bytes(0).filter(|_| varies(&matrix)) else { return Ok(None) };
        let size = first.len();
        let mut copy = Scratch::large((self.distinct.len() * size).div_ceil(size_of::<f32>()))?;
        let share = share(threads, self.distinct.len(), &matrix);
        let parts = cast_slice_mut::<_, u8>(&mut copy).chunks_mut(share * size);
        threads.each(parts.zip(self.distinct.chunks(share)), |(bytes, rows)| {
            for (to, &row) in bytes.chunks_mut(size).zip(rows) {
                to.copy_from_slice(matrix.row_bytes(row).expect("all rows lie alike"));
            }
        });
        Ok(Some(copy))
    }
}

fn varies(matrix: &Matrix) -> bool {
    matrix.strides()[0] != 0
}

/// How many rows like those of `matrix` a task takes.
fn share(threads: Threads, rows: usize, matrix: &Matrix) -> usize {
    rows.div_ceil(threads.tasks(rows * matrix.sizes()[1] * matrix.dtype().size(), MIN_TASK))
}

/// For each row the first with the same sample, as far as a small table remembers it.
fn look_alikes(matrix: &Matrix) -> Vec<usize> {
    let [rows, _] = matrix.sizes();
    let sample = |row: usize| {
        let bytes = matrix.row_bytes(row).expect("all rows lie alike");
        let words = bytes[bytes.len() / 2..].as_chunks::<8>().0.iter().take(SAMPLE / 8);
        words.fold(0, |hash: u64, &word| {
            (hash.rotate_left(23) ^ u64::from_ne_bytes(word)).wrapping_mul(0x9E37_79B9_7F4A_7C15)
        })
    };
    // In a loop of their own, the rows are fetched side by side.
    let hashes: Vec<_> = (0..rows).map(sample).collect();
    let bits = (4 * rows).ilog2();
    let mut table = vec![u32::MAX; 1 << bits];
    let first = |(row, &hash): (usize, &u64)| {
        let home = (hash >> (u64::BITS - bits)) as usize;
        for slot in (home..home + 4).map(|slot| slot % (1 << bits)) {
            match hashes.get(table[slot] as usize) {
                None => table[slot] = row as u32,
                Some(&other) if other != hash => continue,
                Some(_) => {}
            }
            return table[slot] as usize;
        }
        row
    };
    hashes.iter().enumerate().map(first).collect()
}
