//! Adds rows of f32 to the rows of a table that their indices name, as in a sum by groups.

use crate::context::Context;
use crate::dtype::DType;
use crate::error::{Result, require};
use crate::memory::Charge;
use crate::shape::{Input, Output};
use crate::simd::vectorised;
use crate::sums::RUN;

/// Fewer elements are added before another thread has woken up.
const MIN_TASK: usize = 1 << 16;

/// The indices are s64, and one out of range is skipped. A row's terms are added in order, and in f64 if they are many.
pub fn add_rows(
    context: Context,
    [table, indices, updates]: [&Input; 3],
    out: Output,
) -> Result<()> {
    let [rows, width] = table.shape.sizes()?;
    let [count] = indices.shape.sizes()?;
    let dtypes = [table, indices, updates].map(|x| x.shape.dtype());
    require!(
        dtypes == [DType::F32, DType::S64, DType::F32]
            && updates.shape.sizes()? == [count, width]
            && out.shape == table.shape,
        "cannot add {} to {} at {}",
        updates.shape,
        table.shape,
        indices.shape
    );
    let (indices, updates) = (indices.elements()?, updates.elements()?);
    let parts = context.threads.parts(count * width, MIN_TASK);
    let share = rows.div_ceil(parts);
    let shares =
        table.elements()?.chunks(share * width).zip(out.elements()?.chunks_mut(share * width));
    context.threads.try_each(shares.enumerate(), |(part, (table, out))| {
        out.copy_from_slice(table);
        add_own(out, part * share, width, indices, updates)
    })
}

/// `out` has the rows from `first` on.
fn add_own(
    out: &mut [f32],
    first: usize,
    width: usize,
    indices: &[i64],
    updates: &[f32],
) -> Result<()> {
    const NARROW: usize = usize::MAX;

    let rows = out.len() / width;
    let own = |index: i64| Some((index as usize).wrapping_sub(first)).filter(|&row| row < rows);
    let most_wide = rows.min(indices.len() / RUN);
    let _charge = Charge::of((rows + most_wide * width) * size_of::<f64>())?;

    // First each row's number of terms, and then where its wide sums are.
    let mut places = vec![0; rows];
    indices.iter().filter_map(|&index| own(index)).for_each(|row| places[row] += 1);
    let mut wide = Vec::with_capacity(most_wide * width);
    for (place, row) in places.iter_mut().zip(out.chunks(width)) {
        *place = if *place > RUN { wide.len() } else { NARROW };
        if *place != NARROW {
            wide.extend(row.iter().map(|&x| f64::from(x)));
        }
    }
    vectorised(
        #[inline(always)]
        || {
            for (&index, terms) in indices.iter().zip(updates.chunks_exact(width)) {
                let Some(row) = own(index) else { continue };
                match places[row] {
                    NARROW => {
                        out[row * width..].iter_mut().zip(terms).for_each(|(sum, x)| *sum += x)
                    }
                    place => wide[place..]
                        .iter_mut()
                        .zip(terms)
                        .for_each(|(sum, &x)| *sum += f64::from(x)),
                }
            }
        },
    );
    for (&place, row) in
        places.iter().zip(out.chunks_mut(width)).filter(|(place, _)| **place != NARROW)
    {
        row.iter_mut().zip(&wide[place..]).for_each(|(to, &sum)| *to = sum as f32);
    }
    Ok(())
}
