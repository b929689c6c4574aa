//! Two products with a formula of whole rows between them: attention, with whatever scale, mask
//! and softmax. The scores exist only a few rows at a time.

use std::ops::Range;

use smallvec::SmallVec;

use crate::context::{Context, Threads};
use crate::dtype::DType;
use crate::error::{Result, require};
use crate::formula::Formula;
use crate::gemm::{self, Activations, Microkernel, Needs, Reused, Word};
use crate::matrix::{Matrix, MatrixMut};
use crate::scratch::Scratch;
use crate::view::{View, ViewMut};

/// Fewer multiplications are done before another thread has joined in.
const MIN_TASK: usize = 1 << 18;
/// Reading a key or a value from memory takes as long as this many multiplications.
const READ_COST: usize = 8;
/// The queries whose scores exist at a time.
const HEIGHT: usize = 24;

/// Each view has a matrix for each head.
pub struct Attention<'a> {
    pub queries: View<'a>,
    /// As columns.
    pub keys: View<'a>,
    pub values: View<'a>,
    /// Of the scores, and then of `others`.
    pub formula: Formula,
    pub others: Vec<View<'a>>,
    pub result: ViewMut<'a>,
}

pub fn attention(context: Context, layer: Attention) -> Result<()> {
    let [count, rows, depth] = layer.queries.stack_of_f32()?;
    let values @ [_, length, columns] = layer.values.stack_of_f32()?;
    require!(
        layer.keys.stack_of_f32()? == [count, depth, length]
            && values[0] == count
            && layer.result.stack_of_f32()? == [count, rows, columns],
        "the queries, keys, values and result do not go together"
    );
    layer.formula.check_others(&layer.others, [count, rows, length])?;
    let heads = Heads {
        identity: Formula::identity(context.instructions),
        microkernel: gemm::choose(context.instructions, Needs::exact(DType::F32))?,
        layer,
    };

    let work = (count * (rows + READ_COST)).saturating_mul(length.saturating_mul(depth + columns));
    let tasks = context.threads.tasks(work, MIN_TASK);
    // Each part of a head packs all its keys, so a head is cut only if there are too few.
    let height = rows.div_ceil((tasks / 4).div_ceil(count).max(1)).next_multiple_of(HEIGHT);
    let down = rows.div_ceil(height);
    let parts = count * down;
    let step = (parts / tasks).max(1);
    context.threads.for_each(parts.div_ceil(step), |task| {
        for part in task * step..parts.min((task + 1) * step) {
            let top = part % down * height;
            heads.attend(part / down, top..rows.min(top + height));
        }
    });
    Ok(())
}

struct Heads<'a> {
    layer: Attention<'a>,
    identity: Formula,
    microkernel: &'static Microkernel,
}

impl Heads<'_> {
    fn attend(&self, head: usize, rows: Range<usize>) {
        let Attention { queries, keys, values, formula, others, result } = &self.layer;
        let instructions = formula.instructions();
        let queries = queries.matrix(head);
        let queries = queries.part(&rows, &(0..queries.sizes()[1]));
        let queries = Activations::new(queries, Word::F32, instructions, Threads::ONE);
        let [length, columns] = values.matrix(head).sizes();
        let [keys, values] = [keys, values]
            .map(|view| Reused::new(view.matrix(head), self.microkernel, instructions, rows.len()));
        let others: SmallVec<[_; 8]> = others.iter().map(|view| view.matrix(head)).collect();

        for top in rows.clone().step_by(HEIGHT) {
            let some = top..rows.end.min(top + HEIGHT);
            let words = &queries.words()[(top - rows.start) * queries.row_stride..];
            let scores = keys.times(words, some.len(), queries.row_stride);
            let mut weights = Scratch::new(some.len() * keys.stride);
            formula.apply(
                Matrix::of_floats(&scores, [some.len(), length], keys.stride),
                others.iter().copied(),
                (&some, &(0..length)),
                MatrixMut::of_floats(&mut weights, [some.len(), length], keys.stride),
            );
            let sums = values.times(&weights, some.len(), keys.stride);
            let sums = Matrix::of_floats(&sums, [some.len(), columns], values.stride);
            // SAFETY: each task has its own rows of a head.
            let out = unsafe { result.part(head, &some, &(0..columns)) };
            self.identity.apply(sums, [].into_iter(), (&some, &(0..columns)), out);
        }
    }
}
