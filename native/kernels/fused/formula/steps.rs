//! Reading a formula from a call's attribute.

use std::ops::Range;

use smallvec::SmallVec;

use super::block::Operation;
use super::chain::Chain;
use super::machine::{Machine, Step};
use crate::error::{Error, Result, require};
use crate::kernels::fused::matrix::{Matrix, MatrixMut};
use crate::kernels::simd::Instructions;
use crate::pjrt::ffi::Call;

const MOST_STEPS: usize = 128;

/// By their codes, with the number of steps that each reads. Stored programs hold these codes.
const OPERATIONS: [(Operation, usize); 27] = [
    (Operation::Operand, 0),
    (Operation::Constant, 0),
    (Operation::Add, 2),
    (Operation::Subtract, 2),
    (Operation::Multiply, 2),
    (Operation::Divide, 2),
    (Operation::Maximum, 2),
    (Operation::Minimum, 2),
    (Operation::Negate, 1),
    (Operation::Abs, 1),
    (Operation::Sqrt, 1),
    (Operation::Rsqrt, 1),
    (Operation::Exp, 1),
    (Operation::Logistic, 1),
    (Operation::Tanh, 1),
    (Operation::Erf, 1),
    (Operation::Less, 2),
    (Operation::AtMost, 2),
    (Operation::Equal, 2),
    (Operation::Unequal, 2),
    (Operation::Select, 3),
    (Operation::RoundToBf16, 1),
    (Operation::RoundToF16, 1),
    (Operation::RowSum, 1),
    (Operation::RowMaximum, 1),
    (Operation::Log, 1),
    (Operation::RowMean, 1),
];

/// Steps, of which the last gives the result.
pub struct Formula {
    steps: Vec<Step>,
    instructions: Instructions,
}

impl Formula {
    /// The attribute `formula`, for so many operands.
    pub fn of(call: &Call, operands: usize) -> Result<Self> {
        Self::new(call.integers("formula")?, operands, Instructions::of(call)?)
    }

    /// Each step is a code, followed by the indices of earlier steps, by the index of an operand,
    /// or by the bits of a constant.
    pub fn new(code: &[i64], operands: usize, instructions: Instructions) -> Result<Self> {
        let mut numbers = code.iter().map(|&number| number as usize);
        let mut steps: Vec<Step> = Vec::with_capacity(code.len() / 2);
        while let Some(first) = numbers.next() {
            let invalid =
                || Error::Argument(format!("step {} of the formula is invalid", steps.len()));
            let &(operation, reads) = OPERATIONS.get(first).ok_or_else(invalid)?;
            let bound = match operation {
                Operation::Operand => operands,
                Operation::Constant => 1 << 32,
                _ => steps.len(),
            };
            let mut arguments = [0; 3];
            for argument in &mut arguments[..reads.max(1)] {
                *argument = numbers.next().filter(|&number| number < bound).ok_or_else(invalid)?;
            }
            steps.push(Step { operation, arguments, reads, slot: 0 });
        }
        require!((1..=MOST_STEPS).contains(&steps.len()), "a formula has 1 to {MOST_STEPS} steps");
        assign_slots(&mut steps);
        Ok(Self { steps, instructions })
    }

    /// The formula that copies its one operand.
    pub fn identity(instructions: Instructions) -> Self {
        let step = Step { operation: Operation::Operand, arguments: [0; 3], reads: 0, slot: 0 };
        Self { steps: vec![step], instructions }
    }

    /// The formula, for a kernel that gives it less than whole rows.
    pub fn elementwise(self) -> Result<Self> {
        let reduces = |step: &Step| {
            matches!(step.operation, Operation::RowSum | Operation::RowMean | Operation::RowMaximum)
        };
        require!(!self.steps.iter().any(reduces), "this formula cannot reduce rows");
        Ok(self)
    }

    pub fn instructions(&self) -> Instructions {
        self.instructions
    }

    pub fn len(&self) -> usize {
        self.steps.len()
    }

    /// What computes a part of the result tile by tile, if the formula is that simple.
    pub fn as_chain<'a>(
        &self,
        others: &[Matrix<'a>],
        (rows, columns): (&Range<usize>, &Range<usize>),
        out: &'a mut MatrixMut,
    ) -> Option<Chain<'a>> {
        Chain::new(&self.steps, |index| others[index].part(rows, columns), out, self.instructions)
    }

    /// Computes a part of the result. `first` is that part of the first operand, and `others` are whole.
    /// If `out` has fewer columns than the part, it gets the first of them.
    pub fn apply<'a>(
        &self,
        first: Matrix<'a>,
        others: impl Iterator<Item = Matrix<'a>>,
        (rows, columns): (&Range<usize>, &Range<usize>),
        out: MatrixMut,
    ) {
        let others = others.map(|matrix| matrix.part(rows, columns));
        let operands: SmallVec<[_; 8]> = std::iter::once(first).chain(others).collect();
        self.instructions.run(Machine { steps: &self.steps, operands: &operands, out });
    }
}

/// Gives each step a slot that no value in use has, and as few slots as that takes.
fn assign_slots(steps: &mut [Step]) {
    let mut last_use = [0; MOST_STEPS];
    for (index, step) in steps.iter().enumerate() {
        step.arguments[..step.reads].iter().for_each(|&read| last_use[read] = index);
    }
    let mut taken = 0u128;
    for index in 0..steps.len() {
        steps[index].slot = taken.trailing_ones() as usize;
        taken |= 1 << steps[index].slot;
        for &read in &steps[index].arguments[..steps[index].reads] {
            if last_use[read] == index {
                taken &= !(1 << steps[read].slot);
            }
        }
    }
}
