//! Overwrites a block of a tensor in place, as `stablehlo.dynamic_update_slice` does.

use std::iter::repeat_n;

use crate::error::{Error, Result, require};
use crate::pjrt::ffi::{Call, Handler, Input};

/// The operands are the tensor, whose memory the result takes over, the block, and an s64 for each
/// axis. Those say where the block starts, and are moved as far as it takes for it to fit.
///
/// With the attribute `block`, the block has those sizes, and is made of the second operand: each
/// `run` of its elements is there as many times in a row as it takes.
pub struct Update;

impl Handler for Update {
    const NAME: &str = "exla_update";

    fn call(call: &Call) -> Result<()> {
        let (tensor, operands) = call.host_buffers_in_place()?;
        let (block, starts) =
            operands.split_first().ok_or_else(|| Error::Argument("expected a block".into()))?;
        let (dims, element) = (tensor.shape.dims(), block.shape.element());
        let sizes = call.integers("block").unwrap_or(block.shape.dims());
        require!(
            element == tensor.shape.element()
                && !element.is_packed()
                && [sizes.len(), starts.len()] == [dims.len(); 2]
                && sizes.iter().zip(dims).all(|(size, dim)| (1..=*dim).contains(size)),
            "cannot write {} into {} with {} starts",
            block.shape,
            tensor.shape,
            starts.len()
        );

        let copy = repeated(call, block, sizes.iter().product::<i64>() as usize)?;

        // From the innermost axis on, the block is one run of bytes until an axis is not whole.
        let (mut first, mut stride, mut run) = (0, element.bits / 8, element.bits / 8);
        let mut outer_axes = Vec::new();
        for ((&dim, &size), start) in dims.iter().zip(sizes).zip(starts).rev() {
            first += index(start)?.clamp(0, dim - size) as usize * stride;
            if run == stride {
                run *= size as usize;
            } else {
                outer_axes.push((size as usize, stride));
            }
            stride *= dim as usize;
        }
        for (mut number, bytes) in
            copy.as_deref().unwrap_or(block.bytes).chunks_exact(run).enumerate()
        {
            let mut offset = first;
            for (size, stride) in &outer_axes {
                offset += number % size * stride;
                number /= size;
            }
            tensor.bytes[offset..][..run].copy_from_slice(bytes);
        }
        Ok(())
    }
}

/// The `count` elements of the block, unless the operand has just those.
fn repeated(call: &Call, operand: &Input, count: usize) -> Result<Option<Vec<u8>>> {
    let given = operand.shape.count();
    if given == count {
        return Ok(None);
    }
    let run = call.integer("run")? as usize;
    require!(
        count.is_multiple_of(given) && given.is_multiple_of(run),
        "cannot make {count} elements of {} in runs of {run}",
        operand.shape
    );
    let runs = operand.bytes.chunks_exact(run * operand.shape.element().bits / 8);
    Ok(Some(runs.flat_map(|run| repeat_n(run, count / given)).collect::<Vec<_>>().concat()))
}

fn index(start: &Input) -> Result<i64> {
    let element = start.shape.element();
    require!(
        (element.kind, element.bits, start.shape.count()) == ("s", 64, 1),
        "expected a start to be an s64, got {}",
        start.shape
    );
    Ok(start.elements()?[0])
}
