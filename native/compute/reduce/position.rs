//! Where the maximum or minimum is, along the middle one of three axes. Of equal elements the first
//! wins, or else the `last`. Of several NaN the last always does, as in Nx.

use super::monoid::{Bits, Extreme, Fold, Monoid, with_extreme};
use super::pieces::{Grid, Piece, each_row};
use crate::context::{Context, Threads};
use crate::dtype::DType;
use crate::error::{Result, require};
use crate::shape::{Input, Output};
use crate::simd::vectorised;

/// A shorter row is searched one element at a time.
const SHORT: usize = 24;
/// How many elements of a row are ranked at once. Only the best such block is read again.
const BLOCK: usize = 256;
/// How many columns are followed at once.
const COLUMNS: usize = 2048;

/// The positions are s32.
pub fn position(context: Context, fold: Fold, last: bool, x: &Input, out: Output) -> Result<()> {
    with_extreme!(x.shape.dtype(), fold, find(context.threads, last, x, out))
}

fn find<B: Bits>(
    extreme: Extreme<B>,
    threads: Threads,
    last: bool,
    x: &Input,
    out: Output,
) -> Result<()> {
    let [outer, length, inner] = x.shape.sizes()?;
    let fits = out.shape.sizes()? == [outer, inner] && out.shape.dtype() == DType::S32;
    require!(fits && length < 1 << 31, "the positions in {} are not {}", x.shape, out.shape);

    let search = Search { extreme, last };
    let x = x.elements::<B>()?;
    if inner == 1 {
        each_row(
            threads,
            x,
            out.elements()?,
            #[inline(always)]
            |row| search.along_row(row),
        );
        return Ok(());
    }
    let grid = Grid { columns: inner, depth: 1, most: COLUMNS };
    grid.share(threads, x.len(), out.elements()?, |pieces| {
        // Not the result itself, whose ends share lines of the cache with other threads' pieces.
        let mut best = vec![B::MIN; inner.min(COLUMNS)];
        let mut found = vec![0; inner.min(COLUMNS)];
        vectorised(
            #[inline(always)]
            || {
                for Piece { row, column, cells } in pieces {
                    let block = &x[row * length * inner..][..length * inner];
                    let found = &mut found[..cells.len()];
                    search.down_columns(block[column..].chunks(inner), &mut best, found);
                    cells.copy_from_slice(found);
                }
            },
        );
    });
    Ok(())
}

#[derive(Clone, Copy)]
struct Search<B> {
    extreme: Extreme<B>,
    last: bool,
}

impl<B: Bits> Search<B> {
    #[inline(always)]
    fn takes_last(self, rank: B) -> bool {
        self.last | self.extreme.is_nan(rank)
    }

    #[inline(always)]
    fn beats(self, later: B, best: B) -> bool {
        (later > best) | ((later == best) & self.takes_last(later))
    }

    #[inline(always)]
    fn along_row(self, row: &[B]) -> i32 {
        if row.len() < SHORT {
            let mut found = [0];
            self.down_columns(row.chunks_exact(1), &mut [B::MIN], &mut found);
            return found[0];
        }
        let mut best = B::MIN;
        let mut start = 0;
        for (index, block) in row.chunks(BLOCK).enumerate() {
            let rank = self.extreme.rank(self.extreme.total(block));
            if self.beats(rank, best) {
                (best, start) = (rank, index * BLOCK);
            }
        }
        // A loop that stopped at the element could not use vectors.
        let reverse = if self.takes_last(best) { 0 } else { -1 };
        let mut found = i32::MIN;
        for (index, &x) in row[start..row.len().min(start + BLOCK)].iter().enumerate() {
            let missed = -i32::from(self.extreme.rank(x) != best);
            found = found.max((index as i32 ^ reverse).wrapping_add(missed << 16));
        }
        start as i32 + (found ^ reverse)
    }

    #[inline(always)]
    fn down_columns<'a>(
        self,
        rows: impl Iterator<Item = &'a [B]>,
        best: &mut [B],
        out: &mut [i32],
    ) {
        best[..out.len()].fill(B::MIN);
        out.fill(0);
        for (index, row) in rows.enumerate() {
            for ((best, out), &x) in best.iter_mut().zip(out.iter_mut()).zip(row) {
                let rank = self.extreme.rank(x);
                // Indices only grow. A choice between the two would become a slow masked store.
                *out = (*out).max(index as i32 & -i32::from(self.beats(rank, *best)));
                *best = rank.max(*best);
            }
        }
    }
}
