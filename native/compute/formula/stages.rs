//! Cuts a formula into stages, each of which takes one pass over the operands.
//!
//! A stage is the reductions that need only those of earlier stages. Its totals are then further
//! operands of what follows.

use super::machine::Step;
use super::operations::Operation;
use super::steps::{Formula, MOST_RESULTS};

pub struct Stage {
    /// Its results are the terms of the reductions, and then the values that it parks.
    pub formula: Formula,
    pub reductions: Vec<Operation>,
    /// The results in which values wait for the end, so that they are computed once.
    pub parks: Vec<usize>,
}

pub struct Stages<'a> {
    pub all: Vec<Stage>,
    formula: &'a Formula,
    /// The steps that follow the operands: of each stage its reductions, and then what it parks.
    known: Vec<usize>,
}

impl<'a> Stages<'a> {
    /// Along rows the formula reduces each block itself, and those results are the terms.
    /// `has_room` says whether a result can hold any step's value.
    pub fn new(formula: &'a Formula, along_rows: bool, has_room: impl Fn(usize) -> bool) -> Self {
        let steps = &formula.steps;
        let stages = stages(steps);
        let mut all = Vec::new();
        let mut known = Vec::new();
        for stage in 1..=stages.iter().copied().max().unwrap_or(0) {
            let is_due = |&step: &usize| stages[step] == stage && steps[step].operation.reduces();
            let due: Vec<_> = (0..steps.len()).filter(is_due).collect();
            for some in due.chunks(MOST_RESULTS / 2) {
                let term = |step: usize| steps[step].arguments[0];
                let waits = |&step: &usize| {
                    let Step { results, home, operation, .. } = steps[step];
                    let is_read = some.iter().any(|&reduction| term(reduction) == step);
                    let is_new = results == 0 && !known.contains(&step);
                    is_read && is_new && operation.is_costly() && home.is_some_and(&has_room)
                };
                let parked: Vec<_> = (0..steps.len()).filter(waits).collect();
                let terms = some.iter().map(|&step| if along_rows { step } else { term(step) });
                let results: Vec<_> = terms.chain(parked.iter().copied()).collect();
                all.push(Stage {
                    formula: partial(formula, &known, &results),
                    reductions: some.iter().map(|&step| steps[step].operation).collect(),
                    parks: parked.iter().filter_map(|&step| steps[step].home).collect(),
                });
                known.extend(some.iter().chain(&parked));
            }
        }
        Self { all, formula, known }
    }

    /// What computes these steps from the operands and all that is known.
    pub fn last(&self, results: &[usize]) -> Formula {
        partial(self.formula, &self.known, results)
    }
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

/// The steps that `results` need, with further operands in place of those that are `known`.
pub fn partial(formula: &Formula, known: &[usize], results: &[usize]) -> Formula {
    let mut steps: Vec<_> =
        formula.steps.iter().map(|step| Step::new(step.operation, step.arguments)).collect();
    for (index, step) in known.iter().enumerate() {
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
