//! The maximum, minimum or sum of each window along the middle two of four axes. A window's rows
//! are combined first and its columns then, so that both steps run along memory.

use std::ops::Range;

use super::monoid::{Monoid, with_monoid};
use super::pieces::{Grid, Piece, dims};
use crate::error::{Error, Result, require};
use crate::kernels::threads::Threads;
use crate::kernels::vectorised;
use crate::pjrt::ffi::{Call, Handler, Input, Output};

/// About how many elements of a row are worked on at once.
const TILE: usize = 4096;

pub struct Pool;

impl Handler for Pool {
    const NAME: &str = "exla_pool";

    fn call(call: &Call) -> Result<()> {
        let ([x], [out]) = call.host_buffers()?;
        with_monoid!(x.shape, call.string("operation")?, pool(call, &x, out))
    }
}

/// A window along an axis of `dim` elements, before which there is `padding`.
#[derive(Clone, Copy)]
struct Window {
    dim: usize,
    size: usize,
    stride: usize,
    padding: usize,
}

impl Window {
    /// It must meet an element at each of its positions, and not be much larger than the axis.
    fn new(call: &Call, axis: usize, dim: usize, positions: usize) -> Result<Self> {
        let read = |name, allowed: Range<usize>| match call.integers(name)? {
            both @ [_, _] if allowed.contains(&(both[axis] as usize)) => Ok(both[axis] as usize),
            other => Err(Error::Argument(format!("cannot pool {dim} with the {name} {other:?}"))),
        };
        let (size, stride) = (read("sizes", 1..3 * dim + 1)?, read("strides", 1..3 * dim + 1)?);
        let padding = read("padding", 0..size)?;
        let most = (padding + dim).div_ceil(stride);
        require!(positions <= most, "a window has {most} positions, not {positions}");
        Ok(Self { dim, size, stride, padding })
    }

    /// How many elements, padding included, lie under `count` positions.
    fn span(self, count: usize) -> usize {
        (count - 1) * self.stride + self.size
    }

    /// The elements under `count` positions from `first` on, and how much padding comes before.
    fn covered(self, first: usize, count: usize) -> (Range<usize>, usize) {
        let start = first * self.stride;
        let end = (start + self.span(count) - self.padding).min(self.dim);
        (start.saturating_sub(self.padding)..end, self.padding.saturating_sub(start))
    }
}

fn pool<M: Monoid>(monoid: M, call: &Call, x: &Input, out: Output) -> Result<()> {
    let ([outer, height, width, depth], out_dims) = (dims(&x.shape)?, dims(&out.shape)?);
    let [_, rows, columns, _] = out_dims;
    let fits =
        out_dims == [outer, rows, columns, depth] && out.shape.element() == x.shape.element();
    require!(fits, "cannot pool {} into {}", x.shape, out.shape);
    let (down, across) =
        (Window::new(call, 0, height, rows)?, Window::new(call, 1, width, columns)?);

    let most = (TILE / (depth * across.stride)).max(across.size / across.stride).clamp(1, columns);
    let (x, out) = (x.elements::<M::Item>()?, out.elements::<M::Item>()?);
    let work = x.len().max(out.len().saturating_mul(down.size + across.size));
    Grid { columns, depth, most }.share(Threads::of(call), work, out, |pieces| {
        let mut line = vec![monoid.identity(); across.span(most) * depth];
        let mut spare = line.clone();
        vectorised(
            #[inline(always)]
            || {
                for Piece { row, column, cells } in pieces {
                    let count = cells.len() / depth;
                    let (covered, skipped) = across.covered(column, count);
                    let line = &mut line[..across.span(count) * depth];
                    line.fill(monoid.identity());
                    for y in down.covered(row % rows, 1).0 {
                        let start = (row / rows * height + y) * width;
                        let part = (start + covered.start) * depth..(start + covered.end) * depth;
                        monoid.absorb(&mut line[skipped * depth..], &x[part]);
                    }
                    slide::<M>(across, depth, line, &mut spare, cells);
                    monoid.lower_all(cells);
                }
            },
        );
    });
    Ok(())
}

#[inline(always)]
fn slide<M: Monoid>(
    Window { size, stride, .. }: Window,
    depth: usize,
    line: &[M::Item],
    spare: &mut [M::Item],
    out: &mut [M::Item],
) {
    if stride == 1 {
        overlay::<M>(line, size, depth, out);
    } else if depth == 1 && stride <= 8 {
        // With vectors, every position costs less than one in `stride` does without.
        let every = &mut spare[..line.len() + 1 - size];
        overlay::<M>(line, size, 1, every);
        for (position, out) in out.iter_mut().enumerate() {
            *out = every[position * stride];
        }
    } else if depth == 1 {
        for (out, window) in out.iter_mut().zip(line.windows(size).step_by(stride)) {
            *out = window[1..].iter().fold(window[0], |total, &x| M::combine(total, x));
        }
    } else {
        for (position, cell) in out.chunks_mut(depth).enumerate() {
            overlay::<M>(&line[position * stride * depth..], size, depth, cell);
        }
    }
}

/// Combines `count` stretches of `line`, each of which starts `step` after the one before.
#[inline(always)]
fn overlay<M: Monoid>(line: &[M::Item], count: usize, step: usize, out: &mut [M::Item]) {
    out.copy_from_slice(&line[..out.len()]);
    for shift in 1..count {
        for (total, &x) in out.iter_mut().zip(&line[shift * step..]) {
            *total = M::combine(*total, x);
        }
    }
}
