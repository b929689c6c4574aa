//! A formula, checked and ready to run.

use std::ops::Range;

use smallvec::SmallVec;

use super::machine::{Machine, Step};
use super::operations::Operation;
use super::registers::Chain;
use crate::dtype::DType;
use crate::error::{Error, Result, require};
use crate::matrix::{Matrix, MatrixMut};
use crate::simd::{Instructions, Set};
use crate::view::View;

const MOST_STEPS: usize = 128;
pub(super) const MOST_RESULTS: usize = u32::BITS as usize - 1;

pub struct Formula {
    pub(super) steps: Vec<Step>,
    /// How many it reads.
    pub(super) operands: usize,
    /// The step of each.
    pub(super) results: SmallVec<[usize; 4]>,
    instructions: Instructions,
}

impl Formula {
    /// Each step is a code, followed by the indices of earlier steps, by the index of an operand,
    /// or by the bits of a constant. The last step is the result.
    pub fn new(code: &[i64], operands: usize, instructions: Instructions) -> Result<Self> {
        let steps = parse(code, operands)?;
        let last = steps.len() - 1;
        Ok(Self::of_steps(steps, operands, &[last], instructions))
    }

    /// As `new`, with these steps as the results.
    pub fn with_results(
        code: &[i64],
        operands: usize,
        results: &[i64],
        instructions: Instructions,
    ) -> Result<Self> {
        let steps = parse(code, operands)?;
        let results: SmallVec<[_; 4]> = results.iter().map(|&step| step as usize).collect();
        require!(
            (1..=MOST_RESULTS).contains(&results.len())
                && results.iter().all(|&step| step < steps.len()),
            "expected 1 to {MOST_RESULTS} of the formula's steps as its results"
        );
        Ok(Self::of_steps(steps, operands, &results, instructions))
    }

    /// The formula that copies its one operand.
    pub(crate) fn identity(instructions: Instructions) -> Self {
        Self::of_steps(vec![Step::new(Operation::Operand, [0; 3])], 1, &[0], instructions)
    }

    pub(super) fn of_steps(
        mut steps: Vec<Step>,
        operands: usize,
        results: &[usize],
        instructions: Instructions,
    ) -> Self {
        for (result, &step) in results.iter().enumerate() {
            steps[step].results |= 1 << result;
            steps[step].home.get_or_insert(result);
        }
        assign_places(&mut steps);
        Self { steps, operands, results: results.into(), instructions }
    }

    pub(crate) fn instructions(&self) -> Instructions {
        self.instructions
    }

    pub(super) fn reduces(&self) -> bool {
        self.steps.iter().any(|step| step.operation.reduces())
    }

    /// The operand that it only copies, if that has rows of f32 already.
    pub(super) fn copied<'a>(&self, operands: &[Matrix<'a>]) -> Option<Matrix<'a>> {
        let [Step { operation: Operation::Operand, arguments, .. }] = self.steps[..] else {
            return None;
        };
        let operand = operands[arguments[0]];
        (operand.dtype() == DType::F32 && operand.strides()[1] == 1).then_some(operand)
    }

    /// For a kernel that makes its `own` operands, as stacks of these sizes, and takes one result.
    pub(crate) fn check_others(
        &self,
        own: usize,
        others: &[View],
        sizes: [usize; 3],
    ) -> Result<()> {
        require!(
            self.operands == own + others.len() && self.results[..] == [self.steps.len() - 1],
            "expected a formula of {} operands, whose last step is its result",
            own + others.len()
        );
        for other in others {
            require!(other.stack_of_f32()? == sizes, "expected operands of the sizes {sizes:?}");
        }
        Ok(())
    }

    /// What computes a part of the result tile by tile, if the formula is that simple. The tiles
    /// are whole vectors of `set`.
    pub(crate) fn in_registers<'a>(
        &self,
        set: Set,
        others: &[Matrix<'a>],
        (rows, columns): (&Range<usize>, &Range<usize>),
        out: &'a mut MatrixMut,
    ) -> Option<Chain<'a>> {
        Chain::new(
            &self.steps,
            |index| others[index].part(rows, columns),
            out,
            Instructions::of(set),
        )
    }

    /// Computes a part of the one result. `first` is that part of the first operand, and `others` are whole.
    pub(crate) fn apply<'a>(
        &self,
        first: Matrix<'a>,
        others: impl Iterator<Item = Matrix<'a>>,
        (rows, columns): (&Range<usize>, &Range<usize>),
        out: MatrixMut,
    ) {
        let others = others.map(|matrix| matrix.part(rows, columns));
        let operands: SmallVec<[_; 8]> = std::iter::once(first).chain(others).collect();
        self.run(&operands, &mut [out]);
    }

    /// Its reductions are along the rows of the operands.
    pub(crate) fn run(&self, operands: &[Matrix], results: &mut [MatrixMut]) {
        self.instructions.run(Machine { steps: &self.steps, operands, results });
    }
}

fn parse(code: &[i64], operands: usize) -> Result<Vec<Step>> {
    let mut numbers = code.iter().map(|&number| number as usize);
    let mut steps: Vec<Step> = Vec::with_capacity(code.len() / 2);
    while let Some(first) = numbers.next() {
        let invalid = || Error::Argument(format!("step {} of the formula is invalid", steps.len()));
        let operation = Operation::from_code(first).ok_or_else(invalid)?;
        let bound = match operation {
            Operation::Operand => operands,
            Operation::Constant => 1 << 32,
            _ => steps.len(),
        };
        let mut arguments = [0; 3];
        for argument in &mut arguments[..operation.arity().max(1)] {
            *argument = numbers.next().filter(|&number| number < bound).ok_or_else(invalid)?;
        }
        steps.push(Step::new(operation, arguments));
    }
    require!((1..=MOST_STEPS).contains(&steps.len()), "a formula has 1 to {MOST_STEPS} steps");
    Ok(steps)
}

/// Gives each step a slot that no value in use has, and as few slots as that takes.
/// A value that is reduced and then turned into a result waits in that result, to spare the cache.
fn assign_places(steps: &mut [Step]) {
    let mut last_use = [0; MOST_STEPS];
    for (index, step) in steps.iter().enumerate() {
        step.reads().iter().for_each(|&read| last_use[read] = index);
    }
    for index in 0..steps.len() {
        if let (true, &[waiting, ..]) = (steps[index].operation.reduces(), steps[index].reads()) {
            let reader = &steps[last_use[waiting]];
            let is_free = |home| steps.iter().filter(|step| step.home == Some(home)).count() == 1;
            let home = reader.home.filter(|&home| is_free(home) && !reader.operation.reduces());
            if steps[waiting].results == 0 && !steps[waiting].reads().is_empty() {
                steps[waiting].home = steps[waiting].home.or(home);
            }
        }
    }
    let mut taken = 0u128;
    for index in 0..steps.len() {
        steps[index].slot = taken.trailing_ones() as usize;
        taken |= 1 << steps[index].slot;
        for &read in steps[index].reads() {
            if last_use[read] == index {
                taken &= !(1 << steps[read].slot);
            }
        }
    }
}
