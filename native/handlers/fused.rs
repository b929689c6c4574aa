//! The kernels that stand for several operations, such as a layer with the elementwise work around it.

use std::ops::Range;

use exla_compute::convolution::{self, Image};
use exla_compute::formula::{self, Epilogue, Formula};
use exla_compute::loops::{self, Ending};
use exla_compute::{Context, Layout, View, ViewMut, attention, gemm};

use super::context::kernels;
use super::plain::fold;
use super::views::{Stacks, folded, layout, numbers, sizes};
use crate::error::{Error, Result, require};
use crate::pjrt::ffi::Call;

kernels! {
    /// `weights` may name a narrower format, and `byte_words` lets that round the other factor to 8 bits.
    Product = "exla_product" |call, context| {
        let narrowed = call.optional_string("weights");
        let byte_words = call.flag("byte_words");
        let layers = layers(call, context, |stacks, sizes| {
            Ok(gemm::Right::Plain { weights: stacks.take(sizes)?, narrowed, byte_words })
        });
        gemm::dense(context, layers?)
    }

    /// Likewise, with the panels that `exla_quantize` has made of the weights.
    QuantizedProduct = "exla_quantized_product" |call, context| {
        let layers = layers(call, context, |stacks, sizes| {
            Ok(gemm::Right::Quantized(quantized(call, sizes)?, stacks.take_bytes()?))
        });
        gemm::dense(context, layers?)
    }

    /// Rounds a matrix of these `sizes` and `strides` to the format `weights`, in panels of `width` columns.
    Quantize = "exla_quantize" |call, context| {
        let ([weights], [out]) = call.host_buffers()?;
        let sizes = sizes(call, "sizes")?;
        let weights = View::new(weights, layout(sizes.into_iter(), call.integers("strides")?))?;
        quantized(call, sizes)?.pack(context, &weights, out)
    }

    /// The operands are the images, with a matrix row for each of their rows, and the weights, with
    /// one for each point of the window and channel. `weights` may name a narrower format.
    Convolution = "exla_convolution" |call, context| {
        let image = Image::new(
            sizes(call, "image")?,
            sizes(call, "window")?,
            sizes(call, "window_strides")?,
            sizes(call, "dilations")?,
            numbers(call, "padding")?.map(|edge| edge as usize),
        )?;
        let [rows, depth] = image.windows()?;
        let [features] = sizes(call, "features")?;
        let mut stacks = Stacks::of(call)?;
        let pixels = stacks.take(image.pixels())?;
        let weights = stacks.take([depth, features])?;
        let (others, result) = stacks.finish([rows, features], [rows, features])?;
        let formula = Formula::new(call.integers("formula")?, 1 + others.len(), context.instructions)?;
        let epilogue = Epilogue { formula, others, result };
        let narrowed = call.optional_string("weights");
        convolution::dense(context, convolution::Dense { image, pixels, weights, narrowed, epilogue })
    }

    /// `sizes` has the number of queries and their depth, and that of values and theirs. Those
    /// three are all folded, or none is. `rounds_values` lets the second product take bf16.
    Attention = "exla_attention" |call, context| {
        let [rows, depth, length, columns] = sizes(call, "sizes")?;
        let (inputs, outputs, folding) = folded(call)?;
        let mut stacks = Stacks::new(call, inputs, outputs)?;
        let queries = stacks.take([rows, depth])?;
        let keys = stacks.take([depth, length])?;
        let values = stacks.take([length, columns])?;
        let (others, result) = stacks.finish([rows, length], [rows, columns])?;
        let formula = Formula::new(call.integers("formula")?, 1 + others.len(), context.instructions)?;
        let rounds_values = call.flag("rounds_values");
        let layer = attention::Attention { queries, keys, values, formula, others, result, rounds_values };
        attention::attention(context, layer, folding.known)
    }

    /// Every operand has the `sizes`, by its `strides`. The formula reduces along the axes `reduced`,
    /// and its steps `results` are written row-major, with or without those axes.
    Evaluate = "exla_formula" |call, context| {
        let (inputs, outputs, folding) = folded(call)?;
        let sizes: Vec<_> = call.integers("sizes")?.iter().map(|&size| size as usize).collect();
        let reduced: Vec<_> = call.integers("reduced")?.iter().map(|&axis| axis as usize).collect();
        let strides = call.integers("strides")?;
        require!(
            !sizes.is_empty() && strides.len() == inputs.len() * sizes.len(),
            "{strides:?} are not the strides of {} operands of {sizes:?}",
            inputs.len()
        );
        let formula = Formula::with_results(
            call.integers("formula")?,
            inputs.len(),
            call.integers("results")?,
            context.instructions,
        )?;

        let whole = Layout::dense(&sizes);
        let kept = |(axis, &size)| if reduced.contains(&axis) { 1 } else { size };
        let kept = Layout::dense(&sizes.iter().enumerate().map(kept).collect::<Vec<_>>());
        let operands = inputs.into_iter().zip(strides.chunks(sizes.len()));
        let operands = operands.map(|(x, strides)| View::new(x, layout(whole.sizes(), strides)));
        let results = outputs.into_iter().map(|out| {
            let layout = if out.shape.count() == kept.count() { &kept } else { &whole };
            ViewMut::new(out, layout.clone())
        });
        let operands = operands.collect::<exla_compute::Result<Vec<_>>>()?;
        formula::evaluate(context, &formula, &reduced, &operands, results.collect::<exla_compute::Result<_>>()?, folding)
    }

    /// Each operand has one of the `starts`, and `strides` for the `sizes`. With the attribute `reduced`,
    /// which has the first such axis and the one after the last, `operation` and `position` say how.
    Loop = "exla_loop" |call, context| {
        let (inputs, mut outputs) = call.any_host_buffers()?;
        let [sizes, starts, strides] = [call.integers("sizes")?, call.integers("starts")?, call.integers("strides")?];
        require!(
            !sizes.is_empty() && starts.len() == inputs.len() && strides.len() == inputs.len() * sizes.len(),
            "{starts:?} and {strides:?} do not place {} operands in {sizes:?}",
            inputs.len()
        );
        require!(outputs.len() == 1, "expected one result");
        let operands = inputs.iter().zip(starts).zip(strides.chunks(sizes.len())).map(|((x, &start), strides)| {
            loops::Operand::new(x, start as isize, layout(sizes.iter().map(|&size| size as usize), strides))
        });
        let operands = &operands.collect::<exla_compute::Result<Vec<_>>>()?;
        let steps = &String::from_utf8_lossy(call.string("steps")?);
        let reduction = call.optional_integers("reduced").map(|_| reduction(call)).transpose()?;
        loops::Loop { operands, steps, reduction }.run(context, outputs.remove(0))
    }
}

fn reduction(call: &Call) -> Result<(Range<usize>, Ending)> {
    let [first, end] = numbers(call, "reduced")?.map(|axis| axis as usize);
    let of = fold(call)?;
    let position = Ending::Position { of, last: call.flag("last") };
    Ok((first..end, if call.flag("position") { position } else { Ending::Total(of) }))
}

/// `sizes` has the rows, the depth and the columns of the first layer. The left factor is followed by
/// each layer's weights and the other operands of its formula.
///
/// If there are several, `layers` has four numbers for each: its columns, the length of its part of `formula`, how
/// many other operands it has, and where the result of the layer before goes among those, or else -1.
fn layers<'a>(
    call: &Call<'a>,
    context: Context,
    right: impl Fn(&mut Stacks<'a>, [usize; 2]) -> Result<gemm::Right<'a>>,
) -> Result<gemm::Dense<'a>> {
    let [rows, depth, columns] = sizes(call, "sizes")?;
    let (inputs, outputs, folding) = folded(call)?;
    let mut stacks = Stacks::new(call, inputs, outputs)?;
    let left = stacks.take([rows, depth])?;
    let mut codes = call.integers("formula")?;
    let alone =
        [columns as i64, codes.len() as i64, stacks.operands().saturating_sub(1) as i64, -1];

    let layer = |numbers: &[i64]| {
        let wrong = || Error::Argument(format!("{numbers:?} do not describe a layer"));
        let &[columns @ (1..), length, count @ (0..), previous] = numbers else {
            return Err(wrong());
        };
        let [columns, count] = [columns as usize, count as usize];
        let previous = usize::try_from(previous).ok();
        let code = codes.split_off(..length as usize).ok_or_else(wrong)?;
        let operands = 1 + count + usize::from(previous.is_some());
        let right = right(&mut stacks, [depth, columns])?;
        let formula = Formula::new(code, operands, context.instructions)?;
        let epilogue = stacks.epilogue(formula, count, [rows, columns])?;
        Ok(gemm::Layer { right, epilogue, previous })
    };
    let layers = call.optional_integers("layers").unwrap_or(&alone).chunks(4).map(layer);
    let layers = layers.collect::<Result<_>>()?;
    stacks.end().map(|()| gemm::Dense { left, layers, folding })
}

fn quantized<'a>(call: &Call<'a>, sizes: [usize; 2]) -> Result<gemm::Quantized<'a>> {
    let width = call.integer("width")? as usize;
    Ok(gemm::Quantized { format: call.string("weights")?, width, sizes })
}
