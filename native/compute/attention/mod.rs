//! Two products with a formula of whole rows between them: attention, with whatever scale, mask
//! and softmax. The scores exist only a few rows at a time, and only for keys that the mask admits.

mod blind;
mod by_keys;
mod head;
mod layer;
mod mask;
mod sequences;
#[cfg(test)]
mod tests;

use head::Heads;
pub use layer::Attention;
use mask::Mask;

use crate::context::Context;
use crate::error::{Result, require};
use crate::formula::Formula;

/// Fewer multiplications are done before another thread has joined in.
const MIN_TASK: usize = 1 << 18;
/// Fewer take less time than it does to read the mask.
const LEAST_TO_MASK: usize = 1 << 20;
/// Setting out on a head takes as long as this many keys.
const HEAD_COST: usize = 32;

/// With a table of equal rows, the queries, keys and values are folded by it.
pub fn attention(context: Context, layer: Attention, equal_rows: Option<&[u32]>) -> Result<()> {
    let [count, rows, depth] = layer.queries.stack_of_f32()?;
    let values @ [_, length, columns] = layer.values.stack_of_f32()?;
    require!(
        layer.keys.stack_of_f32()? == [count, depth, length]
            && values[0] == count
            && layer.result.stack_of_f32()? == [count, rows, columns],
        "the queries, keys, values and result do not go together"
    );
    layer.formula.check_others(1, &layer.others, [count, rows, length])?;
    let is_long = context.pays(length, by_keys::LEAST_KEYS);
    let layer = layer.grouped(context.threads.count(), is_long);
    // Of the whole batch, so that a sequence's last bits do not depend on what the others hold.
    let reads_mask = context.pays(layer.work(length)?, LEAST_TO_MASK);
    match equal_rows {
        Some(table) => sequences::once_each(context.threads, layer, table, |some| {
            attend(context, some, reads_mask)
        }),
        None => attend(context, layer, reads_mask),
    }
}

fn attend(context: Context, layer: Attention, reads_mask: bool) -> Result<()> {
    let [count, rows, _] = layer.queries.stack()?;
    let [_, length, _] = layer.values.stack()?;
    let mask = match reads_mask {
        true => Mask::read(context.threads, &layer.formula, &layer.others)?,
        false => None,
    };
    let keys = mask.as_ref().map_or(length, Mask::mean_keys);
    // A cache that is mostly empty would only take the place of weights.
    if 2 * keys >= length && rows <= by_keys::MOST_ROWS {
        context.threads.note_weights(layer.keys.bytes);
        context.threads.note_weights(layer.values.bytes);
    }
    let tasks = context.threads.tasks(layer.work(keys + HEAD_COST)?, MIN_TASK);
    let heads = Heads {
        queries: &layer.queries,
        keys: &layer.keys,
        values: &layer.values,
        formula: &layer.formula,
        others: &layer.others,
        result: &layer.result,
        mask,
        identity: Formula::identity(context.instructions),
        microkernels: layer.microkernels(context.instructions)?,
    };

    if rows <= by_keys::MOST_ROWS
        && context.pays(keys, by_keys::LEAST_KEYS)
        && by_keys::attend(context.threads, &heads)?
    {
        return Ok(());
    }

    if let Some(mask) = &heads.mask {
        blind::attend(context.threads, &heads, mask)?;
    }

    // Each part of a head packs all its keys, so a head is cut only if there are too few.
    let height = rows.div_ceil((tasks / 4).div_ceil(count).max(1)).next_multiple_of(head::HEIGHT);
    let down = rows.div_ceil(height);
    let parts = count * down;
    let step = (parts / tasks).max(1);
    context.threads.for_each(parts.div_ceil(step), |task| {
        for part in task * step..parts.min((task + 1) * step) {
            let top = part % down * height;
            if down == 1 && part + 1 < parts && heads.mask.is_none() && rows > by_keys::MOST_ROWS {
                heads.prefetch(part + 1);
            }
            heads.attend(part / down, top..rows.min(top + height));
        }
    });
    Ok(())
}
