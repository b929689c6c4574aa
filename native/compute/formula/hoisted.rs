//! A formula that runs on block after block of the same kept places. What is the same in all of
//! them, such as the scale of each channel, is computed once.

use smallvec::SmallVec;

use super::machine::Step;
use super::operations::Operation;
use super::space::Space;
use super::stages::partial;
use super::steps::{Formula, MOST_RESULTS};
use crate::dtype::DType;
use crate::matrix::{Matrix, MatrixMut};
use crate::scratch::Scratch;

/// Shorter rows are joined up to this length, since each costs a step as much as several vectors.
const JOINED: usize = 512;

pub struct Hoisted {
    /// Their results are the invariants.
    before: Vec<Formula>,
    /// Its operands are the `varying` ones, and then the invariants.
    rest: Formula,
    /// Those operands of the whole formula that the rest reads.
    pub varying: Vec<usize>,
}

/// The invariants of some kept places. Each has them so many `times` over.
pub struct Invariants {
    floats: Scratch,
    times: usize,
}

impl Hoisted {
    /// `varies` says whether an operand changes along the reduced axes.
    pub fn new(formula: &Formula, varies: impl Fn(usize) -> bool) -> Self {
        let steps = &formula.steps;
        let mut changes = Vec::with_capacity(steps.len());
        let mut is_needed: Vec<_> = steps.iter().map(|step| step.results != 0).collect();
        for step in steps {
            let own = match step.operation {
                Operation::Operand => varies(step.arguments[0]),
                operation => operation.reduces() || step.reads().iter().any(|&read| changes[read]),
            };
            step.reads().iter().for_each(|&read| is_needed[read] |= own);
            changes.push(own);
        }
        let invariants: Vec<_> =
            (0..steps.len()).filter(|&at| is_needed[at] && !changes[at]).collect();

        let mut rest = partial(formula, &invariants, &formula.results);
        let mut varying = Vec::new();
        let is_operand = |step: &&mut Step| step.operation == Operation::Operand;
        let indices = rest.steps.iter_mut().filter(is_operand).map(|step| &mut step.arguments[0]);
        let (own, hoisted): (Vec<_>, Vec<_>) =
            indices.partition(|index| **index < formula.operands);
        for index in own {
            varying.push(std::mem::replace(index, varying.len()));
        }
        hoisted.into_iter().for_each(|index| *index = *index - formula.operands + varying.len());
        rest.operands = varying.len() + invariants.len();

        let before = invariants.chunks(MOST_RESULTS).map(|some| partial(formula, &[], some));
        Self { before: before.collect(), rest, varying }
    }

    /// The `operands` are all of the whole formula's, for one place along the reduced axes.
    pub fn invariants(&self, space: &Space, operands: &[Matrix]) -> Invariants {
        let sizes @ [rows, columns] = operands[0].sizes();
        let places = rows * columns;
        let can_join = !space.along_rows && places == space.kept.inner;
        let times = if can_join { 1 << (JOINED / places).max(1).ilog2() } else { 1 };
        let mut floats = Scratch::new((self.rest.operands - self.varying.len()) * places * times);
        let mut runs = floats.chunks_mut(places * times);
        for formula in &self.before {
            let outs = runs.by_ref().take(formula.results.len());
            let outs = outs.map(|run| MatrixMut::of_floats(run, sizes, columns));
            formula.run(operands, &mut outs.collect::<SmallVec<[_; 8]>>());
        }
        for run in floats.chunks_mut(places * times) {
            (1..times).for_each(|time| run.copy_within(..places, time * places));
        }
        Invariants { floats, times }
    }

    /// The operand that it only copies, if that has rows of f32 already.
    pub fn copied<'a>(&self, varying: &[Matrix<'a>]) -> Option<Matrix<'a>> {
        (varying.len() == 1).then(|| self.rest.copied(varying))?
    }

    /// On a block of these sizes, given that part of each varying operand.
    pub fn run<'a>(
        &self,
        (space, invariants): (&Space, &Invariants),
        [rows, columns]: [usize; 2],
        varying: &[Matrix],
        results: impl Iterator<Item = MatrixMut<'a>>,
    ) {
        let mut results: SmallVec<[_; 4]> = results.collect();
        let is_dense = |matrix: Matrix| matrix.strides() == [columns, 1];
        let can_join =
            varying.iter().all(|&x| is_dense(x)) && results.iter_mut().all(|x| is_dense(x.place()));
        let joined = if can_join { invariants.times.min(1 << rows.trailing_zeros()) } else { 1 };

        let sizes = [rows / joined, columns * joined];
        let length = invariants.times * if space.along_rows { rows } else { columns };
        let hoisted = invariants.floats.chunks(length).map(|run| {
            Matrix::new(bytemuck::cast_slice(run), DType::F32, sizes, space.oriented(1, 0))
        });
        let operands: SmallVec<[_; 12]> =
            varying.iter().map(|x| x.joined(joined)).chain(hoisted).collect();
        let results = results.into_iter().map(|out| out.joined(joined));
        self.rest.run(&operands, &mut results.collect::<SmallVec<[_; 4]>>());
    }
}
