//! Cuts a product into tiles, and its depth into blocks.

use std::ops::Range;

use smallvec::SmallVec;

use super::format::{COLUMN_LEVELS, Format, ROW_LEVELS};
use super::pack::Pack;
use super::tile::{Kernels, ROWS, Tile, WIDE_STRIPS};
use crate::kernels::fused::matrix::Matrix;
use crate::kernels::simd::{Instructions, LINE};
use crate::kernels::sums::RUNS;
use crate::kernels::vectorised;

/// The most steps in a block. Each is summed from zero, which keeps rounding errors small.
const BLOCK: usize = 384;
/// The sum of this many pairs of products of i16 and i8 fits in an i32.
const INTEGER_BLOCK: usize = 256;
/// How far ahead a tile prefetches, if no other will read the same steps.
const STREAM_AHEAD: usize = 1024;

/// Multiplies rows that have `length` words at each of the offsets `segments`.
pub struct Multiplier<'a> {
    instructions: Instructions,
    format: Format,
    kernels: Kernels,
    segments: &'a [usize],
    length: usize,
    blocks: SmallVec<[Block; 16]>,
}

/// The rows and columns of a tile, among all the sums of its product.
pub struct Tiled<'a> {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub sums: &'a [f32],
    pub stride: usize,
}

/// Some segments, and the words of each.
struct Block {
    /// How many steps come before it.
    first_step: usize,
    segments: Range<usize>,
    words: Range<usize>,
}

impl<'a> Multiplier<'a> {
    /// For rows of `depth` elements, side by side.
    pub fn new(instructions: Instructions, format: Format, depth: usize) -> Self {
        Self::segmented(instructions, format, &[0], format.steps(depth))
    }

    pub fn segmented(
        instructions: Instructions,
        format: Format,
        segments: &'a [usize],
        length: usize,
    ) -> Self {
        let most = if format == Format::I8Pairs { INTEGER_BLOCK } else { BLOCK };
        let blocks = blocks(segments.len(), length, most);
        let kernels = Kernels::new(instructions, format);
        Self { instructions, format, kernels, segments, length, blocks }
    }

    pub fn format(&self) -> Format {
        self.format
    }

    pub fn strip_columns(&self) -> usize {
        self.kernels.columns
    }

    /// In bytes.
    pub fn strip_size(&self) -> usize {
        let scale = if self.format == Format::I8Pairs { size_of::<f32>() } else { 0 };
        self.steps_size() + scale * self.kernels.columns
    }

    /// The bytes that the strips of so many columns take.
    pub fn packed_size(&self, columns: usize) -> usize {
        columns.div_ceil(self.kernels.columns) * self.strip_size()
    }

    fn step_size(&self) -> usize {
        self.kernels.columns * self.format.column_size()
    }

    fn steps_size(&self) -> usize {
        self.segments.len() * self.length * self.step_size()
    }

    pub fn pack(&self, matrix: Matrix, strips: &mut [u8]) {
        let ([depth, columns], width) = (matrix.sizes(), self.kernels.columns);
        assert_eq!(strips.len(), self.packed_size(columns));
        for (left, strip) in (0..).step_by(width).zip(strips.chunks_exact_mut(self.strip_size())) {
            let columns = matrix.part(&(0..depth), &(left..columns.min(left + width)));
            self.instructions.run(Pack { columns, format: self.format, strip });
        }
    }

    /// Fills `sums` with a row as wide as all the strips, for each row that starts at one of `starts`.
    /// If there are several, `done` is shown each tile as soon as it is complete.
    pub fn multiply(
        &self,
        left: (&[f32], &[usize]),
        strips: &[u8],
        sums: &mut [f32],
        done: impl FnMut(&Tiled),
    ) {
        if self.blocks.len() <= RUNS {
            return self.sum_blocks(&self.blocks, false, left, strips, sums, done);
        }
        let (earlier, last) = self.blocks.split_at(self.blocks.len() - 1);
        let mut totals = vec![0.0; sums.len()];
        for blocks in earlier.chunks(RUNS) {
            self.sum_blocks(blocks, false, left, strips, sums, |_| {});
            totals.iter_mut().zip(&*sums).for_each(|(total, &sum)| *total += f64::from(sum));
        }
        sums.iter_mut().zip(totals).for_each(|(sum, total)| *sum = total as f32);
        self.sum_blocks(last, true, left, strips, sums, done);
    }

    /// With `add`, the sums go on from what they hold.
    fn sum_blocks(
        &self,
        blocks: &[Block],
        add: bool,
        (words, starts): (&[f32], &[usize]),
        strips: &[u8],
        sums: &mut [f32],
        mut done: impl FnMut(&Tiled),
    ) {
        let (strip_size, columns) = (self.strip_size(), self.kernels.columns);
        let (count, tiles) = (strips.len() / strip_size, starts.len().div_ceil(ROWS));
        let reach = self.segments.iter().max().map_or(0, |last| last + self.length);
        assert!(starts.iter().all(|start| start + reach <= words.len()));
        assert_eq!(sums.len(), starts.len() * count * columns);

        // Tiles are of one height, since a low one waits for its own sums.
        let tile_of = |tile: usize| {
            let rows = tile * starts.len() / tiles..(tile + 1) * starts.len() / tiles;
            let start = |row: usize| starts[(rows.start + row).min(rows.end - 1)];
            (std::array::from_fn(|row| words[start(row)..].as_ptr()), rows)
        };
        let all: SmallVec<[_; 32]> = (0..tiles).map(tile_of).collect();
        let stride = count * columns;

        // A single row waits for memory, and gets most of it from a few long runs of strips.
        let run = if starts.len() == 1 { count / WIDE_STRIPS } else { 0 };
        let neighbours = (run * WIDE_STRIPS..count).step_by(self.kernels.most_strips);

        for first in (0..run).chain(neighbours) {
            let wide = first < run;
            let (across, apart) =
                (self.kernels.most_strips.min(count - first), if wide { run } else { 1 });
            let start = strips[first * strip_size..].as_ptr();
            for (index, Block { first_step, segments, words }) in blocks.iter().enumerate() {
                let read = first_step * self.step_size();
                let size = segments.len() * words.len() * self.step_size();
                let last = read + size == self.steps_size();
                // Each tile prefetches its share of the next block.
                let next = if last { across * strip_size } else { read + size };
                let ahead = if tiles == 1 { read + STREAM_AHEAD } else { next };
                let mut tile = Tile {
                    rows: all[0].0,
                    segments: &self.segments[segments.clone()],
                    skipped: words.start,
                    length: words.len(),
                    steps: start.wrapping_add(read),
                    sums: sums.as_mut_ptr(),
                    sums_stride: stride,
                    strip_stride: apart * strip_size,
                    strip_sums_stride: apart * columns,
                    add: add || index > 0,
                    ahead: start.wrapping_add(ahead),
                    ahead_stride: LINE.div_ceil(tiles),
                };
                let share = size / tiles;
                for (pointers, rows) in &all {
                    tile.rows = *pointers;
                    tile.sums = sums[rows.start * stride + first * columns..].as_mut_ptr();
                    let kernel = match wide {
                        true => self.kernels.wide,
                        false => self.kernels.by_size[across - 1][rows.len() - 1],
                    };
                    // SAFETY: the words and the sums were checked above, and the blocks make up a strip.
                    unsafe { kernel(&tile) };
                    tile.ahead = tile.ahead.wrapping_add(share);
                    if last && starts.len() > 1 {
                        let columns = first * columns..(first + across) * columns;
                        done(&Tiled { rows: rows.clone(), columns, sums, stride });
                    }
                }
            }
        }
    }

    /// Turns the sums of integers into what they stand for, given the extent of each row.
    /// That is done in f64, since the extents may lie at opposite ends of f32's range.
    pub fn rescale(&self, rows: &[f32], strips: &[u8], sums: &mut [f32]) {
        const UNIT: f64 = 1.0 / (ROW_LEVELS as f64 * COLUMN_LEVELS as f64);
        vectorised(
            #[inline(always)]
            || {
                for (sums, &row) in sums.chunks_exact_mut(sums.len() / rows.len()).zip(rows) {
                    let unit = f64::from(row) * UNIT;
                    let strips = strips.chunks_exact(self.strip_size());
                    for (sums, strip) in sums.chunks_exact_mut(self.kernels.columns).zip(strips) {
                        let columns: &[f32] = bytemuck::cast_slice(&strip[self.steps_size()..]);
                        for (sum, &column) in sums.iter_mut().zip(columns) {
                            *sum = (f64::from(*sum) * unit * f64::from(column)) as f32;
                        }
                    }
                }
            },
        );
    }
}

/// Long segments are cut into equal parts, and short ones taken several at a time.
fn blocks(count: usize, length: usize, most: usize) -> SmallVec<[Block; 16]> {
    let (group, part) = ((most / length).max(1), length.div_ceil(length.div_ceil(most)));
    let parts = |first: usize| {
        (0..length).step_by(part).map(move |start| Block {
            first_step: first * length + start,
            segments: first..count.min(first + group),
            words: start..length.min(start + part),
        })
    };
    (0..count).step_by(group).flat_map(parts).collect()
}
