//! Two products with a formula of whole rows between them: attention, with whatever scale, mask
//! and softmax. The scores exist only a few rows at a time.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use smallvec::SmallVec;

use super::formula::Formula;
use super::matrix::{Matrix, MatrixMut};
use super::operands::{Operands, Results, Stack, sizes};
use super::scratch::Scratch;
use super::streaming;
use super::strips::{Format, Left, Multiplier, TILE_ROWS};
use crate::error::Result;
use crate::kernels::simd::Instructions;
use crate::kernels::threads::Threads;
use crate::pjrt::ffi::{Call, Handler};

/// Fewer multiplications are done before another thread has joined in.
const MIN_TASK: usize = 1 << 18;
/// Reading a key or a value from memory takes as long as this many multiplications.
const READ_COST: usize = 8;
/// The queries whose scores exist at a time.
const HEIGHT: usize = 4 * TILE_ROWS;
/// For fewer queries, keys and values are read as they lie.
const LEAST_TO_PACK: usize = 4;

/// The attribute `sizes` has the number of queries and their depth, and that of values and theirs.
/// The operands are stacks of queries, of keys as columns, and of values.
pub struct Attention;

struct Heads<'a> {
    queries: Stack<'a>,
    keys: Stack<'a>,
    values: Stack<'a>,
    others: Vec<Stack<'a>>,
    results: Results<'a>,
    formula: Formula,
    identity: Formula,
}

impl Handler for Attention {
    const NAME: &str = "exla_attention";

    fn call(call: &Call) -> Result<()> {
        let ([rows, depth, length, columns], mut operands) =
            (sizes(call, "sizes")?, Operands::of(call)?);
        let (queries, keys) = (operands.take([rows, depth])?, operands.take([depth, length])?);
        let values = operands.take([length, columns])?;
        let (others, results) = operands.finish([rows, length], [rows, columns])?;
        let (formula, count) = (Formula::of(call, 1 + others.len())?, results.count());
        let identity = Formula::identity(formula.instructions());
        let heads = Heads { queries, keys, values, others, results, formula, identity };

        let work =
            (count * (rows + READ_COST)).saturating_mul(length.saturating_mul(depth + columns));
        let tasks = Threads::of(call).tasks(work, MIN_TASK);
        // Each part of a head packs all its keys, so a head is cut only if there are too few.
        let height = rows.div_ceil((tasks / 4).div_ceil(count).max(1)).next_multiple_of(HEIGHT);
        let (down, parts) = (rows.div_ceil(height), count * rows.div_ceil(height));
        let step = (parts / tasks).max(1);
        call.for_each(parts.div_ceil(step), |task| {
            for part in task * step..parts.min((task + 1) * step) {
                let top = part % down * height;
                heads.attend(part / down, top..rows.min(top + height));
            }
        });
        Ok(())
    }
}

impl Heads<'_> {
    fn attend(&self, head: usize, rows: Range<usize>) {
        let (instructions, queries) = (self.formula.instructions(), self.queries.matrix(head));
        let queries = queries.part(&rows, &(0..queries.sizes()[1]));
        let pack = rows.len() >= LEAST_TO_PACK;
        let queries = Left::new(queries, Format::F32, instructions, Threads::ONE);
        let keys = Factor::new(self.keys.matrix(head), instructions, pack);
        let values = Factor::new(self.values.matrix(head), instructions, pack);
        let others: SmallVec<[_; 8]> = self.others.iter().map(|stack| stack.matrix(head)).collect();
        let [length, columns] = values.matrix.sizes();

        for top in rows.clone().step_by(HEIGHT) {
            let some = top..rows.end.min(top + HEIGHT);
            let words = &queries.words()[(top - rows.start) * queries.row_stride..];
            let scores = keys.times(words, some.len(), queries.row_stride);
            let mut weights = Scratch::new(some.len() * keys.stride);
            self.formula.apply(
                Matrix::of_floats(&scores, [some.len(), length], keys.stride),
                others.iter().copied(),
                (&some, &(0..length)),
                MatrixMut::of_floats(&mut weights, [some.len(), length], keys.stride),
            );
            let sums = values.times(&weights, some.len(), keys.stride);
            let sums = Matrix::of_floats(&sums, [some.len(), columns], values.stride);
            // SAFETY: each task has its own rows of a head.
            let out = unsafe { self.results.part(head, &some, &(0..columns)) };
            self.identity.apply(sums, [].into_iter(), (&some, &(0..columns)), out);
        }
    }
}

/// Keys or values, ready to be multiplied.
struct Factor<'a> {
    matrix: Matrix<'a>,
    instructions: Instructions,
    multiplier: Multiplier<'static>,
    strips: Option<Scratch>,
    /// Of the rows of a product.
    stride: usize,
}

impl<'a> Factor<'a> {
    fn new(matrix: Matrix<'a>, instructions: Instructions, pack: bool) -> Self {
        let [depth, columns] = matrix.sizes();
        let multiplier = Multiplier::new(instructions, Format::F32, depth);
        let strips = pack.then(|| {
            let mut strips = Scratch::new(multiplier.packed_size(columns) / size_of::<f32>());
            multiplier.pack(matrix, cast_slice_mut(&mut strips));
            strips
        });
        let stride = columns.next_multiple_of(multiplier.strip_columns());
        Self { matrix, instructions, multiplier, strips, stride }
    }

    fn times(&self, left: &[f32], rows: usize, row_stride: usize) -> Scratch {
        let ([depth, columns], mut sums) = (self.matrix.sizes(), Scratch::new(rows * self.stride));
        let starts: SmallVec<[_; HEIGHT]> = (0..rows).map(|row| row * row_stride).collect();
        match &self.strips {
            Some(strips) => {
                self.multiplier.multiply((left, &starts), cast_slice(strips), &mut sums, |_| {})
            }
            None => {
                for (&start, sums) in starts.iter().zip(sums.chunks_exact_mut(self.stride)) {
                    let (row, sums) = (&left[start..][..depth], &mut sums[..columns]);
                    streaming::multiply(self.instructions, Threads::ONE, row, self.matrix, sums);
                }
            }
        }
        sums
    }
}
