//! The gradient of a pool's maxima or minima: each window's gradient goes to the element that it chose.
//!
//! A window meets its elements row by row, and each that is at least as good as its choice so far
//! replaces that. So the last of equals wins, a NaN that comes first stays, and any other is passed
//! over. Padding competes with the value of a filler, and what it wins is lost. An element that several
//! windows choose has their sum, taken in their order, and never a zero with a sign.
//!
//! The work is done on a padded copy of a few rows at a time. Vectors make the choices of
//! neighbouring elements, and the gradients are then added one by one.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::monoid::Fold;
use super::window::{Window, Windows};
use crate::context::{Context, Threads};
use crate::dtype::with_type;
use crate::error::{Error, Result, require};
use crate::number::Number;
use crate::scratch::Scratch;
use crate::shape::{Input, Output};
use crate::simd::vectorised;

/// About how many elements are worked on at once.
const TILE: usize = 4096;

/// Fewer elements are done before another thread has woken up.
const MIN_TASK: usize = 1 << 15;

/// How many neighbouring elements start a window each, whose choices are made together.
const BLOCK: usize = 16;

/// The operands are what was pooled, the scalar that it was padded with, and the pool's gradient.
pub fn pool_gradient(
    context: Context,
    fold: Fold,
    windows: &Windows,
    operands @ [x, filler, gradient]: [&Input; 3],
    out: Output,
) -> Result<()> {
    let dtype = x.shape.dtype();
    let [outer, height, width, depth] = x.shape.sizes()?;
    let pooled @ [_, rows, columns, _] = gradient.shape.sizes()?;
    require!(
        pooled == [outer, rows, columns, depth] && gradient.shape.dtype() == dtype,
        "cannot pool {} into {}",
        x.shape,
        gradient.shape
    );
    require!(out.shape == x.shape, "the gradient of {} cannot be {}", x.shape, out.shape);
    let is_scalar = filler.shape.dtype() == dtype && filler.shape.count() == 1;
    require!(is_scalar, "cannot pad {} with {}", x.shape, filler.shape);

    let down = Window::new(windows, 0, height, rows)?;
    let across = Window::new(windows, 1, width, columns)?;
    // Images that the windows divide evenly are as one tall image, so that small ones share a tile.
    let is_even = down.padding == 0 && down.size <= down.stride && height == rows * down.stride;
    let stacked = if is_even { outer } else { 1 };
    let down = Window { dim: stacked * height, ..down };
    let plan = Plan::new(down, across, [stacked * rows, columns], depth)?;

    with_type!(dtype, T in floats => match fold {
        Fold::Max => plan.share::<T, true>(context.threads, operands, out),
        Fold::Min => plan.share::<T, false>(context.threads, operands, out),
        _ => Err(Error::Argument("only a maximum or a minimum chooses an element".into())),
    })
}

/// Places count elements from the start of a padded row.
struct Plan {
    down: Window,
    /// How many rows of windows an image has.
    rows: usize,
    /// Where a row's own elements lie.
    own: Range<usize>,
    /// The length of a padded row.
    line: usize,
    /// How far each element of a window is from its first.
    taps: Vec<u32>,
    /// Where each window of a row starts, for each channel.
    starts: Vec<u32>,
    /// Where the blocks start that cover those.
    blocks: Vec<u32>,
}

impl Plan {
    fn new(down: Window, across: Window, positions: [usize; 2], depth: usize) -> Result<Self> {
        let [rows, columns] = positions;
        let own = across.padding * depth..(across.padding + across.dim) * depth;
        let line = own.end.max(across.span(columns) * depth);
        let fits = u32::try_from(line.saturating_mul(down.size)).is_ok();
        require!(fits, "{} rows of {line} elements are too many for a window", down.size);

        let grid = |[count, step]: [usize; 2], [length, gap]: [usize; 2]| -> Vec<u32> {
            let mut places = Vec::with_capacity(count * length);
            for row in 0..count {
                places.extend((0..length).map(|index| (row * step + index * gap) as u32));
            }
            places
        };
        let taps = grid([down.size, line], [across.size, depth]);
        let starts = grid([columns, across.stride * depth], [depth, 1]);
        let mut blocks = starts.clone();
        blocks.dedup_by(|start, block| *start - *block < BLOCK as u32);
        Ok(Self { down, rows, own, line, taps, starts, blocks })
    }

    fn share<T: Number, const MAX: bool>(
        &self,
        threads: Threads,
        [x, filler, gradient]: [&Input; 3],
        out: Output,
    ) -> Result<()> {
        let x = x.elements::<T>()?;
        let filler = filler.elements::<T>()?[0];
        let gradient = gradient.elements::<T>()?;
        let out = out.elements::<T>()?;
        let Window { dim: height, size, stride, .. } = self.down;
        let width = self.own.len();

        // A window that overlaps two tiles is worked out for both, so a tile is several windows tall.
        let least = if size > stride { 8 * size } else { 1 };
        let tile = (TILE / self.line).max(least).next_multiple_of(stride).min(height);
        let room = (tile + 2 * size) * self.line + BLOCK;
        let work = x.len().max(gradient.len().saturating_mul(self.taps.len()));
        let step = (x.len() / width).div_ceil(threads.tasks(work, MIN_TASK));
        let step = step.next_multiple_of(stride.min(height));

        threads.each(out.chunks_mut(step * width).enumerate(), |(task, mut rest)| {
            let mut scratch = Scratch::new(2 * room * size_of::<T>() / size_of::<f32>());
            let (padded, sums) = cast_slice_mut(&mut scratch).split_at_mut(room);
            let mut choices = vec![0; self.line + BLOCK];
            let mut next = task * step;
            while !rest.is_empty() {
                let image = next / height;
                let first = next % height;
                let count = tile.min(height - first).min(rest.len() / width);
                let out = rest.split_off_mut(..count * width).expect("so many rows are left");
                let x = &x[image * height * width..][..height * width];
                let gradient = &gradient[image * self.rows * self.starts.len()..];

                let (windows, rows) = self.reaching(first..first + count);
                self.pad(x, filler, rows.clone(), padded);
                sums[..rows.len() * self.line].fill(T::zero());
                vectorised(
                    #[inline(always)]
                    || {
                        for window in windows {
                            let top = (window * stride - rows.start) * self.line;
                            self.choose::<T, MAX>(&padded[top..], &mut choices);
                            let gradient = &gradient[window * self.starts.len()..];
                            self.add(gradient, &choices, &mut sums[top..]);
                        }
                    },
                );
                self.cut(&sums[(first + self.down.padding - rows.start) * self.line..], out);
                next += count;
            }
        });
        Ok(())
    }

    /// The rows of windows that meet these rows of an image, and the padded rows under all of them.
    fn reaching(&self, rows: Range<usize>) -> (Range<usize>, Range<usize>) {
        let Window { size, stride, padding, .. } = self.down;
        let rows = rows.start + padding..rows.end + padding;
        let first = (rows.start + 1).saturating_sub(size).div_ceil(stride);
        let windows = first..rows.end.div_ceil(stride).min(self.rows);
        if windows.is_empty() {
            return (windows, rows);
        }
        let under = rows.start.min(first * stride)..rows.end.max(self.down.span(windows.end));
        (windows, under)
    }

    /// Copies these of an image's padded rows.
    fn pad<T: Number>(&self, image: &[T], filler: T, rows: Range<usize>, padded: &mut [T]) {
        let width = self.own.len();
        let padding = self.down.padding;
        if width == self.line && rows.start >= padding && rows.end <= padding + self.down.dim {
            let part = &image[(rows.start - padding) * width..(rows.end - padding) * width];
            return padded[..part.len()].copy_from_slice(part);
        }
        padded[..rows.len() * self.line].fill(filler);
        for (row, line) in rows.zip(padded.chunks_exact_mut(self.line)) {
            if let Some(row) = row.checked_sub(padding).filter(|&row| row < self.down.dim) {
                line[self.own.clone()].copy_from_slice(&image[row * width..][..width]);
            }
        }
    }

    /// Fills `out` with rows of `padded`, without their padding.
    fn cut<T: Number>(&self, padded: &[T], out: &mut [T]) {
        if self.own.len() == self.line {
            return out.copy_from_slice(&padded[..out.len()]);
        }
        for (row, line) in out.chunks_exact_mut(self.own.len()).zip(padded.chunks(self.line)) {
            row.copy_from_slice(&line[self.own.clone()]);
        }
    }

    /// Notes the tap that each window of the first row chooses, at the place where it starts.
    #[inline(always)]
    fn choose<T: Number, const MAX: bool>(&self, padded: &[T], choices: &mut [u32]) {
        for &block in &self.blocks {
            let block = block as usize;
            let under = |tap: u32| -> [T; BLOCK] {
                *padded[block + tap as usize..].first_chunk().expect("a block follows the rows")
            };
            let mut best = under(0);
            let mut chosen = [0; BLOCK];
            for &tap in &self.taps[1..] {
                let next = under(tap);
                for lane in 0..BLOCK {
                    let wins =
                        if MAX { next[lane] >= best[lane] } else { next[lane] <= best[lane] };
                    best[lane] = if wins { next[lane] } else { best[lane] };
                    chosen[lane] = if wins { tap } else { chosen[lane] };
                }
            }
            choices[block..][..BLOCK].copy_from_slice(&chosen);
        }
    }

    #[inline(always)]
    fn add<T: Number>(&self, gradient: &[T], choices: &[u32], sums: &mut [T]) {
        for (&start, &term) in self.starts.iter().zip(gradient) {
            let sum = &mut sums[(start + choices[start as usize]) as usize];
            // A negative sum that underflows is flushed to a zero with a sign, which this takes off.
            *sum = *sum + term + T::zero();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Tensor, ThreeThreads, noise};
    use crate::{DType, Instructions};

    #[test]
    fn agrees_with_plain_loops() {
        // The tensor, and the windows' sizes, strides and padding.
        let cases: [([usize; 4], [[usize; 2]; 3]); 7] = [
            ([3, 40, 40, 32], [[2, 2], [2, 2], [0, 0]]),
            ([1, 131, 37, 21], [[3, 3], [2, 2], [1, 1]]),
            ([700, 13, 11, 1], [[3, 2], [1, 2], [2, 0]]),
            ([2, 301, 64, 3], [[2, 1], [5, 3], [1, 0]]),
            ([1, 9, 9000, 1], [[1, 40], [1, 30], [0, 7]]),
            ([5, 4, 4, 2], [[4, 4], [12, 1], [0, 0]]),
            ([1, 1, 1, 1], [[1, 1], [1, 1], [0, 0]]),
        ];
        for (sizes @ [outer, height, width, depth], [window, strides, padding]) in cases {
            let [rows, columns] = [0, 1].map(|axis| {
                (sizes[axis + 1] + 2 * padding[axis] - window[axis]) / strides[axis] + 1
            });
            let pooled = [outer, rows, columns, depth];
            let tied = |x: f64| if x > 0.9 { f64::NAN } else { (x * 3.0).round() };
            let x: Vec<_> = noise(1, sizes.iter().product()).into_iter().map(tied).collect();
            let terms: Vec<_> = noise(2, pooled.iter().product()).iter().map(|x| x / 3.0).collect();

            for fold in [Fold::Max, Fold::Min] {
                let mut expected = vec![0.0; x.len()];
                for (index, term) in terms.iter().enumerate() {
                    let cell = index / depth;
                    let place = |tap: usize| {
                        let row = cell / columns % rows * strides[0] + tap / window[1];
                        let column = cell % columns * strides[1] + tap % window[1];
                        let row = row.checked_sub(padding[0]).filter(|&row| row < height)?;
                        let column = column.checked_sub(padding[1]).filter(|&at| at < width)?;
                        let row = cell / columns / rows * height + row;
                        Some((row * width + column) * depth + index % depth)
                    };
                    let sign = if fold == Fold::Max { 1.0 } else { -1.0 };
                    let value = |place: Option<usize>| sign * place.map_or(1.0, |place| x[place]);
                    let better = |best, next| if value(next) >= value(best) { next } else { best };
                    if let Some(best) =
                        (0..window[0] * window[1]).map(place).reduce(better).unwrap()
                    {
                        expected[best] += term;
                    }
                }

                let [sizes_of_window, strides, padding] =
                    [window, strides, padding].map(|both| both.map(|n| n as i64));
                let windows = Windows { sizes: sizes_of_window, strides, padding };
                let operands = [(&sizes[..], &x[..]), (&[], &[1.0]), (&pooled, &terms)]
                    .map(|(sizes, values)| Tensor::new(DType::F64, sizes, values));
                let operands = operands.each_ref().map(Tensor::input);
                let mut out = Tensor::unwritten(DType::F64, &sizes);
                Context::enter(&ThreeThreads, Instructions::best(), None, |context| {
                    pool_gradient(context, fold, &windows, operands.each_ref(), out.output())
                })
                .unwrap();
                assert!(out.values() == expected, "{fold:?} of {sizes:?}");
            }
        }
    }
}
