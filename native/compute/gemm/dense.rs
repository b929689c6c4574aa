//! A matrix times weights, and a formula of the result: a dense layer with its bias, activation
//! and residual.

use smallvec::SmallVec;

use super::activations::Activations;
use super::blocks::Gemm;
use super::format::Word;
use super::gemv::gemv;
use super::lossless::{self, Fit};
use super::microkernel::Microkernel;
use super::quantized::Quantized;
use super::table::{Needs, choose};
use super::tasks::{Tasks, Weights};
use crate::context::Context;
use crate::dtype::DType;
use crate::equal_rows::Folding;
use crate::error::{Result, require};
use crate::formula::{Epilogue, Formula};
use crate::matrix::Matrix;
use crate::memory::Keep;
use crate::scratch::Scratch;
use crate::view::{View, ViewMut};

/// With fewer weights, looking for equal rows would take over 2% of the time.
const LEAST_TO_COMPARE: usize = 96 << 10;

/// Each view is one matrix.
pub struct Dense<'a> {
    pub left: View<'a>,
    pub right: Right<'a>,
    pub epilogue: Epilogue<'a>,
    /// Its operands are the left factor, and then those of the epilogue.
    pub folding: Folding<'a>,
}

pub enum Right<'a> {
    Plain {
        weights: View<'a>,
        /// The name of a format to round the weights to, if that is narrower than they are.
        narrowed: Option<&'a [u8]>,
        /// Whether the other factor may then be rounded to 8 bits.
        byte_words: bool,
    },
    Quantized(Quantized<'a>, &'a [u8]),
}

pub fn dense(context: Context, Dense { left, right, epilogue, folding }: Dense) -> Result<()> {
    let [count, rows, depth] = left.stack_of_f32()?;
    let sizes @ [_, _, columns] = match &right {
        Right::Plain { weights, .. } => weights.stack_of_f32()?,
        Right::Quantized(Quantized { sizes, .. }, _) => [1, sizes[0], sizes[1]],
    };
    require!(
        count == 1 && sizes == [1, depth, columns],
        "expected two matrices that can be multiplied"
    );
    epilogue.check(rows, columns)?;

    let left = left.matrix(0);
    let others = epilogue.others.iter().map(|view| view.matrix(0));
    let operands: SmallVec<[_; 8]> = [left].into_iter().chain(others).collect();
    let microkernel = match right {
        Right::Plain { ref weights, narrowed, byte_words } => {
            let bf16_words = left.dtype() == DType::Bf16 && left.words().is_some() && rows > 1;
            let needs = Needs { weights: weights.dtype(), narrowed, bf16_words, byte_words };
            choose(context.instructions, needs)?
        }
        Right::Quantized(layout, panels) => layout.microkernel(context.instructions, panels)?,
    };
    let product = Product { context, microkernel, right: &right, formula: &epilogue.formula };

    let worth_looking = rows > 2 && context.pays(depth * columns, LEAST_TO_COMPARE);
    folding.compute(context.threads, worth_looking, &operands, &epilogue.result, |some, out| {
        product.of(some[0], &some[1..], out)
    })
}

struct Product<'a> {
    context: Context<'a>,
    microkernel: &'static Microkernel,
    right: &'a Right<'a>,
    formula: &'a Formula,
}

impl Product<'_> {
    fn of(&self, left: Matrix, others: &[Matrix], result: &ViewMut) -> Result<()> {
        let Self { context, mut microkernel, right, formula } = *self;
        let Context { threads, instructions, .. } = context;
        let [rows, depth] = left.sizes();
        let weights = match right {
            Right::Quantized(layout, panels) => Weights::Packed(panels, layout.sizes),
            Right::Plain { weights, .. }
                if !microkernel.format.holds.contains(&weights.dtype()) =>
            {
                Weights::Plain(weights, Some(Keep::AtOnce))
            }
            Right::Plain { weights, .. } if rows == 1 => {
                self.of_row(left, weights, others, result);
                return Ok(());
            }
            Right::Plain { weights, .. } => match lossless::fit(context, weights) {
                Fit::Own => Weights::Plain(weights, Some(Keep::WhenReused)),
                Fit::Unknown => Weights::Plain(weights, None),
                Fit::Narrower(dtype) => {
                    microkernel = choose(instructions, Needs::exact(dtype))?;
                    Weights::Plain(weights, Some(Keep::AtOnce))
                }
            },
        };
        let left = Activations::new(left, microkernel.format.word, instructions, threads);
        let tasks = Tasks {
            gemm: Gemm::new(microkernel, depth),
            rows,
            words: left.words(),
            start: |row| row * left.row_stride,
            extents: &left.extents,
            weights,
            formula,
            others,
            result,
        };
        tasks.run(context);
        Ok(())
    }

    fn of_row(&self, left: Matrix, view: &View, others: &[Matrix], result: &ViewMut) {
        let Context { threads, instructions, .. } = self.context;
        let weights = view.matrix(0);
        let copy = match lossless::fit(self.context, view) {
            Fit::Narrower(dtype) => lossless::copy(self.context, view, dtype).zip(Some(dtype)),
            Fit::Own | Fit::Unknown => None,
        };
        let weights = copy.as_ref().map_or(weights, |(copy, dtype)| {
            Matrix::new(copy.bytes(), *dtype, weights.sizes(), weights.strides())
        });

        threads.note_weights(copy.as_ref().map_or(view.bytes, |(copy, _)| copy.bytes()));
        let [_, columns] = weights.sizes();
        let row = Activations::new(left, Word::F32, instructions, threads);
        let mut sums = Scratch::new(columns);
        gemv(instructions, threads, row.words(), weights, &mut sums);
        let whole = (&(0..1), &(0..columns));
        // SAFETY: there is no other part.
        let out = unsafe { result.part(0, whole.0, whole.1) };
        let product = Matrix::of_floats(&sums, [1, columns], columns);
        self.formula.apply(product, others.iter().copied(), whole, out);
    }
}
