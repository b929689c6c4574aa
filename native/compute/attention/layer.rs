//! The operands of an attention, and what follows from their shapes.

use smallvec::SmallVec;

use super::by_keys;
use crate::dtype::DType;
use crate::error::Result;
use crate::formula::Formula;
use crate::gemm::{self, Microkernel, Needs, Word};
use crate::simd::Instructions;
use crate::view::{View, ViewMut};

/// Reading a key or a value from memory takes as long as this many multiplications.
const READ_COST: usize = 8;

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
    /// Whether the values and their weights may be rounded to bf16, where that is faster.
    pub rounds_values: bool,
}

impl Attention<'_> {
    /// In multiplications, if each query meets so many keys.
    pub(super) fn work(&self, keys: usize) -> Result<usize> {
        let [count, rows, depth] = self.queries.stack()?;
        let [_, _, columns] = self.values.stack()?;
        Ok((count * (rows + READ_COST)).saturating_mul(keys * (depth + columns)))
    }

    /// For the keys, and for the values. Two factors of bf16 are multiplied in pairs where the
    /// processor can.
    pub(super) fn microkernels(
        &self,
        instructions: Instructions,
    ) -> Result<[&'static Microkernel; 2]> {
        let floats = gemm::choose(instructions, Needs::exact(DType::F32))?;
        let pairs =
            gemm::choose(instructions, Needs { bf16_words: true, ..Needs::exact(DType::Bf16) })?;
        let are_bf16 =
            [[self.queries.dtype(), self.keys.dtype()] == [DType::Bf16; 2], self.rounds_values];
        Ok(are_bf16
            .map(|both| if both && pairs.format.word == Word::TwoBf16 { pairs } else { floats }))
    }

    /// Heads that have one query each and share their keys and values become one head, with a query for
    /// each. It reads the keys once. That is not done if it would leave the threads too few heads,
    /// unless they can divide the keys instead.
    pub(super) fn grouped(self, least: usize, is_long: bool) -> Self {
        let axes = &self.queries.layout().0;
        let [ref outer @ .., (heads @ 2.., _), (1, _), _] = axes[..] else { return self };
        let stride = |view: &View| {
            let own = &view.layout().0;
            let is_alike = own.len() == axes.len() && own[outer.len()].0 == heads;
            is_alike.then(|| own[outer.len()].1)
        };
        let is_shared = [stride(&self.keys), stride(&self.values)] == [Some(0); 2]
            && self.others.iter().all(|view| stride(view).is_some())
            && self.result.layout().sizes().take(outer.len() + 1).eq(self
                .queries
                .layout()
                .sizes()
                .take(outer.len() + 1));
        let has_enough = outer.iter().map(|&(size, _)| size).product::<usize>() >= least;
        if !(is_shared && (has_enough || (is_long && heads <= by_keys::MOST_ROWS))) {
            return self;
        }
        let without = |axis: usize| {
            (0..axes.len()).filter(|&other| other != axis).collect::<SmallVec<[_; 8]>>()
        };
        let as_rows = without(outer.len() + 1);
        let once = without(outer.len());
        Self {
            queries: self.queries.rearranged(&as_rows),
            keys: self.keys.rearranged(&once),
            values: self.values.rearranged(&once),
            others: self.others.iter().map(|view| view.rearranged(&as_rows)).collect(),
            result: self.result.rearranged(&as_rows),
            ..self
        }
    }
}
