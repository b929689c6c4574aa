//! The layers of neural networks, each with the elementwise work around it as a `formula`.

use exla_compute::attention::attention;
use exla_compute::convolution::{self, Image};
use exla_compute::formula::{self, Formula};
use exla_compute::{Layout, View, ViewMut, gemm};

use super::context::kernels;
use super::views::{Stacks, layout, numbers, sizes};
use crate::error::require;

kernels! {
    /// `sizes` has the rows, the depth and the columns. `weights` may name a narrower format.
    Product = "exla_product" |call, context| {
        let [rows, depth, columns] = sizes(call, "sizes")?;
        let mut stacks = Stacks::of(call)?;
        let layer = gemm::Dense {
            left: stacks.take([rows, depth])?,
            weights: stacks.take([depth, columns])?,
            narrowed: call.optional_string("weights"),
            epilogue: stacks.epilogue(call, context, [rows, columns])?,
        };
        gemm::dense(context, layer)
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
        let (inputs, outputs) = call.any_host_buffers()?;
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
        let operands = operands.collect::<Result<Vec<_>, _>>()?;
        formula::evaluate(context, &formula, &reduced, &operands, results.collect::<Result<_, _>>()?)
    }
}
