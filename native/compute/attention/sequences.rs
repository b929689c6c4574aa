//! A batch that is not full ends in equal sequences of padding. Where the table of
//! [equal rows](crate::equal_rows) shows them, only the first is attended to.

use bytemuck::cast_slice;

use super::layer::Attention;
use crate::context::Threads;
use crate::equal_rows::{check_table, gather, repeats};
use crate::error::{Result, require};
use crate::layout::Layout;
use crate::matrix::Matrix;
use crate::view::View;

/// Has `attend` compute the sequences up to the last new one. The queries, keys and values look into
/// matrices that are folded by `table`, and their first axis counts the sequences.
pub fn once_each(
    threads: Threads,
    layer: Attention,
    table: &[u32],
    attend: impl FnOnce(Attention) -> Result<()>,
) -> Result<()> {
    let Attention { queries, keys, values, formula, others, mut result, rounds_values } = layer;
    let factors = [&queries, &keys, &values];
    let (sequences, _) = queries.layout().0[0];
    let length = table.len() / sequences;
    check_table(table, length * sequences)?;
    let counts_them = |layout: &Layout| layout.0.len() > 2 && layout.0[0].0 == sequences;
    let has_whole_rows = |x: &View| {
        let size = x.slice(0).map_or(0, <[u8]>::len);
        size * sequences == x.bytes.len() && size.is_multiple_of(length * x.dtype().size())
    };
    let out = result.layout();
    require!(
        factors.into_iter().chain(&others).map(View::layout).chain([out]).all(counts_them)
            && factors.into_iter().all(has_whole_rows)
            && out.0[0].1 as usize * sequences == out.count(),
        "these are not {sequences} sequences of {length} whole rows"
    );

    let rows = |sequence: usize| &table[sequence * length..][..length];
    let is_same = |x: &View, sequence: usize| {
        x.layout().0[0].1 == 0
            || x.slice(sequence).is_some_and(|own| x.slice(sequence - 1) == Some(own))
    };
    let is_new = |&sequence: &usize| {
        rows(sequence) != rows(sequence - 1) || !others.iter().all(|x| is_same(x, sequence))
    };
    let count = (1..sequences).rfind(is_new).map_or(1, |last| last + 1);

    let needed = &table[..count * length];
    let unfolded = |x: &View| {
        if repeats(needed) == 0 {
            return Ok(None);
        }
        let columns = x.bytes.len() / x.dtype().size() / table.len();
        let matrix = Matrix::new(x.bytes, x.dtype(), [table.len(), columns], [columns, 1]);
        gather(threads, matrix, needed, None)
    };
    let copies = [unfolded(&queries)?, unfolded(&keys)?, unfolded(&values)?];
    let [queries, keys, values] = std::array::from_fn(|index| {
        let mut view = factors[index].first_slices(count);
        view.bytes = copies[index].as_ref().map_or(view.bytes, |copy| cast_slice(copy));
        view
    });
    let others = others.iter().map(|x| x.first_slices(count)).collect();

    attend(Attention {
        queries,
        keys,
        values,
        formula,
        others,
        result: result.first_slices(count),
        rounds_values,
    })?;

    if count < sequences {
        let bytes = result.bytes();
        let size = bytes.len() / sequences;
        let (last, rest) = bytes[(count - 1) * size..].split_at_mut(size);
        threads.each(rest.chunks_mut(size), |sequence| sequence.copy_from_slice(last));
    }
    Ok(())
}
