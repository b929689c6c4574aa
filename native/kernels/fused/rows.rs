//! A formula on whole rows, such as a layer norm, in one pass over memory.

use super::formula::Formula;
use super::operands::{Operands, sizes};
use crate::error::Result;
use crate::kernels::threads::Threads;
use crate::pjrt::ffi::{Call, Handler};

/// Fewer steps on single elements are done before another thread has joined in.
const MIN_TASK: usize = 1 << 16;

/// The attribute `sizes` has the rows and the columns. With `per_row`, the result has one column.
pub struct Rows;

impl Handler for Rows {
    const NAME: &str = "exla_rows";

    fn call(call: &Call) -> Result<()> {
        let (sizes @ [rows, columns], mut operands) = (sizes(call, "sizes")?, Operands::of(call)?);
        let first = operands.take(sizes)?.matrix(0);
        let written = if call.flag("per_row") { 1 } else { columns };
        let (others, results) = operands.finish(sizes, [rows, written])?;
        let (results, formula) = (results.single()?, Formula::of(call, 1 + others.len())?);

        let height =
            rows.div_ceil(Threads::of(call).tasks(rows * columns * formula.len(), MIN_TASK));
        call.for_each(rows.div_ceil(height), |task| {
            let part = (&(task * height..rows.min((task + 1) * height)), &(0..columns));
            // SAFETY: each task has rows of its own.
            let out = unsafe { results.part(0, part.0, &(0..written)) };
            let others = others.iter().map(|stack| stack.matrix(0));
            formula.apply(first.part(part.0, part.1), others, part, out);
        });
        Ok(())
    }
}
