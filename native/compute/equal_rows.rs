//! Rows that are equal bit for bit are computed once. Padding makes such rows in every layer of a model.
//!
//! A matrix that only passes from one such kernel to the next is left *folded*: of each kind of row it
//! holds the first, in its usual place, and the memory of the others is never touched.

use bytemuck::{cast_slice, cast_slice_mut};
use smallvec::SmallVec;

use crate::context::Threads;
use crate::error::{Result, require};
use crate::layout::Layout;
use crate::matrix::Matrix;
use crate::scratch::Scratch;
use crate::shape::{Output, Shape};
use crate::view::{ViewMut, on_rows};

/// Fewer bytes are compared or copied before another thread has joined in.
const MIN_TASK: usize = 1 << 16;
/// The bytes from the middle of a row by which others like it are found.
const SAMPLE: usize = 32;

/// How a kernel's matrices are folded. Each table has, for each row, the first of its kind.
#[derive(Default)]
pub struct Folding<'a> {
    /// The table of the operands that are folded.
    pub known: Option<&'a [u32]>,
    /// Their positions.
    pub operands: &'a [i64],
    /// Gets the table of the results.
    pub found: Option<&'a mut [u32]>,
    /// A bit for each result that may be left folded.
    pub results: u64,
}

impl Folding<'_> {
    /// Has `compute` fill matrices row by row from the operands, with one row of each kind. Where
    /// nothing is known of them, kinds are looked for only if that is `worth_looking`.
    pub(crate) fn compute(
        mut self,
        threads: Threads,
        worth_looking: bool,
        operands: &[Matrix],
        results: &[&ViewMut],
        compute: impl FnOnce(&[Matrix], &[&ViewMut]) -> Result<()>,
    ) -> Result<()> {
        let [rows, _] = operands[0].sizes();
        self.check(operands)?;
        let firsts = match self.known {
            None if worth_looking || self.found.is_some() => self.find(threads, operands),
            // Folded operands have to be unfolded, even if the others tell their rows apart.
            Some(known) if repeats(known) > 0 => {
                Some(self.find(threads, operands).unwrap_or_else(|| (0..rows as u32).collect()))
            }
            _ => None,
        };
        if let Some(found) = &mut self.found {
            let first = |row| firsts.as_ref().map_or(row as u32, |firsts| firsts[row]);
            found.iter_mut().enumerate().for_each(|(row, to)| *to = first(row));
        }
        let Some(firsts) = firsts else { return compute(operands, results) };
        let own = (0..).zip(&firsts).filter(|(row, first)| row == *first);
        let distinct: Vec<_> = own.map(|(row, _)| row).collect();

        // Whole sequences of padding come last in a batch, and then no row has to move.
        let is_there = |row: u32| self.known.is_none_or(|known| known[row as usize] == row);
        let come_first = (0..).zip(&distinct).all(|(place, &row)| row == place && is_there(row));
        if come_first && distinct.len() > 1 {
            self.in_place(threads, &firsts, distinct.len(), operands, results, compute)
        } else {
            self.gathered(threads, &firsts, distinct, operands, results, compute)
        }
    }

    fn check(&self, operands: &[Matrix]) -> Result<()> {
        let [rows, _] = operands[0].sizes();
        self.known.map_or(Ok(()), |known| check_table(known, rows))?;
        let is_dense = |operand: &Matrix| operand.row_bytes(0).is_some();
        require!(
            self.found.as_ref().is_none_or(|found| found.len() == rows)
                && (self.known.is_none() || operands.iter().all(is_dense)),
            "these are not the equal rows of matrices of {rows} whole rows"
        );
        Ok(())
    }

    /// The table by which an operand is folded, if it is.
    fn table(&self, operand: usize) -> Option<&[u32]> {
        self.known.filter(|_| self.operands.contains(&(operand as i64)))
    }

    /// The table of all operands together, if enough rows repeat to pay for copying the rest.
    fn find(&self, threads: Threads, operands: &[Matrix]) -> Option<Vec<u32>> {
        let [rows, _] = operands[0].sizes();
        let is_unknown = |index: &usize| varies(&operands[*index]) && self.table(*index).is_none();
        let unknown: SmallVec<[_; 4]> =
            (0..operands.len()).filter(is_unknown).map(|index| operands[index]).collect();
        let Some(any) = unknown.first() else { return self.known.map(<[u32]>::to_vec) };
        if rows >= u32::MAX as usize || unknown.iter().any(|x| x.row_bytes(0).is_none()) {
            return None;
        }
        let kind = |row: usize| self.known.map_or(0, |known| known[row]);
        let pays = |firsts: &Vec<u32>| 4 * repeats(firsts) >= rows;
        let mut firsts = Some(look_alikes(&unknown, kind)).filter(pays)?;

        let share = share(threads, rows, any);
        threads.each(firsts.chunks_mut(share).enumerate(), |(task, firsts)| {
            for (row, first) in (task * share..).zip(firsts) {
                let other = *first as usize;
                let same = |x: &Matrix| x.row_bytes(row) == x.row_bytes(other);
                if other != row && !(kind(row) == kind(other) && unknown.iter().all(same)) {
                    *first = row as u32;
                }
            }
        });
        Some(firsts).filter(pays)
    }

    fn stays_folded(&self, result: usize) -> bool {
        self.results.unbounded_shr(result as u32) & 1 == 1
    }

    /// The first `count` rows are one of each kind.
    fn in_place(
        &self,
        threads: Threads,
        firsts: &[u32],
        count: usize,
        operands: &[Matrix],
        results: &[&ViewMut],
        compute: impl FnOnce(&[Matrix], &[&ViewMut]) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: nothing else touches those rows until `compute` is over.
        unsafe { on_rows(&(0..count), operands, results, compute) }?;

        for (index, result) in results.iter().enumerate() {
            if !self.stays_folded(index) {
                // SAFETY: from here on those rows are only read.
                let found = unsafe { result.part(0, &(0..count), &(0..result.stack()?[2])) };
                let rest = |index: usize| (count + index, firsts[count + index] as usize);
                scatter(threads, found.into(), firsts.len() - count, rest, result);
            }
        }
        Ok(())
    }

    /// Copies the `distinct` rows side by side, and their results back.
    fn gathered(
        &self,
        threads: Threads,
        firsts: &[u32],
        mut distinct: Vec<u32>,
        operands: &[Matrix],
        results: &[&ViewMut],
        compute: impl FnOnce(&[Matrix], &[&ViewMut]) -> Result<()>,
    ) -> Result<()> {
        let kinds = distinct.len();
        // A single row is summed in another order.
        distinct.resize(kinds.max(2), distinct[0]);
        let count = distinct.len();

        let gathered = operands.iter().enumerate();
        let gathered = gathered.map(|(index, &x)| gather(threads, x, &distinct, self.table(index)));
        let gathered = gathered.collect::<Result<SmallVec<[_; 8]>>>()?;
        let shorter = operands.iter().zip(&gathered).map(|(matrix, copy)| {
            let [_, columns] = matrix.sizes();
            let Some(copy) = copy else { return matrix.part(&(0..count), &(0..columns)) };
            let across = matrix.strides()[1].min(1);
            let strides = [1 + (columns - 1) * across, across];
            Matrix::new(cast_slice(copy), matrix.dtype(), [count, columns], strides)
        });

        let shape = |result: &&ViewMut| {
            Shape::new(result.dtype(), &[count as i64, result.stack()?[2] as i64])
        };
        let shapes = results.iter().map(shape).collect::<Result<SmallVec<[_; 4]>>>()?;
        let room = |shape: &Shape| Scratch::large(shape.bytes().div_ceil(size_of::<f32>()));
        let mut rooms = shapes.iter().map(room).collect::<Result<SmallVec<[_; 4]>>>()?;
        let outs = shapes.into_iter().zip(&mut rooms).map(|(shape, floats)| {
            let layout = Layout::dense(&[count, shape.count() / count]);
            let bytes = &mut cast_slice_mut(floats)[..shape.bytes()];
            ViewMut::new(Output { shape, bytes }, layout)
        });
        let outs = outs.collect::<Result<SmallVec<[_; 4]>>>()?;
        compute(
            &shorter.collect::<SmallVec<[_; 8]>>(),
            &outs.iter().collect::<SmallVec<[_; 4]>>(),
        )?;
        drop(outs);

        for (index, (result, floats)) in results.iter().zip(&rooms).enumerate() {
            let [_, _, columns] = result.stack()?;
            let found =
                Matrix::new(cast_slice(floats), result.dtype(), [count, columns], [columns, 1]);
            let kind =
                |row: usize| distinct[..kinds].binary_search(&firsts[row]).expect("it is a first");
            match self.stays_folded(index) {
                true => {
                    scatter(threads, found, kinds, |kind| (distinct[kind] as usize, kind), result)
                }
                false => scatter(threads, found, firsts.len(), |row| (row, kind(row)), result),
            }
        }
        Ok(())
    }
}

pub(crate) fn check_table(table: &[u32], rows: usize) -> Result<()> {
    require!(
        table.len() == rows && table.iter().all(|&x| table.get(x as usize) == Some(&x)),
        "these are not the equal rows of matrices of {rows} whole rows"
    );
    Ok(())
}

/// Copies `count` rows. For each, `places` has the row of the result, and that of `found`.
fn scatter(
    threads: Threads,
    found: Matrix,
    count: usize,
    places: impl Fn(usize) -> (usize, usize) + Sync,
    result: &ViewMut,
) {
    let columns = 0..found.sizes()[1];
    let share = share(threads, count, &found).max(1);
    threads.for_each(count.div_ceil(share), |task| {
        for (row, kind) in (task * share..count.min((task + 1) * share)).map(&places) {
            // SAFETY: each task has rows of its own.
            let mut out = unsafe { result.part(0, &(row..row + 1), &columns) };
            out.row_bytes(0).copy_from_slice(found.row_bytes(kind).expect("it is dense"));
        }
    });
}

/// Some rows side by side, unless the matrix only repeats one.
pub(crate) fn gather(
    threads: Threads,
    matrix: Matrix,
    rows: &[u32],
    folded: Option<&[u32]>,
) -> Result<Option<Scratch>> {
    let Some(first) = matrix.row_bytes(0).filter(|_| varies(&matrix)) else { return Ok(None) };
    let size = first.len();
    let mut copy = Scratch::large((rows.len() * size).div_ceil(size_of::<f32>()))?;
    let share = share(threads, rows.len(), &matrix);
    let parts = cast_slice_mut::<_, u8>(&mut copy).chunks_mut(share * size);
    threads.each(parts.zip(rows.chunks(share)), |(bytes, rows)| {
        for (to, &row) in bytes.chunks_mut(size).zip(rows) {
            let row = folded.map_or(row, |firsts| firsts[row as usize]);
            to.copy_from_slice(matrix.row_bytes(row as usize).expect("all rows lie alike"));
        }
    });
    Ok(Some(copy))
}

/// How many rows are not the first of their kind.
pub(crate) fn repeats(firsts: &[u32]) -> usize {
    (0..).zip(firsts).filter(|(row, first)| row != *first).count()
}

fn varies(matrix: &Matrix) -> bool {
    matrix.strides()[0] != 0
}

/// How many rows like those of `matrix` a task takes.
fn share(threads: Threads, rows: usize, matrix: &Matrix) -> usize {
    rows.div_ceil(threads.tasks(rows * matrix.sizes()[1] * matrix.dtype().size(), MIN_TASK))
}

/// For each row the first of its `kind` with the same samples, as far as a small table remembers it.
fn look_alikes(matrices: &[Matrix], kind: impl Fn(usize) -> u32) -> Vec<u32> {
    let [rows, _] = matrices[0].sizes();
    let sample = |row: usize| {
        let words = matrices.iter().flat_map(|matrix| {
            let bytes = matrix.row_bytes(row).expect("all rows lie alike");
            bytes[bytes.len() / 2..].as_chunks::<8>().0.iter().take(SAMPLE / 8)
        });
        words.fold(u64::from(kind(row)), |hash: u64, &word| {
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
            return table[slot];
        }
        row as u32
    };
    hashes.iter().enumerate().map(first).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_of_one_kind_if_they_are_in_every_operand() {
        let rows = |kinds: [u8; 6]| kinds.map(|kind| [f32::from(kind); 8]).concat();
        let [same, pairs] = [rows([7; 6]), rows([0, 1, 2, 0, 1, 2])];
        let operands = [&same, &pairs].map(|floats| Matrix::of_floats(floats, [6, 8], 8));
        let find = |folding: Folding| folding.find(Threads::ONE, &operands);
        assert_eq!(find(Folding::default()), Some(vec![0, 1, 2, 0, 1, 2]));

        let known = Some(&[0, 0, 0, 0, 0, 5][..]);
        let folded = Folding { known, operands: &[0], ..Folding::default() };
        assert_eq!(find(folded), Some(vec![0, 1, 2, 0, 1, 5]));
    }
}
