//! Joins matrices side by side, which is any concatenation.

use crate::context::Context;
use crate::error::{Result, require};
use crate::shape::{Input, Output};

/// Fewer bytes are copied before another thread has joined in.
const MIN_TASK: usize = 1 << 18;

/// The operands and the result are matrices with as many rows.
pub fn join(context: Context, parts: &[Input], out: Output) -> Result<()> {
    let [rows, columns] = out.shape.sizes()?;
    let dtype = out.shape.dtype();
    let mut widths = Vec::new();
    for Input { shape, bytes } in parts {
        let [height, width] = shape.sizes()?;
        require!(height == rows && shape.dtype() == dtype, "{shape} is no part of {}", out.shape);
        shape.check_size(bytes)?;
        widths.push(width * dtype.size());
    }
    let width = columns * dtype.size();
    require!(
        !dtype.is_sub_byte() && widths.iter().sum::<usize>() == width,
        "the operands do not fill {}",
        out.shape
    );
    out.shape.check_size(out.bytes)?;

    let share = out.bytes.len().div_ceil(context.threads.tasks(out.bytes.len(), MIN_TASK)).max(1);
    context.threads.each(out.bytes.chunks_mut(share).enumerate(), |(task, mut rest)| {
        let mut row = task * share / width;
        let mut skipped = task * share % width;
        while !rest.is_empty() {
            for (part, &width) in parts.iter().zip(&widths) {
                let line = &part.bytes[row * width..][skipped.min(width)..width];
                let to = rest.split_off_mut(..line.len().min(rest.len())).expect("it is that long");
                to.copy_from_slice(&line[..to.len()]);
                skipped = skipped.saturating_sub(width);
            }
            row += 1;
        }
    });
    Ok(())
}
