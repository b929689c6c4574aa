//! The maximum, minimum or sum along the middle one of three axes.

use super::monoid::{Monoid, with_monoid};
use super::pieces::{Grid, Piece, dims};
use crate::error::{Result, require};
use crate::kernels::threads::Threads;
use crate::kernels::vectorised;
use crate::pjrt::ffi::{Call, Handler, Input, Output};

pub struct Reduce;

impl Handler for Reduce {
    const NAME: &str = "exla_reduce";

    fn call(call: &Call) -> Result<()> {
        let ([x], [out]) = call.host_buffers()?;
        with_monoid!(x.shape, call.string("operation")?, reduce(Threads::of(call), &x, out))
    }
}

fn reduce<M: Monoid>(monoid: M, threads: Threads, x: &Input, out: Output) -> Result<()> {
    let [outer, length, inner] = dims(&x.shape)?;
    let fits = dims(&out.shape)? == [outer, inner] && out.shape.element() == x.shape.element();
    require!(fits, "cannot reduce {} to {}", x.shape, out.shape);

    let (x, grid) = (x.elements::<M::Item>()?, Grid { columns: inner, depth: 1, most: 4096 });
    grid.share(threads, x.len(), out.elements()?, |pieces| {
        // Not the result itself, whose ends share lines of the cache with other threads' pieces.
        let mut totals = vec![monoid.identity(); inner.min(grid.most)];
        vectorised(
            #[inline(always)]
            || {
                for Piece { row, column, cells } in pieces {
                    let block = &x[row * length * inner..][..length * inner];
                    if inner == 1 {
                        cells[0] = monoid.total(block);
                    } else {
                        let totals = &mut totals[..cells.len()];
                        totals.fill(monoid.identity());
                        for row in block.chunks(inner) {
                            monoid.absorb(totals, &row[column..]);
                        }
                        cells.copy_from_slice(totals);
                        monoid.lower_all(cells);
                    }
                }
            },
        );
    });
    Ok(())
}
