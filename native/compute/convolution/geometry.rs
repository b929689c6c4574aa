//! Which elements of its input a window meets. Padding and the holes of a dilated input are skipped.
//!
//! A *pixel* is all the channels at one place, and a *line* is the pixels along the last axis.

use std::ops::Range;

use crate::dtype::DType;
use crate::error::{Result, require};
use crate::shape::Shape;

/// Sums of a few such distances still fit in 64 bits.
const FARTHEST: i128 = 1 << 60;

/// How a window moves along each spatial axis.
#[derive(Clone, Copy)]
pub struct Sliding<'a> {
    pub strides: &'a [i64],
    pub low_padding: &'a [i64],
    pub base_dilations: &'a [i64],
    pub window_dilations: &'a [i64],
}

/// A window of `taps` takes `positions` along an input of `size`.
#[derive(Clone, Copy)]
pub struct Axis {
    pub size: usize,
    pub taps: usize,
    pub positions: usize,
    stride: i64,
    low: i64,
    base_dilation: i64,
    window_dilation: i64,
    /// How far apart the taps are that meet an element, and how far apart those elements.
    pub tap_step: usize,
    pub index_step: usize,
}

/// At one position, `count` taps from `tap` on meet the elements from `index` on.
#[derive(Clone, Copy, Default)]
pub struct Run {
    pub tap: usize,
    pub index: usize,
    pub count: usize,
}

impl Axis {
    fn new([size, taps, positions]: [usize; 3], [stride, low, base, window]: [i64; 4]) -> Self {
        let common = gcd(base as usize, window as usize);
        Self {
            size,
            taps,
            positions,
            stride,
            low,
            base_dilation: base,
            window_dilation: window,
            tap_step: base as usize / common,
            index_step: window as usize / common,
        }
    }

    /// With taps and positions in each other's place, so that a run holds the positions of one tap.
    pub fn swapped(&self) -> Self {
        Self::new(
            [self.size, self.positions, self.taps],
            [self.window_dilation, self.low, self.base_dilation, self.stride],
        )
    }

    #[inline(always)]
    pub fn run(&self, position: usize) -> Run {
        let Self { base_dilation: base, window_dilation: dilation, .. } = *self;
        let start = position as i64 * self.stride - self.low;
        let room = (self.size as i64 - 1) * base - start;
        if base == 1 && start >= 0 && room >= (self.taps as i64 - 1) * dilation {
            return Run { tap: 0, index: start as usize, count: self.taps };
        }
        let first = if start < 0 { (dilation - 1 - start) / dilation } else { 0 };
        let end = (room.div_euclid(dilation) + 1).min(self.taps as i64);
        let place = |tap| start + tap * dilation;
        let tap = (first..end).take(self.tap_step).find(|&tap| place(tap) % base == 0);
        tap.map_or_else(Run::default, |tap| Run {
            tap: tap as usize,
            index: (place(tap) / base) as usize,
            count: ((end - tap) as usize).div_ceil(self.tap_step),
        })
    }

    /// The index of the element that `tap` meets at `position`.
    fn meets(&self, position: usize, tap: usize) -> Option<usize> {
        let place = position as i64 * self.stride + tap as i64 * self.window_dilation - self.low;
        let index = usize::try_from(place / self.base_dilation).ok()?;
        (place % self.base_dilation == 0 && index < self.size).then_some(index)
    }

    /// The positions at which every tap meets an element, and at the next position the next one.
    pub fn interior(&self) -> Range<usize> {
        if self.stride != 1 || self.base_dilation != 1 {
            return 0..0;
        }
        let end = self.size as i64 + self.low - (self.taps as i64 - 1) * self.window_dilation;
        self.low.max(0) as usize..end.max(0) as usize
    }

    /// The part of a run whose taps are in `taps`.
    #[inline(always)]
    pub fn within(&self, run: Run, taps: &Range<usize>) -> Run {
        let before =
            |tap: usize| tap.saturating_sub(run.tap).div_ceil(self.tap_step).min(run.count);
        match before(taps.start)..before(taps.end) {
            kept if kept.is_empty() => Run { tap: taps.start, index: 0, count: 0 },
            kept => Run {
                tap: run.tap + kept.start * self.tap_step,
                index: run.index + kept.start * self.index_step,
                count: kept.len(),
            },
        }
    }
}

pub struct Geometry {
    batch: usize,
    outer: Vec<Axis>,
    pub last: Axis,
}

impl Geometry {
    /// From the sizes along each spatial axis.
    pub fn new(
        sliding: Sliding,
        batch: i64,
        [sizes, taps, positions]: [&[i64]; 3],
    ) -> Result<Self> {
        let Sliding {
            strides,
            low_padding: lows,
            base_dilations: bases,
            window_dilations: windows,
        } = sliding;
        let rank = sizes.len();
        require!(
            rank > 0
                && [taps, positions, strides, lows, bases, windows].iter().all(|x| x.len() == rank),
            "expected a window, a stride, a padding and dilations for each of {rank} spatial axes"
        );
        let axis = |a: usize| {
            let spans = [(sizes[a], bases[a]), (taps[a], windows[a]), (positions[a], strides[a])];
            let fits = |(count, step)| (1..FARTHEST).contains(&(count as i128 * step as i128));
            require!(
                spans.into_iter().all(fits) && i128::from(lows[a]).abs() < FARTHEST,
                "a stride, padding or dilation is out of range"
            );
            let counts = spans.map(|(count, _step)| count as usize);
            Ok(Axis::new(counts, [strides[a], lows[a], bases[a], windows[a]]))
        };
        let outer = (0..rank - 1).map(axis).collect::<Result<_>>()?;
        Ok(Self { batch: batch as usize, outer, last: axis(rank - 1)? })
    }

    /// How many pixels the output has.
    pub fn pixels(&self) -> usize {
        self.outer.iter().fold(self.batch * self.last.positions, |n, axis| n * axis.positions)
    }

    pub fn taps(&self) -> usize {
        self.outer.iter().fold(self.last.taps, |n, axis| n * axis.taps)
    }

    /// Cuts a range of the output's pixels into the positions that it has of each line.
    pub fn lines(&self, pixels: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let width = self.last.positions;
        (pixels.start / width..pixels.end.div_ceil(width)).map(move |line| {
            let start = line * width;
            (line, pixels.start.saturating_sub(start)..width.min(pixels.end - start))
        })
    }

    /// Lists each line of the input that a line of the output needs, with the window's line.
    pub fn sources(&self, mut line: usize, pairs: &mut Vec<(usize, usize)>) {
        pairs.clear();
        pairs.push((0, 0));
        let mut input_lines = 1;
        let mut window_lines = 1;
        for axis in self.outer.iter().rev() {
            let run = axis.run(line % axis.positions);
            let inner = pairs.len();
            for step in 0..run.count {
                let input = (run.index + step * axis.index_step) * input_lines;
                let window = (run.tap + step * axis.tap_step) * window_lines;
                for pair in 0..inner {
                    pairs.push((pairs[pair].0 + input, pairs[pair].1 + window));
                }
            }
            pairs.drain(..inner);
            line /= axis.positions;
            (input_lines, window_lines) = (input_lines * axis.size, window_lines * axis.taps);
        }
        pairs.iter_mut().for_each(|(input, _window)| *input += line * input_lines);
    }

    /// The line of the input that one line of the window meets, for a line of the output.
    pub fn source(&self, mut line: usize, mut window_line: usize) -> Option<usize> {
        let mut input = 0;
        let mut input_lines = 1;
        for axis in self.outer.iter().rev() {
            input += axis.meets(line % axis.positions, window_line % axis.taps)? * input_lines;
            (line, window_line) = (line / axis.positions, window_line / axis.taps);
            input_lines *= axis.size;
        }
        Some(input + line * input_lines)
    }
}

/// The dimensions of a tensor that has elements. Any other has none, and so fits no pattern.
pub fn dims(shape: &Shape) -> &[i64] {
    if shape.count() == 0 { &[] } else { shape.dims() }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The one type of all these tensors.
pub fn common_type(first: &Shape, others: &[&Shape]) -> Result<DType> {
    for other in others {
        require!(other.dtype() == first.dtype(), "{first} and {other} differ in type");
    }
    Ok(first.dtype())
}
