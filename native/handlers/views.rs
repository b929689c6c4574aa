//! A call's operands and results, each as a stack of matrices.
//!
//! The attribute `batch` has the sizes of the axes along which they are stacked. `strides` has, for
//! each operand and result in the order in which they are taken, a stride for each of those axes, for
//! rows and for columns.

use bytemuck::{try_cast_slice, try_cast_slice_mut};
use exla_compute::formula::{Epilogue, Formula};
use exla_compute::{Folding, Input, Layout, Output, View, ViewMut};

use crate::error::{Error, Result, require};
use crate::pjrt::ffi::Call;

/// XLA maps its temporaries anew for each run that has results of so many bytes.
const LARGE: usize = 2 * crate::os::HUGE_PAGE;

/// The attribute `name`, which must have `N` numbers.
pub fn numbers<const N: usize>(call: &Call, name: &str) -> Result<[i64; N]> {
    call.integers(name)?
        .try_into()
        .map_err(|_| Error::Argument(format!("expected {name} to be {N} numbers")))
}

/// The attribute `name`, which must have `N` positive numbers.
pub fn sizes<const N: usize>(call: &Call, name: &str) -> Result<[usize; N]> {
    match <[i64; N]>::try_from(call.integers(name)?) {
        Ok(sizes) if sizes.iter().all(|&size| size > 0) => Ok(sizes.map(|size| size as usize)),
        _ => Err(Error::Argument(format!("expected {name} to be {N} positive numbers"))),
    }
}

/// A negative size becomes one that fits nowhere.
pub fn layout(sizes: impl Iterator<Item = usize>, strides: &[i64]) -> Layout {
    Layout(sizes.zip(strides.iter().map(|&stride| stride as isize)).collect())
}

fn buffers<'a>(call: &Call<'a>) -> Result<(Vec<Input<'a>>, Vec<Output<'a>>)> {
    let (inputs, outputs) = call.any_host_buffers()?;
    for large in outputs.iter().filter(|output| output.bytes.len() >= LARGE) {
        crate::os::prepare_to_write(large.bytes);
    }
    Ok((inputs, outputs))
}

/// The operands and the results, without the tables of equal rows that may follow them.
///
/// `folding` has whether a table follows the operands, whether one follows the results, and a bit for each
/// result that may be left folded. Then come the positions of the operands that are folded.
pub fn folded<'a>(call: &Call<'a>) -> Result<(Vec<Input<'a>>, Vec<Output<'a>>, Folding<'a>)> {
    let (mut inputs, mut outputs) = buffers(call)?;
    let Some(&[known, found, results, ref operands @ ..]) = call.optional_integers("folding")
    else {
        return Ok((inputs, outputs, Folding::default()));
    };
    let wrong = |_| Error::Argument("a table of equal rows has 32-bit integers".into());
    let known = inputs.pop_if(|_| known != 0).map(|table| try_cast_slice(table.bytes));
    let found = outputs.pop_if(|_| found != 0).map(|table| try_cast_slice_mut(table.bytes));
    let (known, found) = (known.transpose().map_err(wrong)?, found.transpose().map_err(wrong)?);
    Ok((inputs, outputs, Folding { known, operands, found, results: results as u64 }))
}

pub struct Stacks<'a> {
    inputs: std::vec::IntoIter<Input<'a>>,
    outputs: std::vec::IntoIter<Output<'a>>,
    batch: &'a [i64],
    strides: std::slice::ChunksExact<'a, i64>,
}

impl<'a> Stacks<'a> {
    pub fn of(call: &Call<'a>) -> Result<Self> {
        let (inputs, outputs) = buffers(call)?;
        Self::new(call, inputs, outputs)
    }

    pub fn new(call: &Call<'a>, inputs: Vec<Input<'a>>, outputs: Vec<Output<'a>>) -> Result<Self> {
        let count = inputs.len() + outputs.len();
        let batch = call.integers("batch")?;
        let strides = call.integers("strides")?;
        require!(
            strides.len() == count * (batch.len() + 2),
            "{strides:?} are not the strides of {count} stacks of {batch:?} matrices"
        );
        Ok(Self {
            inputs: inputs.into_iter(),
            outputs: outputs.into_iter(),
            batch,
            strides: strides.chunks_exact(batch.len() + 2),
        })
    }

    /// The next operand, whose matrices have these sizes.
    pub fn take(&mut self, sizes: [usize; 2]) -> Result<View<'a>> {
        Ok(View::new(self.next_input()?, self.next_layout(sizes))?)
    }

    /// The next operand as it is. Its strides are passed over.
    pub fn take_bytes(&mut self) -> Result<&'a [u8]> {
        let input = self.next_input()?;
        self.strides.next();
        Ok(input.bytes)
    }

    /// How many operands are left.
    pub fn operands(&self) -> usize {
        self.inputs.len()
    }

    /// The operands that are left, and the one result.
    pub fn finish(
        mut self,
        sizes: [usize; 2],
        result_sizes: [usize; 2],
    ) -> Result<(Vec<View<'a>>, ViewMut<'a>)> {
        let rest = self.take_several(self.operands(), sizes)?;
        let result = self.take_result(result_sizes)?;
        self.end().map(|()| (rest, result))
    }

    /// The next `count` operands and the next result, for a formula of a product of these sizes.
    pub fn epilogue(
        &mut self,
        formula: Formula,
        count: usize,
        sizes: [usize; 2],
    ) -> Result<Epilogue<'a>> {
        let others = self.take_several(count, sizes)?;
        Ok(Epilogue { formula, others, result: self.take_result(sizes)? })
    }

    pub fn end(self) -> Result<()> {
        require!(self.strides.len() == 0, "expected fewer operands or results");
        Ok(())
    }

    fn take_several(&mut self, count: usize, sizes: [usize; 2]) -> Result<Vec<View<'a>>> {
        (0..count).map(|_| self.take(sizes)).collect()
    }

    fn take_result(&mut self, sizes: [usize; 2]) -> Result<ViewMut<'a>> {
        let output = self.outputs.next();
        let output = output.ok_or_else(|| Error::Argument("expected more results".into()))?;
        Ok(ViewMut::new(output, self.next_layout(sizes))?)
    }

    fn next_input(&mut self) -> Result<Input<'a>> {
        self.inputs.next().ok_or_else(|| Error::Argument("expected more operands".into()))
    }

    fn next_layout(&mut self, sizes: [usize; 2]) -> Layout {
        let strides = self.strides.next().expect("their number was checked");
        layout(self.batch.iter().map(|&size| size as usize).chain(sizes), strides)
    }
}
