//! The layers of neural networks, each with the elementwise work around it as a `formula`.

use exla_compute::attention::attention;
use exla_compute::convolution::{self, Image};
use exla_compute::formula::{self, Formula};
use exla_compute::{Layout, View, ViewMut, gemm};

use super::context::kernels;
use super::views::{Stacks, folded, layout, numbers, sizes};
use crate::error::{Result, require};
use crate::pjrt::ffi::Call;

kernels! {
    /// `sizes` has the rows, the depth and the columns. `weights` may name a narrower format, and
    /// `byte_words` lets that round the other factor to 8 bits.
    Product = "exla_product" |call, context| {
        let [rows, depth, columns] = sizes(call, "sizes")?;
        let (inputs, outputs, folding) = folded(call)?;
        let mut stacks = Stacks::new(call, inputs, outputs)?;
        let left = stacks.take([rows, depth])?;
        let right = gemm::Right::Plain {
            weights: stacks.take([depth, columns])?,
            narrowed: call.optional_string("weights"),
            byte_words: call.flag("byte_words"),
        };
        let epilogue = stacks.epilogue(call, context, [rows, columns])?;
        gemm::dense(context, gemm::Dense { left, right, epilogue, folding })
    }

    /// Likewise, with the panels that `exla_quantize` has made of the weights.
    QuantizedProduct = "exla_quantized_product" |call, context| {
        let [rows, depth, columns] = sizes(call, "sizes")?;
        let (inputs, outputs, folding) = folded(call)?;
        let mut stacks = Stacks::new(call, inputs, outputs)?;
        let left = stacks.take([rows, depth])?;
        let right = gemm::Right::Quantized(quantized(call, [depth, columns])?, stacks.take_bytes()?);
        let epilogue = stacks.epilogue(call, context, [rows, columns])?;
        gemm::dense(context, gemm::Dense { left, right, epilogue, folding })
    }

    /// Rounds a matrix of these `sizes` and `strides` to the format `weights`, in panels of `width` columns.
    Quantize = "exla_quantize" |call, context| {
        let ([weights], [out]) = call.host_buffers()?;
        let sizes = sizes(call, "sizes")?;
        let weights = View::new(weights, layout(sizes.into_iter(), call.integers("strides")?))?;
        quantized(call, sizes)?.pack(context, &weights, out)
    }

    /// The operands are the images, with a matrix row for each of their rows, and the weights, with
    /// one for each point of the window and channel.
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
        let layer = convolution::Dense {
            pixels: stacks.take(image.pixels())?,
            weights: stacks.take([depth, features])?,
            epilogue: stacks.epilogue(call, context, [rows, features])?,
            image,
        };
        convolution::dense(context, layer)
    }

    /// `sizes` has the number of queries and their depth, and that of values and theirs.
    Attention = "exla_attention" |call, context| {
        let [rows, depth, length, columns] = sizes(call, "sizes")?;
        let mut stacks = Stacks::of(call)?;
        let queries = stacks.take([rows, depth])?;
        let keys = stacks.take([depth, length])?;
        let values = stacks.take([length, columns])?;
        let (others, result) = stacks.finish([rows, length], [rows, columns])?;
        let formula = Formula::new(call.integers("formula")?, 1 + others.len(), context.instructions)?;
        attention(context, exla_compute::attention::Attention { queries, keys, values, formula, others, result })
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
}

fn quantized<'a>(call: &Call<'a>, sizes: [usize; 2]) -> Result<gemm::Quantized<'a>> {
    let width = call.integer("width")? as usize;
    Ok(gemm::Quantized { format: call.string("weights")?, width, sizes })
}
