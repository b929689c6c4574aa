//! A fold along the middle one of three axes.

use super::monoid::{Arithmetic, Fold, Monoid, with_extreme};
use super::pieces::{Grid, Piece, each_row};
use crate::context::{Context, Threads};
use crate::dtype::with_type;
use crate::error::{Result, require};
use crate::shape::{Input, Output};
use crate::simd::vectorised;

/// Sums and products are taken in the type itself: by halves along rows, and in order down columns.
pub fn reduce(Context { threads, .. }: Context, fold: Fold, x: &Input, out: Output) -> Result<()> {
    let dtype = x.shape.dtype();
    match fold {
        Fold::Sum => {
            with_type!(dtype, T in numbers => by(Arithmetic::<T, true>::default(), threads, x, out))
        }
        Fold::Product => {
            with_type!(dtype, T in numbers => by(Arithmetic::<T, false>::default(), threads, x, out))
        }
        Fold::Max | Fold::Min => with_extreme!(dtype, fold, by(threads, x, out)),
    }
}

fn by<M: Monoid>(monoid: M, threads: Threads, x: &Input, out: Output) -> Result<()> {
    let [outer, length, inner] = x.shape.sizes()?;
    let fits = out.shape.sizes()? == [outer, inner] && out.shape.dtype() == x.shape.dtype();
    require!(fits, "cannot reduce {} to {}", x.shape, out.shape);

    let x = x.elements::<M::Item>()?;
    if inner == 1 {
        each_row(
            threads,
            x,
            out.elements()?,
            #[inline(always)]
            |row| monoid.total(row),
        );
        return Ok(());
    }
    let grid = Grid { columns: inner, depth: 1, most: 4096 };
    grid.share(threads, x.len(), out.elements()?, |pieces| {
        // Not the result itself, whose ends share lines of the cache with other threads' pieces.
        let mut totals = vec![monoid.identity(); inner.min(grid.most)];
        vectorised(
            #[inline(always)]
            || {
                for Piece { row, column, cells } in pieces {
                    let totals = &mut totals[..cells.len()];
                    totals.fill(monoid.identity());
                    for row in x[row * length * inner..][..length * inner].chunks(inner) {
                        monoid.absorb(totals, &row[column..]);
                    }
                    cells.copy_from_slice(totals);
                    monoid.lower_all(cells);
                }
            },
        );
    });
    Ok(())
}
