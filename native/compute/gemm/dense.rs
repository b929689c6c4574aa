//! A matrix times weights, and a formula of the result: a dense layer with its bias, activation
//! and residual.

use super::activations::Activations;
use super::blocks::Gemm;
use super::format::Word;
use super::gemv::gemv;
use super::table::{Needs, choose};
use super::tasks::Tasks;
use crate::context::Context;
use crate::dtype::DType;
use crate::error::{Result, require};
use crate::formula::Epilogue;
use crate::matrix::Matrix;
use crate::memory::Keep;
use crate::scratch::Scratch;
use crate::view::View;

/// Each view is one matrix.
pub struct Dense<'a> {
    pub left: View<'a>,
    pub weights: View<'a>,
    /// The name of a format to round the weights to, if that is narrower than they are.
    pub narrowed: Option<&'a [u8]>,
    pub epilogue: Epilogue<'a>,
}

pub fn dense(context: Context, layer: Dense) -> Result<()> {
    let Context { threads, instructions, .. } = context;
    let [count, rows, depth] = layer.left.stack_of_f32()?;
    let right @ [_, _, columns] = layer.weights.stack_of_f32()?;
    require!(
        count == 1 && right == [1, depth, columns],
        "expected two matrices that can be multiplied"
    );
    layer.epilogue.check(rows, columns)?;

    let Epilogue { formula, others, result } = &layer.epilogue;
    let left = layer.left.matrix(0);
    let weights = layer.weights.matrix(0);
    let bf16_words = left.dtype() == DType::Bf16 && left.words().is_some() && rows > 1;
    let needs = Needs { weights: weights.dtype(), narrowed: layer.narrowed, bf16_words };
    let microkernel = choose(instructions, needs)?;
    let is_exact = microkernel.format.holds.contains(&weights.dtype());

    if rows == 1 && is_exact {
        let row = Activations::new(left, Word::F32, instructions, threads);
        let mut sums = Scratch::new(columns);
        gemv(instructions, threads, row.words(), weights, &mut sums);
        let whole = (&(0..1), &(0..columns));
        // SAFETY: there is no other part.
        let out = unsafe { result.part(0, whole.0, whole.1) };
        let product = Matrix::of_floats(&sums, [1, columns], columns);
        formula.apply(product, others.iter().map(|view| view.matrix(0)), whole, out);
        return Ok(());
    }

    let left = Activations::new(left, microkernel.format.word, instructions, threads);
    let tasks = Tasks {
        gemm: Gemm::new(microkernel, depth),
        rows,
        words: left.words(),
        start: |row| row * left.row_stride,
        extents: &left.extents,
        weights: &layer.weights,
        keep: if is_exact { Keep::WhenReused } else { Keep::AtOnce },
        formula,
        others,
        result,
    };
    tasks.run(context);
    Ok(())
}
