//! A formula on its own, such as a norm or a softmax, which reduces along any axes.
//!
//! Rows that fit in the cache are finished one after another, in one pass over memory. Anything else
//! takes a pass for each of its [stages](super::stages).

use smallvec::SmallVec;

use super::passes;
use super::space::{MIN_TASK, Space};
use super::steps::Formula;
use crate::context::{Context, Threads};
use crate::equal_rows::Folding;
use crate::error::{Result, require};
use crate::matrix::Matrix;
use crate::view::{View, ViewMut};

/// The values of a longer row do not stay in the second-level cache.
const LONGEST_ROW: usize = 1 << 16;

/// The operands all have the same sizes, with strides of zero where they are broadcast. A result has
/// those sizes too, or else 1 along each of the `reduced` axes. Its last axis must be its innermost.
pub fn evaluate(
    context: Context,
    formula: &Formula,
    reduced: &[usize],
    operands: &[View],
    results: Vec<ViewMut>,
    folding: Folding,
) -> Result<()> {
    require!(
        operands.len() == formula.operands
            && results.len() == formula.results.len()
            && !operands.is_empty(),
        "expected {} operands and {} results",
        formula.operands,
        formula.results.len()
    );
    let sizes: SmallVec<[_; 8]> = operands[0].layout().sizes().collect();
    require!(
        reduced.is_sorted_by(|a, b| a < b)
            && reduced.last().is_some_and(|&last| last < sizes.len()),
        "cannot reduce {sizes:?} along {reduced:?}"
    );
    let kept_sizes =
        (0..sizes.len()).map(|axis| if reduced.contains(&axis) { 1 } else { sizes[axis] });
    let whole = || sizes.iter().copied();
    require!(
        operands.iter().all(|operand| operand.layout().sizes().eq(whole()))
            && results.iter().map(ViewMut::layout).all(|layout| {
                layout.sizes().eq(whole()) || layout.sizes().eq(kept_sizes.clone())
            }),
        "the operands and results do not all go with the sizes {sizes:?}"
    );

    if folding.known.is_some() {
        let is_one_matrix = sizes.len() == 2 && reduced == [1] && results.len() == 1;
        require!(
            is_one_matrix && results[0].layout().sizes().eq(whole()),
            "only whole rows are folded"
        );
        return of_folded(context.threads, formula, operands, &results[0], folding);
    }
    let varies = |view: &View| reduced.iter().any(|&axis| view.layout().0[axis].1 != 0);
    let varying: SmallVec<[_; 8]> = operands.iter().map(varies).collect();
    let (space, order) = Space::new(&sizes, reduced);
    let operands: SmallVec<[_; 8]> = operands.iter().map(|view| view.rearranged(&order)).collect();
    let results: Vec<_> = results.into_iter().map(|view| view.rearranged(&order)).collect();
    operands.iter().try_for_each(|view| view.stack_of_f32().map(drop))?;
    results.iter().try_for_each(|view| view.stack_of_f32().map(drop))?;

    if space.along_rows && space.reduced.outer == 1 && space.reduced.inner <= LONGEST_ROW {
        by_rows(context.threads, formula, &space, &operands, &results);
    } else {
        passes::evaluate(context.threads, formula, &space, (&operands, &varying), &results);
    }
    Ok(())
}

fn of_folded(
    threads: Threads,
    formula: &Formula,
    operands: &[View],
    result: &ViewMut,
    folding: Folding,
) -> Result<()> {
    operands.iter().try_for_each(|view| view.stack_of_f32().map(drop))?;
    result.stack_of_f32()?;
    let operands: SmallVec<[_; 8]> = operands.iter().map(|view| view.matrix(0)).collect();
    folding.compute(threads, false, &operands, &[result], |operands: &[Matrix], results| {
        let [rows, columns] = operands[0].sizes();
        let share = share(threads, formula, [rows, columns]);
        threads.for_each(rows.div_ceil(share), |task| {
            let part = (&(task * share..rows.min((task + 1) * share)), &(0..columns));
            let parts: SmallVec<[_; 8]> = operands.iter().map(|x| x.part(part.0, part.1)).collect();
            // SAFETY: each task has rows of its own.
            formula.run(&parts, &mut [unsafe { results[0].part(0, part.0, part.1) }]);
        });
        Ok(())
    })
}

/// The rows of a task.
fn share(threads: Threads, formula: &Formula, [rows, columns]: [usize; 2]) -> usize {
    rows.div_ceil(threads.tasks((rows * columns).saturating_mul(formula.steps.len()), MIN_TASK))
}

fn by_rows(
    threads: Threads,
    formula: &Formula,
    space: &Space,
    operands: &[View],
    results: &[ViewMut],
) {
    let rows = space.kept.inner;
    let columns = space.reduced.inner;
    let all = space.kept.count();
    let share = share(threads, formula, [all, columns]);
    threads.for_each(all.div_ceil(share), |task| {
        let mut next = task * share;
        let end = all.min(next + share);
        while next < end {
            let matrix = next / rows;
            let some = next % rows..rows.min(end - matrix * rows);
            let parts = operands.iter().map(|view| view.matrix(matrix).part(&some, &(0..columns)));
            let outs = results.iter().map(|view| {
                let written = view.layout().sizes().last().unwrap_or(1);
                // SAFETY: each task has rows of its own.
                unsafe { view.part(matrix, &some, &(0..written)) }
            });
            formula
                .run(&parts.collect::<SmallVec<[_; 8]>>(), &mut outs.collect::<SmallVec<[_; 4]>>());
            next += some.len();
        }
    });
}
