//! A matrix times weights, and a formula of the result: a dense layer with its bias, activation
//! and residual.

use super::formula::Formula;
use super::matrix::{Matrix, Number};
use super::operands::{Operands, sizes};
use super::scratch::Scratch;
use super::streaming;
use super::strips::{Format, Left, Multiplier};
use super::tiling::Tiling;
use crate::error::{Error, Result};
use crate::kernels::packed::Keep;
use crate::kernels::simd::{Instructions, Set};
use crate::kernels::threads::Threads;
use crate::pjrt::ffi::{Call, Handler};

/// The attribute `sizes` has the rows, the depth and the columns. `weights` may be `bf16` or `int8`.
pub struct Product;

impl Handler for Product {
    const NAME: &str = "exla_product";

    fn call(call: &Call) -> Result<()> {
        let ([rows, depth, columns], mut operands) = (sizes(call, "sizes")?, Operands::of(call)?);
        let (left, weights) =
            (operands.take([rows, depth])?.matrix(0), operands.take([depth, columns])?);
        let (others, results) = operands.finish([rows, columns], [rows, columns])?;
        let (results, formula) =
            (results.single()?, Formula::of(call, 1 + others.len())?.elementwise()?);
        let (instructions, threads, right) =
            (formula.instructions(), Threads::of(call), weights.matrix(0));
        let narrowed = narrowed(call, right.number())?;

        if rows == 1 && narrowed.is_none() {
            let (row, mut sums) =
                (Left::new(left, Format::F32, instructions, threads), Scratch::new(columns));
            streaming::multiply(instructions, threads, row.words(), right, &mut sums);
            let (product, whole) =
                (Matrix::of_floats(&sums, [1, columns], columns), (&(0..1), &(0..columns)));
            // SAFETY: there is no other part.
            let out = unsafe { results.part(0, whole.0, whole.1) };
            formula.apply(product, others.iter().map(|stack| stack.matrix(0)), whole, out);
            return Ok(());
        }

        let format =
            with_pairs(narrowed.unwrap_or(Format::exact(right.number())), left, instructions);
        let left = Left::new(left, format, instructions, threads);
        let tiling = Tiling {
            multiplier: Multiplier::new(instructions, format, depth),
            rows,
            words: left.words(),
            start: |row| row * left.row_stride,
            extents: &left.extents,
            weights,
            keep: if narrowed.is_some() { Keep::AtOnce } else { Keep::WhenReused },
            formula,
            others,
            results,
        };
        tiling.run(call);
        Ok(())
    }
}

/// The format that the call asks for, if that is narrower than the weights are.
fn narrowed(call: &Call, weights: Number) -> Result<Option<Format>> {
    match call.optional_string("weights") {
        None => Ok(None),
        Some(b"bf16") => Ok((weights.size() > 2).then_some(Format::Bf16)),
        Some(b"int8") => Ok((weights.size() > 1).then_some(Format::I8Pairs)),
        Some(_) => Err(Error::Argument("expected weights to be bf16 or int8".into())),
    }
}

/// If both factors are bf16, one instruction can do the work of two.
fn with_pairs(format: Format, left: Matrix, instructions: Instructions) -> Format {
    let [rows, _] = left.sizes();
    let pairs = left.number() == Number::Bf16 && left.words().is_some() && rows > 1;
    match (format, instructions.set()) {
        (Format::Bf16, Set::Avx512Bf16) if pairs => Format::Bf16Pairs,
        _ => format,
    }
}
