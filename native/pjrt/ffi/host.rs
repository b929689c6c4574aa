//! The operands and results of a call on the host, as slices.

use exla_compute::{Input, Output};

use super::{Call, Tensor};
use crate::error::{Error, Result, require};
use crate::pjrt::raw::array;

impl<'a> Call<'a> {
    /// For handlers that are registered only on the host. It can be called once.
    pub fn host_buffers<const OPERANDS: usize, const RESULTS: usize>(
        &self,
    ) -> Result<([Input<'a>; OPERANDS], [Output<'a>; RESULTS])> {
        let (operands, results) = self.all_host_buffers()?;
        let wrong = |_| Error::Argument(format!("expected {OPERANDS} operand(s)"));
        Ok((operands.try_into().map_err(wrong)?, results))
    }

    /// As `host_buffers`, for any number of operands.
    pub fn all_host_buffers<const RESULTS: usize>(
        &self,
    ) -> Result<(Vec<Input<'a>>, [Output<'a>; RESULTS])> {
        let (operands, results) = self.any_host_buffers()?;
        let wrong = |_| Error::Argument(format!("expected {RESULTS} result(s)"));
        Ok((operands, results.try_into().map_err(wrong)?))
    }

    /// As `host_buffers`, for any number of both.
    pub fn any_host_buffers(&self) -> Result<(Vec<Input<'a>>, Vec<Output<'a>>)> {
        assert!(!self.lent.replace(true), "the results are borrowed already");
        let operands = self.operands()?;
        let results = self.results()?;
        // A program can ask for that, with `output_operand_aliases`.
        let aliased = |result: &Tensor| {
            result.shape.bytes() > 0
                && operands.iter().any(|x| x.data == result.data && x.shape.bytes() > 0)
        };
        require!(!results.iter().any(aliased), "a result cannot take over an operand's memory");

        // SAFETY: each result is apart from all else, and lent out once.
        Ok(unsafe { lend(operands, results) })
    }

    /// For a call whose one result takes over the first operand's memory. Gives that result, and
    /// the other operands.
    pub fn host_buffers_in_place(&self) -> Result<(Output<'a>, Vec<Input<'a>>)> {
        assert!(!self.lent.replace(true), "the results are borrowed already");
        let mut operands = self.operands()?;
        let results = self.results()?;
        let is_first = match (&operands[..], &results[..]) {
            ([first, others @ ..], [result]) => {
                (first.data, &first.shape) == (result.data, &result.shape)
                    && others.iter().all(|other| other.data != result.data)
            }
            _ => false,
        };
        require!(is_first, "expected one result, in the memory of the first operand alone");
        operands.remove(0);

        // SAFETY: the result is apart from the operands that are left, and lent out once.
        let (operands, mut results) = unsafe { lend(operands, results) };
        Ok((results.remove(0), operands))
    }
}

/// # Safety
///
/// They must be of a call on the host, and nothing else may reach the memory of a result.
unsafe fn lend<'a>(
    operands: Vec<Tensor<'a>>,
    results: Vec<Tensor<'a>>,
) -> (Vec<Input<'a>>, Vec<Output<'a>>) {
    // SAFETY: XLA leaves the memory alone during the call, and the caller vouches for the rest.
    unsafe {
        let input = |Tensor { shape, data, .. }| Input { bytes: array(data, shape.bytes()), shape };
        let output = |Tensor { shape, data, .. }| Output {
            bytes: match shape.bytes() {
                0 => &mut [],
                len => std::slice::from_raw_parts_mut(data, len),
            },
            shape,
        };
        (operands.into_iter().map(input).collect(), results.into_iter().map(output).collect())
    }
}
