//! The maximum, minimum or sum of each window along the middle two of four axes. A window's rows
//! are combined first and its columns then, so that both steps run along memory.

use super::monoid::{Arithmetic, Fold, Monoid, with_extreme};
use super::pieces::{Grid, Piece};
use super::window::{Window, Windows};
use crate::context::{Context, Threads};
use crate::dtype::with_type;
use crate::error::{Result, require};
use crate::shape::{Input, Output};
use crate::simd::vectorised;

/// About how many elements of a row are worked on at once.
const TILE: usize = 4096;

pub fn pool(context: Context, fold: Fold, windows: &Windows, x: &Input, out: Output) -> Result<()> {
    let dtype = x.shape.dtype();
    match fold {
        Fold::Sum => {
            with_type!(dtype, T in floats => by(Arithmetic::<T, true>::default(), context.threads, windows, x, out))
        }
        _ => with_extreme!(dtype, fold, by(context.threads, windows, x, out)),
    }
}

fn by<M: Monoid>(
    monoid: M,
    threads: Threads,
    windows: &Windows,
    x: &Input,
    out: Output,
) -> Result<()> {
    let [outer, height, width, depth] = x.shape.sizes()?;
    let out_sizes @ [_, rows, columns, _] = out.shape.sizes()?;
    let fits = out_sizes == [outer, rows, columns, depth] && out.shape.dtype() == x.shape.dtype();
    require!(fits, "cannot pool {} into {}", x.shape, out.shape);
    let down = Window::new(windows, 0, height, rows)?;
    let across = Window::new(windows, 1, width, columns)?;

    let most = (TILE / (depth * across.stride)).max(across.size / across.stride).clamp(1, columns);
    let x = x.elements::<M::Item>()?;
    let out = out.elements::<M::Item>()?;
    let work = x.len().max(out.len().saturating_mul(down.size + across.size));
    Grid { columns, depth, most }.share(threads, work, out, |pieces| {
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
    let mut done = 1;
    // In their order, but four at a time, so that the totals are loaded and stored less often.
    while done + 4 <= count {
        let [a, b, c, d] = [0, 1, 2, 3].map(|shift| &line[(done + shift) * step..]);
        for (total, (((&a, &b), &c), &d)) in out.iter_mut().zip(a.iter().zip(b).zip(c).zip(d)) {
            *total = M::combine(M::combine(M::combine(M::combine(*total, a), b), c), d);
        }
        done += 4;
    }
    for shift in done..count {
        for (total, &x) in out.iter_mut().zip(&line[shift * step..]) {
            *total = M::combine(*total, x);
        }
    }
}
