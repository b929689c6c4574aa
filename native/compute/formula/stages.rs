//! Reductions down columns, along several axes or along very long rows.
//!
//! A stage is the reductions that need only those of earlier stages. It takes one pass over the
//! operands, a block at a time, and adds up in f64. Its totals are then operands of what follows.

use std::ops::Range;

use smallvec::SmallVec;

use super::machine::Step;
use super::operations::Operation;
use super::space::{BLOCK, Side, Space};
use super::steps::{Formula, MOST_RESULTS};
use crate::context::Threads;
use crate::dtype::DType;
use crate::error::Result;
use crate::layout::Layout;
use crate::matrix::{Matrix, MatrixMut};
use crate::memory::Charge;
use crate::reduce::{Extreme, Fold};
use crate::scratch::Scratch;
use crate::simd::vectorised;
use crate::view::{View, ViewMut};

pub fn evaluate(
    threads: Threads,
    formula: &Formula,
    space: &Space,
    operands: &[View],
    results: &[ViewMut],
) -> Result<()> {
    let stages = stages(&formula.steps);
    let mut known: Vec<(usize, Scratch)> = Vec::new();
    let spread = space.spread(operands[0].layout());

    for stage in 1..=stages.iter().copied().max().unwrap_or(0) {
        let is_due =
            |&step: &usize| stages[step] == stage && formula.steps[step].operation.reduces();
        let due: Vec<_> = (0..stages.len()).filter(is_due).collect();
        for reductions in due.chunks(MOST_RESULTS) {
            let views = with_totals(operands, &known, &spread);
            // Along rows the formula reduces each block itself.
            let terms = |&step: &usize| {
                if space.along_rows { step } else { formula.steps[step].arguments[0] }
            };
            let partial =
                partial(formula, &known, &reductions.iter().map(terms).collect::<Vec<_>>());
            let operations: Vec<_> =
                reductions.iter().map(|&step| formula.steps[step].operation).collect();
            let totals = totals(threads, &partial, &operations, space, &views)?;
            known.extend(reductions.iter().copied().zip(totals));
        }
    }

    let views = with_totals(operands, &known, &spread);
    let is_whole = |result: &ViewMut| result.layout().count() > space.kept.count();
    for whole in [true, false] {
        let wanted =
            formula.results.iter().zip(results).filter(|(_, result)| is_whole(result) == whole);
        let (steps, outs): (Vec<_>, Vec<_>) = wanted.map(|(&step, result)| (step, result)).unzip();
        if !steps.is_empty() {
            let reduced = if whole { space.reduced } else { Side { outer: 1, inner: 1 } };
            write(
                threads,
                &partial(formula, &known, &steps),
                [space, &Space { reduced, ..*space }],
                &views,
                &outs,
            );
        }
    }
    Ok(())
}

/// For each step, how many reductions lead up to it one after another, itself included.
fn stages(steps: &[Step]) -> Vec<usize> {
    let mut stages = Vec::with_capacity(steps.len());
    for step in steps {
        let earlier = step.reads().iter().map(|&read| stages[read]).max().unwrap_or(0);
        stages.push(earlier + usize::from(step.operation.reduces()));
    }
    stages
}

fn with_totals<'a>(
    operands: &[View<'a>],
    known: &'a [(usize, Scratch)],
    spread: &Layout,
) -> Vec<View<'a>> {
    let totals = known.iter().map(|(_, totals)| View::of_floats(totals, spread.clone()));
    operands.iter().cloned().chain(totals).collect()
}

/// The steps that `results` need, with further operands in place of those that are `known`.
fn partial(formula: &Formula, known: &[(usize, Scratch)], results: &[usize]) -> Formula {
    let mut steps: Vec<_> =
        formula.steps.iter().map(|step| Step::new(step.operation, step.arguments)).collect();
    for (index, (step, _totals)) in known.iter().enumerate() {
        steps[*step] = Step::new(Operation::Operand, [formula.operands + index, 0, 0]);
    }
    let mut needed = vec![false; steps.len()];
    results.iter().for_each(|&step| needed[step] = true);
    for index in (0..steps.len()).rev() {
        if needed[index] {
            steps[index].reads().iter().for_each(|&read| needed[read] = true);
        }
    }
    let place = |step: usize| needed[..step].iter().filter(|&&needed| needed).count();
    let renumbered =
        steps.into_iter().zip(&needed).filter(|(_, needed)| **needed).map(|(mut step, _)| {
            step.arguments[..step.operation.arity()]
                .iter_mut()
                .for_each(|read| *read = place(*read));
            step
        });
    let results: Vec<_> = results.iter().map(|&step| place(step)).collect();
    Formula::of_steps(
        renumbered.collect(),
        formula.operands + known.len(),
        &results,
        formula.instructions(),
    )
}

fn parts<'a>(
    views: &[View<'a>],
    matrix: usize,
    [rows, columns]: &[Range<usize>; 2],
) -> SmallVec<[Matrix<'a>; 8]> {
    views.iter().map(|view| view.matrix(matrix).part(rows, columns)).collect()
}

/// Reduces each result of `formula` by its operation.
fn totals(
    threads: Threads,
    formula: &Formula,
    operations: &[Operation],
    space: &Space,
    views: &[View],
) -> Result<Vec<Scratch>> {
    let (tasks, shares) = space.division(threads, formula.steps.len());
    let count = space.kept.count();
    let greatest = Extreme::<i64>::new(DType::F64, Fold::Max)?;
    let combine = |operation: Operation, totals: &mut [f64], terms: &[f32], weight: f64| {
        vectorised(
            #[inline(always)]
            || {
                let pairs = totals.iter_mut().zip(terms);
                if operation == Operation::Greatest {
                    pairs.for_each(|(total, &x)| *total = greatest.of(*total, x.into()));
                } else {
                    pairs.for_each(|(total, &x)| *total += f64::from(x) * weight);
                }
            },
        );
    };

    // For each share of the blocks and each run of cells, a run of totals for each operation.
    let _charge = Charge::of(shares * count * operations.len() * size_of::<f64>())?;
    let mut all = vec![0.0; shares * count * operations.len()];
    let mut rest = &mut all[..];
    let mut jobs = Vec::new();
    for share in 0..shares {
        for cells in space.cells() {
            let totals =
                rest.split_off_mut(..cells.1.len() * operations.len()).expect("room for all");
            jobs.push((
                share * space.depth() / shares..(share + 1) * space.depth() / shares,
                cells,
                totals,
            ));
        }
    }
    let each = jobs.len().div_ceil(tasks);
    threads.each(jobs.chunks_mut(each), |jobs| {
        let mut terms = Scratch::new(operations.len() * BLOCK);
        for (blocks, (kept_matrix, cells), totals) in jobs {
            for (totals, &operation) in totals.chunks_mut(cells.len()).zip(operations) {
                totals.fill(if operation == Operation::Greatest { f64::NEG_INFINITY } else { 0.0 });
            }
            for block in blocks.clone() {
                let (matrix, ranges) = space.block(cells, block);
                let [rows, columns] = [ranges[0].len(), ranges[1].len()];
                let written = if space.along_rows { 1 } else { columns };
                let outs = terms
                    .chunks_mut(BLOCK)
                    .map(|terms| MatrixMut::of_floats(terms, [rows, written], written));
                let operands = parts(views, *kept_matrix * space.reduced.outer + matrix, &ranges);
                formula.run(&operands, &mut outs.collect::<SmallVec<[_; 4]>>());

                for ((totals, terms), &operation) in
                    totals.chunks_mut(cells.len()).zip(terms.chunks(BLOCK)).zip(operations)
                {
                    let is_mean = space.along_rows && operation == Operation::Mean;
                    let weight = if is_mean { columns as f64 } else { 1.0 };
                    for terms in terms[..rows * written].chunks(cells.len()) {
                        combine(operation, totals, terms, weight);
                    }
                }
            }
        }
    });

    let (first, others) = all.split_at_mut(count * operations.len());
    let mut finished =
        operations.iter().map(|_| Scratch::large(count)).collect::<Result<Vec<_>>>()?;
    let mut done = 0;
    for (_matrix, cells) in space.cells() {
        for (index, (&operation, finished)) in operations.iter().zip(&mut finished).enumerate() {
            let start = done * operations.len() + index * cells.len();
            for (at, out) in (start..).zip(&mut finished[done..][..cells.len()]) {
                let shares = others.iter().skip(at).step_by(first.len());
                *out = match operation {
                    Operation::Greatest => {
                        shares.fold(first[at], |total, &x| greatest.of(total, x))
                    }
                    Operation::Mean => {
                        (first[at] + shares.sum::<f64>()) / space.reduced.count() as f64
                    }
                    _ => first[at] + shares.sum::<f64>(),
                } as f32;
            }
        }
        done += cells.len();
    }
    Ok(finished)
}

/// Writes results that fill the second space. The views fill the first.
fn write(
    threads: Threads,
    formula: &Formula,
    [read, space]: [&Space; 2],
    views: &[View],
    results: &[&ViewMut],
) {
    let (tasks, _shares) = space.division(threads, formula.steps.len());
    let cells: Vec<_> = space.cells().collect();
    let blocks = cells.len() * space.depth();
    threads.for_each(tasks, |task| {
        for block in task * blocks / tasks..(task + 1) * blocks / tasks {
            let (kept_matrix, cells) = &cells[block / space.depth()];
            let (matrix, ranges) = space.block(cells, block % space.depth());
            let operands = parts(views, kept_matrix * read.reduced.outer + matrix, &ranges);
            let index = kept_matrix * space.reduced.outer + matrix;
            // SAFETY: each block is written once.
            let outs =
                results.iter().map(|view| unsafe { view.part(index, &ranges[0], &ranges[1]) });
            formula.run(&operands, &mut outs.collect::<SmallVec<[_; 4]>>());
        }
    });
}
