//! Finds the softmax in a formula of scores, so that attention can tell which keys are masked out.

use super::machine::Step;
use super::operations::Operation::{self, *};
use super::stages::partial;
use super::steps::Formula;

pub struct Softmax {
    /// Each rises or falls steadily with its own score, and depends on no other.
    pub logits: Formula,
    /// The whole formula, with the greatest logit of each row as a second result.
    pub with_greatest: Formula,
}

impl Softmax {
    /// The scores are the formula's first operand.
    pub fn of(formula: &Formula) -> Option<Self> {
        let steps = &formula.steps[..];
        let reads = |step: usize, operation: Operation| {
            (steps[step].operation == operation).then_some(steps[step].arguments)
        };
        let reciprocal = |step: usize| {
            let [one, of, _] = reads(step, Divide)?;
            (reads(one, Constant)?[0] == 1_f32.to_bits() as usize).then_some(of)
        };

        let mut weights = steps.len() - 1;
        while matches!(steps[weights].operation, RoundToBf16 | RoundToF16) {
            weights = steps[weights].arguments[0];
        }
        let (powers, sum) = match steps[weights] {
            Step { operation: Divide, arguments: [x, y, _], .. } => (x, y),
            Step { operation: Multiply, arguments: [x, y, _], .. } => {
                Some(x).zip(reciprocal(y)).or(Some(y).zip(reciprocal(x)))?
            }
            _ => return None,
        };
        let [logits, greatest, _] = reads(powers, ExpOfDifference)?;
        let is_softmax = reads(sum, Sum)?[0] == powers && reads(greatest, Greatest)?[0] == logits;
        if !is_softmax {
            return None;
        }
        let logits = partial(formula, &[], &[logits]);
        is_monotonic(&logits.steps).then(|| Self {
            logits,
            with_greatest: partial(formula, &[], &[steps.len() - 1, greatest]),
        })
    }
}

fn is_monotonic(steps: &[Step]) -> bool {
    let mut has_scores = Vec::with_capacity(steps.len());
    steps.iter().all(|step| {
        let reads = || step.reads().iter().map(|&read| has_scores[read]);
        let count = reads().filter(|&has| has).count();
        let first = reads().next() == Some(true);
        let is_steady = match step.operation {
            Add | Subtract | Multiply | Maximum | Minimum => count <= 1,
            Negate | Tanh | RoundToBf16 | RoundToF16 => true,
            Divide => count == usize::from(first),
            Select => !first,
            other => count == 0 && !other.reduces(),
        };
        has_scores.push(count > 0 || (step.operation == Operand && step.arguments[0] == 0));
        is_steady
    })
}
