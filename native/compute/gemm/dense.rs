//! A matrix times weights, and a formula of the result: a dense layer with its bias, activation
//! and residual. Several layers can take the same matrix, as an attention's three do.

use smallvec::SmallVec;

use super::activations::Activations;
use super::blocks::Gemm;
use super::choice::{Needs, choose};
use super::format::Word;
use super::gemv::gemv_each;
use super::lossless::{self, Fit};
use super::microkernel::Microkernel;
use super::outliers;
use super::quantized::Quantized;
use super::tasks::{Product, Tasks, Weights};
use crate::context::Context;
use crate::dtype::DType;
use crate::equal_rows::Folding;
use crate::error::{Result, require};
use crate::formula::Epilogue;
use crate::matrix::Matrix;
use crate::memory::Keep;
use crate::scratch::Scratch;
use crate::view::{View, ViewMut, on_rows};

/// With fewer weights, looking for equal rows would take over 2% of the time.
const LEAST_TO_COMPARE: usize = 96 << 10;
/// Fewer rows wait for the weights, and take no longer than two.
const LEAST_ROWS: usize = 5;
/// The elements that each thread rounds to integers at a time, which then stay in the cache.
const BAND: usize = 1 << 18;
/// With fewer rows, a band would wait for the weights.
const LEAST_BAND: usize = 256;

/// Each view is one matrix.
pub struct Dense<'a> {
    pub left: View<'a>,
    /// They share the work on the left factor, and one hand-over to the threads.
    pub layers: SmallVec<[Layer<'a>; 4]>,
    /// Its operands are the left factor, and then those of each epilogue.
    pub folding: Folding<'a>,
}

pub struct Layer<'a> {
    pub right: Right<'a>,
    pub epilogue: Epilogue<'a>,
    /// Where the result of the layer before stands among the epilogue's `others`, which leave it out.
    pub previous: Option<usize>,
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

pub fn dense(context: Context, Dense { left, layers, folding }: Dense) -> Result<()> {
    let [count, rows, depth] = left.stack_of_f32()?;
    require!(count == 1 && !layers.is_empty(), "expected two matrices that can be multiplied");
    let left = left.matrix(0);

    let columns = layers.iter().map(|layer| layer.right.columns(depth));
    let widths = columns.collect::<Result<SmallVec<[_; 4]>>>()?;
    // The layers share the left factor's words, so all stay wide if one must.
    let may_narrow = !layers.iter().any(|layer| layer.right.has_outliers(context));

    let mut microkernels = SmallVec::<[&Microkernel; 4]>::new();
    for (index, Layer { right, epilogue, previous }) in layers.iter().enumerate() {
        let columns = widths[index];
        let microkernel = right.microkernel(context, left, may_narrow)?;
        epilogue.check(rows, columns, previous.is_some().into())?;
        require!(
            previous.is_none_or(
                |at| at <= epilogue.others.len() && widths[..index].last() == Some(&columns)
            ) && microkernels.iter().all(|other| other.format.word == microkernel.format.word),
            "these products do not go together"
        );
        microkernels.push(microkernel);
    }

    let others = layers.iter().flat_map(|layer| &layer.epilogue.others);
    let operands: SmallVec<[_; 8]> =
        [left].into_iter().chain(others.map(|x| x.matrix(0))).collect();
    let results: SmallVec<[_; 4]> = layers.iter().map(|layer| &layer.epilogue.result).collect();
    let products = Products { context, layers: &layers, microkernels: &microkernels };
    let weights = depth * widths.iter().sum::<usize>();
    let worth_looking =
        rows > 2 && context.pays(rows, LEAST_ROWS) && context.pays(weights, LEAST_TO_COMPARE);
    folding.compute(context.threads, worth_looking, &operands, &results, |some, results| {
        products.in_bands(some, results)
    })
}

impl Right<'_> {
    fn columns(&self, depth: usize) -> Result<usize> {
        let [count, rows, columns] = match self {
            Self::Plain { weights, .. } => weights.stack_of_f32()?,
            Self::Quantized(Quantized { sizes, .. }, _) => [1, sizes[0], sizes[1]],
        };
        require!([count, rows] == [1, depth], "expected two matrices that can be multiplied");
        Ok(columns)
    }

    fn has_outliers(&self, context: Context) -> bool {
        matches!(self, Self::Plain { weights, narrowed, .. } if outliers::spoil(context, *narrowed, weights))
    }

    fn microkernel(
        &self,
        context: Context,
        left: Matrix,
        may_narrow: bool,
    ) -> Result<&'static Microkernel> {
        match *self {
            Self::Plain { ref weights, narrowed, byte_words } => {
                let has_words = left.dtype() == DType::Bf16 && left.words().is_some();
                let bf16_words = has_words && left.sizes()[0] > 1;
                let narrowed = narrowed.filter(|_| may_narrow);
                let needs = Needs { weights: weights.dtype(), narrowed, bf16_words, byte_words };
                choose(context.instructions, needs)
            }
            Self::Quantized(layout, panels) => layout.microkernel(context.instructions, panels),
        }
    }

    /// The weights, if this microkernel would lose nothing of them.
    fn exact(&self, microkernel: &Microkernel) -> Option<&View<'_>> {
        let Self::Plain { weights, .. } = self else { return None };
        microkernel.format.holds.contains(&weights.dtype()).then_some(weights)
    }
}

struct Products<'a> {
    context: Context<'a>,
    layers: &'a [Layer<'a>],
    microkernels: &'a [&'static Microkernel],
}

type Others<'a> = SmallVec<[Matrix<'a>; 4]>;

impl Products<'_> {
    fn in_bands(&self, operands: &[Matrix], results: &[&ViewMut]) -> Result<()> {
        let whole = |some: &[Matrix], results: &[&ViewMut]| self.of(some[0], &some[1..], results);
        let [rows, depth] = operands[0].sizes();
        let count = match self.context.lowered {
            true => rows / 13,
            false => (rows * depth / (BAND * self.context.threads.count())).min(rows / LEAST_BAND),
        };
        if count < 2 || self.microkernels[0].format.word.levels().is_none() {
            return whole(operands, results);
        }
        (0..count).try_for_each(|band| {
            let some = rows * band / count..rows * (band + 1) / count;
            // SAFETY: the bands are computed one after another.
            unsafe { on_rows(&some, operands, results, whole) }
        })
    }

    fn of(&self, left: Matrix, given: &[Matrix], results: &[&ViewMut]) -> Result<()> {
        let Context { threads, instructions, .. } = self.context;
        let [rows, depth] = left.sizes();
        let others = self.others(given, results)?;
        let each = || self.layers.iter().zip(self.microkernels.iter().copied());
        let exact = each().map(|(layer, microkernel)| layer.right.exact(microkernel));
        if rows == 1
            && let Some(views) = exact.collect::<Option<SmallVec<[_; 4]>>>()
        {
            self.of_row(left, &views, &others, results);
            return Ok(());
        }

        let mut products = SmallVec::<[_; 4]>::new();
        for (((layer, microkernel), others), result) in each().zip(&others).zip(results) {
            let (microkernel, weights) = self.weights(&layer.right, microkernel)?;
            let gemm = Gemm::new(microkernel, depth);
            products.push(Product {
                gemm,
                weights,
                formula: &layer.epilogue.formula,
                others,
                result,
            });
        }
        let left = Activations::new(left, self.microkernels[0].format.word, instructions, threads);
        let start = |row| row * left.row_stride;
        let extent = |row: usize| left.extents.get(row).copied();
        Tasks { rows, words: left.words(), start, extent }.run(self.context, &products);
        Ok(())
    }

    /// The further operands of each layer's formula.
    fn others<'b>(
        &self,
        mut given: &[Matrix<'b>],
        results: &[&'b ViewMut],
    ) -> Result<SmallVec<[Others<'b>; 4]>> {
        let mut all = SmallVec::new();
        for (index, layer) in self.layers.iter().enumerate() {
            let own = given.split_off(..layer.epilogue.others.len()).expect("each has its own");
            let mut others = Others::from_slice(own);
            if let Some(position) = layer.previous {
                let [_, rows, columns] = results[index - 1].stack()?;
                // SAFETY: each part of it is read only by the task that has just written that part.
                let previous = unsafe { results[index - 1].part(0, &(0..rows), &(0..columns)) };
                others.insert(position, previous.into());
            }
            all.push(others);
        }
        Ok(all)
    }

    /// The form in which they are multiplied, with its microkernel.
    fn weights<'b>(
        &self,
        right: &'b Right,
        microkernel: &'static Microkernel,
    ) -> Result<(&'static Microkernel, Weights<'b>)> {
        let view = match right {
            Right::Quantized(layout, panels) => {
                return Ok((microkernel, Weights::Packed(panels, layout.sizes)));
            }
            Right::Plain { weights, .. } => weights,
        };
        let (microkernel, keep) =
            match right.exact(microkernel).map(|x| lossless::fit(self.context, x)) {
                None => (microkernel, Some(Keep::AtOnce)),
                Some(Fit::Own) => (microkernel, Some(Keep::WhenReused)),
                Some(Fit::Unknown) => (microkernel, None),
                Some(Fit::Narrower(dtype)) => {
                    (choose(self.context.instructions, Needs::exact(dtype))?, Some(Keep::AtOnce))
                }
            };
        Ok((microkernel, Weights::Plain(view, keep)))
    }

    fn of_row(&self, left: Matrix, views: &[&View], others: &[Others], results: &[&ViewMut]) {
        let Context { threads, instructions, .. } = self.context;
        let copy = |view: &&View| match lossless::fit(self.context, view) {
            Fit::Narrower(dtype) => lossless::copy(self.context, view, dtype).zip(Some(dtype)),
            Fit::Own | Fit::Unknown => None,
        };
        let copies: SmallVec<[_; 4]> = views.iter().map(copy).collect();
        let mut matrices = SmallVec::<[_; 4]>::new();
        for (view, copy) in views.iter().zip(&copies) {
            let own = view.matrix(0);
            threads.note_weights(copy.as_ref().map_or(view.bytes, |(copy, _)| copy.bytes()));
            matrices.push(copy.as_ref().map_or(own, |(copy, dtype)| {
                Matrix::new(copy.bytes(), *dtype, own.sizes(), own.strides())
            }));
        }

        let row = Activations::new(left, Word::F32, instructions, threads);
        let mut sums = Scratch::new(matrices.iter().map(|matrix| matrix.sizes()[1]).sum());
        gemv_each(instructions, threads, row.words(), &matrices, &mut sums);

        let mut sums = &sums[..];
        for (index, layer) in self.layers.iter().enumerate() {
            let [_, columns] = matrices[index].sizes();
            let whole = (&(0..1), &(0..columns));
            // SAFETY: there is no other part.
            let out = unsafe { results[index].part(0, whole.0, whole.1) };
            let own = sums.split_off(..columns).expect("each has its own");
            let product = Matrix::of_floats(own, [1, columns], columns);
            layer.epilogue.formula.apply(product, others[index].iter().copied(), whole, out);
        }
    }
}
