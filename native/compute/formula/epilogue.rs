//! The elementwise work that a kernel does on its product, while that is still in the cache.

use super::steps::Formula;
use crate::error::{Result, require};
use crate::view::{View, ViewMut};

/// Each view is one matrix, of the product's size.
pub struct Epilogue<'a> {
    /// Of the product, and then of `others`.
    pub formula: Formula,
    pub others: Vec<View<'a>>,
    pub result: ViewMut<'a>,
}

impl Epilogue<'_> {
    /// The kernel itself has `more` operands for the formula, beside the product.
    pub(crate) fn check(&self, rows: usize, columns: usize, more: usize) -> Result<()> {
        let sizes = [1, rows, columns];
        require!(
            self.result.stack_of_f32()? == sizes,
            "expected one result of {rows} by {columns}"
        );
        require!(!self.formula.reduces(), "this formula cannot reduce rows");
        self.formula.check_others(1 + more, &self.others, sizes)
    }
}
