//! Cuts a product into tiles, and its depth into blocks.

use std::ops::Range;

use smallvec::SmallVec;

use super::format::{GROUP_WORDS, Traits, Word};
use super::microkernel::{Microkernel, Tile, WIDE_PANELS};
use crate::formula::Sums;
use crate::matrix::Matrix;
use crate::simd::LINE;
use crate::sums::RUNS;

/// How far ahead a tile prefetches in all its panels together, if no other will read the same steps.
const STREAM_AHEAD: usize = 4096;

/// Multiplies rows that have `length` words at each of the offsets `segments`.
pub struct Gemm<'a> {
    /// The processor has its instructions.
    microkernel: &'static Microkernel,
    segments: &'a [usize],
    length: usize,
    blocks: SmallVec<[Block; 16]>,
    /// In bytes.
    panel_size: usize,
}

/// Some segments, and the words of each.
struct Block {
    /// Where it lies in a panel, with its scales.
    bytes: Range<usize>,
    segments: Range<usize>,
    words: Range<usize>,
}

impl<'a> Gemm<'a> {
    /// For rows of `depth` elements, side by side.
    pub fn new(microkernel: &'static Microkernel, depth: usize) -> Self {
        Self::segmented(microkernel, &[0], microkernel.format.word.count(depth))
    }

    pub fn segmented(
        microkernel: &'static Microkernel,
        segments: &'a [usize],
        length: usize,
    ) -> Self {
        assert!(microkernel.needs.is_present());
        let Microkernel { format, columns, .. } = *microkernel;
        let blocks = blocks(&format, columns, segments.len(), length);
        let extents = format.levels().map_or(0, |_| columns * size_of::<f32>());
        let panel_size = format.size(segments.len() * length, columns) + extents;
        Self { microkernel, segments, length, blocks, panel_size }
    }

    /// For rows of floats that meet only these rows of the same panels, which start at a word.
    pub fn within(&self, depth: &Range<usize>) -> Self {
        let Microkernel { format, columns, .. } = *self.microkernel;
        let [first, length] = [depth.start, depth.len()].map(|rows| format.word.count(rows));
        assert!(self.segments == [0] && format.levels().is_none());
        assert!(depth.start.is_multiple_of(format.word.depth()) && first + length <= self.length);
        let mut blocks = blocks(&format, columns, 1, length);
        let skipped = format.size(first, columns);
        for Block { bytes, .. } in &mut blocks {
            *bytes = bytes.start + skipped..bytes.end + skipped;
        }
        Self { length, blocks, ..*self }
    }

    /// The words of a segment.
    pub fn length(&self) -> usize {
        self.length
    }

    pub fn microkernel(&self) -> &'static Microkernel {
        self.microkernel
    }

    fn blocks_size(&self) -> usize {
        self.blocks.last().map_or(0, |last| last.bytes.end)
    }

    /// The bytes that the panels of so many columns take.
    pub fn packed_size(&self, columns: usize) -> usize {
        columns.div_ceil(self.microkernel.columns) * self.panel_size
    }

    pub fn pack(&self, matrix: Matrix, panels: &mut [u8]) {
        let [depth, columns] = matrix.sizes();
        let width = self.microkernel.columns;
        assert_eq!(panels.len(), self.packed_size(columns));
        for (left, panel) in (0..).step_by(width).zip(panels.chunks_exact_mut(self.panel_size)) {
            let columns = matrix.part(&(0..depth), &(left..columns.min(left + width)));
            // SAFETY: the processor has the instructions.
            unsafe { (self.microkernel.pack)(columns, panel) };
        }
    }

    /// Fills `sums` with a row as wide as all the panels, for each row on the left.
    /// If there are several, `done` is shown each tile as soon as it is complete.
    pub fn multiply(&self, left: Left, panels: &[u8], sums: &mut [f32], done: impl FnMut(&Sums)) {
        if self.blocks.len() <= RUNS {
            return self.sum_blocks(&self.blocks, false, left, panels, sums, done);
        }
        let (earlier, last) = self.blocks.split_at(self.blocks.len() - 1);
        let mut totals = vec![0.0; sums.len()];
        for blocks in earlier.chunks(RUNS) {
            self.sum_blocks(blocks, false, left, panels, sums, |_| {});
            totals.iter_mut().zip(&*sums).for_each(|(total, &sum)| *total += f64::from(sum));
        }
        sums.iter_mut().zip(totals).for_each(|(sum, total)| *sum = total as f32);
        self.sum_blocks(last, true, left, panels, sums, done);
    }

    /// With `add`, the sums go on from what they hold.
    fn sum_blocks(
        &self,
        blocks: &[Block],
        add: bool,
        left @ Left { words, starts, factors, remainders }: Left,
        panels: &[u8],
        sums: &mut [f32],
        mut done: impl FnMut(&Sums),
    ) {
        let panel_size = self.panel_size;
        let columns = self.microkernel.columns;
        let count = panels.len() / panel_size;
        let tiles = starts.len().div_ceil(self.microkernel.rows);
        let reach = self.segments.iter().max().map_or(0, |last| last + self.length);
        assert!(starts.iter().all(|start| start + reach <= words.len()));
        assert_eq!(sums.len(), starts.len() * count * columns);

        assert!(factors.is_empty() || factors.len() == starts.len());
        // Tiles are of one height, since a low one waits for its own sums.
        let (height, higher) = (starts.len() / tiles, starts.len() % tiles);
        let ahead_stride = LINE.div_ceil(tiles);
        let stride = count * columns;
        let left_words = words.as_ptr();

        // A single row waits for memory, and gets most of it from a few long runs of panels.
        let run = if starts.len() == 1 { count / WIDE_PANELS } else { 0 };
        let neighbours = (run * WIDE_PANELS..count).step_by(self.microkernel.panels);

        for first in (0..run).chain(neighbours) {
            let wide = first < run;
            let across = self.microkernel.panels.min(count - first);
            let lead = STREAM_AHEAD / if wide { WIDE_PANELS } else { across };
            let apart = if wide { run } else { 1 };
            let start = panels[first * panel_size..].as_ptr();
            for (index, Block { bytes, segments, words }) in blocks.iter().enumerate() {
                let last = bytes.end == self.blocks_size();
                // Each tile prefetches its share of the next block.
                let next = if last { across * panel_size } else { bytes.end };
                let ahead = if tiles == 1 { bytes.start + lead } else { next };
                let mut tile = Tile {
                    words: left_words,
                    starts: starts.as_ptr(),
                    segments: &self.segments[segments.clone()],
                    skipped: words.start,
                    length: words.len(),
                    steps: start.wrapping_add(bytes.start),
                    sums: sums.as_mut_ptr(),
                    sums_stride: stride,
                    panel_stride: apart * panel_size,
                    panel_sums_stride: apart * columns,
                    add: add || index > 0,
                    scales: None,
                    ahead: start.wrapping_add(ahead),
                    ahead_stride,
                };
                let share = bytes.len() / tiles;
                let mut rows = 0..0;
                for number in 0..tiles {
                    rows = rows.end..rows.end + height + usize::from(number < higher);
                    tile.starts = starts[rows.start..].as_ptr();
                    if last && !factors.is_empty() {
                        let factors = factors[rows.start..].as_ptr();
                        tile.scales = Some((factors, start.wrapping_add(bytes.end)));
                    }
                    tile.sums = sums[rows.start * stride + first * columns..].as_mut_ptr();
                    let kernel = match wide {
                        true => self.microkernel.wide,
                        false => self.microkernel.by_size[across - 1][rows.len() - 1],
                    };
                    // SAFETY: the words and the sums were checked above, and the blocks make up a panel.
                    unsafe { kernel(&tile) };
                    tile.ahead = tile.ahead.wrapping_add(share);
                    if last && starts.len() > 1 && rows.end > remainders.len() {
                        let columns = first * columns..(first + across) * columns;
                        done(&left.complete(sums, stride, &rows, columns));
                    }
                }
            }
        }
    }

    /// Gives two factors whose product turns a row's integers into numbers. Its extent and those of the
    /// columns may lie at opposite ends of f32's range, so what is extreme of it comes last.
    pub fn factors(&self) -> impl Fn(f32) -> [f32; 2] + use<> {
        let format = &self.microkernel.format;
        let levels = format.word.levels().unwrap_or(1.0) * format.levels().unwrap_or(1.0);
        move |extent| {
            let whole = f64::from(extent) / f64::from(levels);
            let first = whole.clamp(1e-24, 1e18);
            [first as f32, if first == whole { 1.0 } else { (whole / first) as f32 }]
        }
    }
}

/// The rows of a left factor.
#[derive(Clone, Copy)]
pub struct Left<'a> {
    pub words: &'a [f32],
    /// Where in them each row starts.
    pub starts: &'a [usize],
    /// The [`Gemm::factors`] of each, if the words are integers.
    pub factors: &'a [[f32; 2]],
    /// The first rows may be only [remainders](super::Extent). For each, this has which of the rows
    /// after them it belongs to, in rising order.
    pub remainders: &'a [usize],
}

impl Left<'_> {
    /// Adds their remainders to the rows of a tile, and gives those that are no remainders themselves.
    fn complete<'s>(
        &self,
        sums: &'s mut [f32],
        stride: usize,
        rows: &Range<usize>,
        columns: Range<usize>,
    ) -> Sums<'s> {
        let count = self.remainders.len();
        let (missed, sums) = sums.split_at_mut(count * stride);
        let rows = rows.start.saturating_sub(count)..rows.end - count;
        let [first, end] =
            [rows.start, rows.end].map(|edge| self.remainders.partition_point(|&row| row < edge));
        for (row, missed) in
            self.remainders[first..end].iter().zip(missed[first * stride..].chunks(stride))
        {
            let sums = &mut sums[row * stride..][columns.clone()];
            sums.iter_mut().zip(&missed[columns.clone()]).for_each(|(sum, more)| *sum += more);
        }
        Sums { floats: &sums[rows.start * stride + columns.start..], rows, columns, stride }
    }
}

/// Long segments are cut into parts, and short ones taken several at a time.
fn blocks(format: &Traits, columns: usize, count: usize, length: usize) -> SmallVec<[Block; 16]> {
    let unit = if format.word == Word::FourI8 { GROUP_WORDS } else { 1 };
    let part = length.div_ceil(length.div_ceil(format.block)).next_multiple_of(unit);
    let together = (format.block / length).max(1);
    let mut blocks = SmallVec::new();
    let mut end = 0;
    for first in (0..count).step_by(together) {
        for word in (0..length).step_by(part) {
            let segments = first..count.min(first + together);
            let words = word..length.min(word + part);
            let start = end;
            end += format.size(segments.len() * words.len(), columns);
            blocks.push(Block { bytes: start..end, segments, words });
        }
    }
    blocks
}
