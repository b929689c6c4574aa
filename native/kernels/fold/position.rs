//! Where the maximum or minimum is, along the middle one of three axes. Of equal elements the first
//! wins, or else the `last`. Of several NaN the last always does, as in Nx.

use super::monoid::{Bits, Extreme, Monoid, with_extreme};
use super::pieces::{Grid, Piece, dims};
use crate::error::{Result, require};
use crate::kernels::threads::Threads;
use crate::kernels::vectorised;
use crate::pjrt::ffi::{Call, Handler, Input, Output};

/// How many elements of a row are ranked at once. Only the best such block is read again.
const BLOCK: usize = 256;
/// How many columns are followed at once.
const COLUMNS: usize = 2048;

pub struct Position;

impl Handler for Position {
    const NAME: &str = "exla_position";

    fn call(call: &Call) -> Result<()> {
        let ([x], [out]) = call.host_buffers()?;
        with_extreme!(x.shape, call.string("operation")?, find(call, &x, out))
    }
}

fn find<B: Bits>(extreme: Extreme<B>, call: &Call, x: &Input, out: Output) -> Result<()> {
    let ([outer, length, inner], index) = (dims(&x.shape)?, out.shape.element());
    let fits = dims(&out.shape)? == [outer, inner] && (index.kind, index.bits) == ("s", 32);
    require!(fits && length < 1 << 31, "the positions in {} are not {}", x.shape, out.shape);

    let search = Search { extreme, last: call.flag("last") };
    let (x, grid) = (x.elements::<B>()?, Grid { columns: inner, depth: 1, most: COLUMNS });
    grid.share(Threads::of(call), x.len(), out.elements()?, |pieces| {
        // Not the result itself, whose ends share lines of the cache with other threads' pieces.
        let (mut best, mut found) = (vec![B::MIN; inner.min(COLUMNS)], vec![0; inner.min(COLUMNS)]);
        vectorised(
            #[inline(always)]
            || {
                for Piece { row, column, cells } in pieces {
                    let block = &x[row * length * inner..][..length * inner];
                    if inner == 1 {
                        cells[0] = search.along_row(block);
                    } else {
                        let found = &mut found[..cells.len()];
                        search.down_columns(block[column..].chunks(inner), &mut best, found);
                        cells.copy_from_slice(found);
                    }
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
        let (mut best, mut start) = (B::MIN, 0);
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
