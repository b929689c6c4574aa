//! The innermost loop, compiled for each set of instructions, format and size of tile.

use std::array::from_fn;
use std::marker::PhantomData;

use super::format::{Format, GROUP_STEPS, GROUP_WORDS, Scales, Traits, Word};
use crate::matrix::Matrix;
use crate::simd::{LINE, Set, Vector, prefetch, prefetch_near};

/// The most that any tile has.
pub const MOST_ROWS: usize = 6;
const MOST_PANELS: usize = 2;
/// A single row waits for memory, and gets more of it from this many panels at once.
pub const WIDE_PANELS: usize = 4;
const UNROLLED: usize = 4;

/// A row of the table.
pub struct Microkernel {
    pub needs: Set,
    pub format: Traits,
    /// Of its largest tile.
    pub rows: usize,
    pub panels: usize,
    /// Of a panel.
    pub columns: usize,
    /// By panels and by rows, from one.
    pub(super) by_size: [[Kernel; MOST_ROWS]; MOST_PANELS],
    /// For one row and [`WIDE_PANELS`].
    pub(super) wide: Kernel,
    /// It too needs the instructions.
    pub(super) pack: unsafe fn(Matrix, &mut [u8]),
}

/// # Safety
///
/// The processor must have the instructions, and all that the tile describes must be there.
pub type Kernel = unsafe fn(&Tile);

#[derive(Clone, Copy)]
pub struct Tile<'a> {
    pub words: *const f32,
    /// Where in them each row starts.
    pub starts: *const usize,
    /// From there, each of these offsets has `length` words, after the first `skipped`.
    pub segments: &'a [usize],
    pub skipped: usize,
    pub length: usize,
    /// The first panel's first step.
    pub steps: *const u8,
    pub sums: *mut f32,
    pub sums_stride: usize,
    /// From one of its panels to the next, in bytes, and from the sums of one to those of the next.
    pub panel_stride: usize,
    pub panel_sums_stride: usize,
    /// Whether to add to the sums, or to replace them.
    pub add: bool,
    /// In the last block of integers, what turns the sums into the numbers that they stand for: two
    /// factors for each row, and the extents of the first panel's columns.
    pub scales: Option<(*const [f32; 2], *const u8)>,
    /// What to prefetch of the first panel, and how far that moves with each line that is read.
    pub ahead: *const u8,
    pub ahead_stride: usize,
}

impl Microkernel {
    /// A tile's sums take `2 * ROWS * PANELS` registers.
    pub const fn new<V: Vector, F: Format, const ROWS: usize, const PANELS: usize>() -> Self {
        assert!(ROWS <= MOST_ROWS && PANELS <= MOST_PANELS);
        Self {
            needs: V::SET,
            format: F::TRAITS,
            rows: ROWS,
            panels: PANELS,
            columns: 2 * V::LANES,
            by_size: [by_rows::<V, F, 1>(), by_rows::<V, F, PANELS>()],
            wide: kernel::<V, F, WIDE_PANELS, 1>,
            pack: pack::<V, F>,
        }
    }
}

const fn by_rows<V: Vector, F: Format, const PANELS: usize>() -> [Kernel; MOST_ROWS] {
    [
        kernel::<V, F, PANELS, 1>,
        kernel::<V, F, PANELS, 2>,
        kernel::<V, F, PANELS, 3>,
        kernel::<V, F, PANELS, 4>,
        kernel::<V, F, PANELS, 5>,
        kernel::<V, F, PANELS, 6>,
    ]
}

unsafe fn pack<V: Vector, F: Format>(columns: Matrix, panel: &mut [u8]) {
    // SAFETY: the caller vouches for the instructions.
    let zero = unsafe { V::zero() };
    zero.enabled(
        #[inline(always)]
        || F::pack(zero, columns, panel),
    );
}

unsafe fn kernel<V: Vector, F: Format, const PANELS: usize, const HEIGHT: usize>(tile: &Tile) {
    // SAFETY: the caller vouches for the instructions and the tile.
    unsafe {
        V::zero().enabled(
            #[inline(always)]
            move || {
                let mut reader = Reader::<V, F, PANELS, HEIGHT> {
                    zero: V::zero(),
                    tile: *tile,
                    rows: from_fn(|row| tile.words.add(*tile.starts.add(row))),
                    step: tile.steps,
                    ahead: tile.ahead,
                    format: PhantomData,
                };
                let sums = match F::TRAITS.word {
                    Word::FourI8 => reader.sum_groups(),
                    _ => reader.sum_words(),
                };
                reader.store(sums);
            },
        );
    }
}

type Sums<V, const PANELS: usize, const HEIGHT: usize> = [[[V; 2]; PANELS]; HEIGHT];

/// A place in a tile's panels. Its methods need all that the tile describes to be there.
struct Reader<'a, V, F, const PANELS: usize, const HEIGHT: usize> {
    zero: V,
    tile: Tile<'a>,
    rows: [*const f32; HEIGHT],
    step: *const u8,
    ahead: *const u8,
    format: PhantomData<F>,
}

impl<V: Vector, F: Format, const PANELS: usize, const HEIGHT: usize>
    Reader<'_, V, F, PANELS, HEIGHT>
{
    const STEP_SIZE: usize = F::TRAITS.step_size(2 * V::LANES);
    /// Then more lines are on their way at once if they are asked into the first-level cache.
    /// Otherwise they would only push the rows out of it.
    const WAITS_FOR_MEMORY: bool = HEIGHT <= 4 || matches!(F::TRAITS.word, Word::FourI8);
    /// Whether the totals do not fit in registers beside a group's sums. The compiler would shuffle
    /// them in and out, so they are kept in memory.
    const SPILLS: bool = (2 * HEIGHT + 1) * 2 * PANELS >= V::REGISTERS;
    /// Whether the compiler would run out of registers by itself: there are few, or each product needs one.
    const IS_CROWDED: bool = matches!(V::SET, Set::Avx2)
        || (matches!(V::SET, Set::Avx512) && !matches!(F::TRAITS.word, Word::F32));

    #[inline(always)]
    unsafe fn sum_words(&mut self) -> Sums<V, PANELS, HEIGHT> {
        let tile = self.tile;
        let mut sums = [[[self.zero; 2]; PANELS]; HEIGHT];
        // SAFETY: the rows have these words, and the panels a step for each.
        unsafe {
            for &segment in tile.segments {
                let mut word = segment + tile.skipped;
                let end = word + tile.length;
                while word + UNROLLED <= end {
                    self.add_unrolled(word, &mut sums);
                    word += UNROLLED;
                }
                for word in word..end {
                    self.add_step(word, &mut sums);
                }
            }
        }
        if F::TRAITS.word == Word::TwoI16 {
            for sum in sums.as_flattened_mut().as_flattened_mut() {
                *sum = sum.integers_to_floats();
            }
        }
        sums
    }

    /// Each group is summed in integers, and then scaled.
    #[inline(always)]
    unsafe fn sum_groups(&mut self) -> Sums<V, PANELS, HEIGHT> {
        let Self { zero, tile, .. } = *self;
        let mut totals = [[[zero; 2]; PANELS]; HEIGHT];
        for &segment in tile.segments {
            for group in 0..tile.length / GROUP_WORDS {
                // SAFETY: the rows have this group's words, and the panels its steps and scales.
                unsafe {
                    self.add_group(segment + tile.skipped + group * GROUP_WORDS, &mut totals)
                };
            }
        }
        totals
    }

    #[inline(always)]
    unsafe fn add_group(&mut self, word: usize, totals: &mut Sums<V, PANELS, HEIGHT>) {
        let Self { zero, tile, .. } = *self;
        let mut sums = [[[zero; 2]; PANELS]; HEIGHT];
        let mut scales = [[zero; 2]; PANELS];
        // SAFETY: the caller's promise.
        unsafe {
            for (sums, row) in sums.iter_mut().zip(self.rows) {
                let start = if V::SIGNS_BYTES { 0.0 } else { *row.add(word + GROUP_STEPS + 1) };
                *sums = [[zero.splat(start); 2]; PANELS];
            }
            const { assert!(GROUP_STEPS == 2 * UNROLLED) };
            self.add_unrolled(word, &mut sums);
            self.add_unrolled(word + UNROLLED, &mut sums);

            let has_scales = matches!(F::TRAITS.scales, Scales::Groups { .. });
            if has_scales {
                self.prefetch_line();
                for (panel, scales) in scales.iter_mut().enumerate() {
                    let words = self.step.add(panel * tile.panel_stride);
                    *scales = zero.load(words.cast()).bf16_halves();
                }
                self.step = self.step.add(V::LANES * size_of::<f32>());
            }
            for row in 0..HEIGHT {
                let factor = zero.splat(*self.rows[row].add(word + GROUP_STEPS));
                for vector in 0..2 * PANELS {
                    let [panel, half] = [vector / 2, vector % 2];
                    let sum = sums[row][panel][half].integers_to_floats();
                    let sum = if has_scales { sum * scales[panel][half] } else { sum };
                    let total = &raw mut totals[row][panel][half];
                    match Self::SPILLS {
                        true => total.write_volatile(sum.mul_add(factor, total.read_volatile())),
                        false => *total = sum.mul_add(factor, *total),
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn add_unrolled(&mut self, word: usize, sums: &mut Sums<V, PANELS, HEIGHT>) {
        let lines = |steps: usize| (steps * Self::STEP_SIZE).div_ceil(LINE);
        // Left to itself, the compiler keeps a loop here for all but the cheapest steps.
        macro_rules! steps {
            ($($index:literal),*) => {
                const { assert!([$($index),*].len() == UNROLLED) };
                $(
                    for _ in lines($index)..lines($index + 1) {
                        self.prefetch_line();
                    }
                    // SAFETY: the caller's promise.
                    unsafe { self.add_step(word + $index, sums) };
                )*
            };
        }
        steps!(0, 1, 2, 3);
    }

    #[inline(always)]
    fn prefetch_line(&mut self) {
        for panel in 0..PANELS {
            let line = self.ahead.wrapping_add(panel * self.tile.panel_stride);
            if Self::WAITS_FOR_MEMORY { prefetch_near(line) } else { prefetch(line) }
        }
        self.ahead = self.ahead.wrapping_add(self.tile.ahead_stride);
    }

    #[inline(always)]
    unsafe fn add_step(&mut self, word: usize, sums: &mut Sums<V, PANELS, HEIGHT>) {
        let Self { zero, tile, step, .. } = *self;
        let mut right = [[zero; 2]; PANELS];
        // SAFETY: each panel has this step, and each row this word.
        unsafe {
            for (panel, right) in right.iter_mut().enumerate() {
                *right = F::load(zero, step.add(panel * tile.panel_stride));
            }
            for (sums, row) in sums.iter_mut().zip(self.rows) {
                let left = zero.splat(*row.add(word));
                for (sum, &right) in sums.as_flattened_mut().iter_mut().zip(right.as_flattened()) {
                    *sum = F::TRAITS.word.multiply_add(*sum, left, right);
                    if Self::IS_CROWDED {
                        *sum = sum.pinned();
                    }
                }
            }
            self.step = step.add(Self::STEP_SIZE);
        }
    }

    #[inline(always)]
    unsafe fn store(&self, mut sums: Sums<V, PANELS, HEIGHT>) {
        let Tile { sums: start, sums_stride, panel_stride, panel_sums_stride, add, scales, .. } =
            self.tile;
        let place = |row: usize, vector: usize| {
            let column = vector / 2 * panel_sums_stride + vector % 2 * V::LANES;
            start.wrapping_add(row * sums_stride + column)
        };
        // SAFETY: the tile has these sums, and one of integers its factors and extents.
        unsafe {
            if add {
                Self::each(
                    &mut sums,
                    #[inline(always)]
                    |sum, row, vector| sum.load(place(row, vector)) + sum,
                );
            }
            if let (Some(_), Some((factors, extents))) = (F::TRAITS.levels(), scales) {
                Self::each(
                    &mut sums,
                    #[inline(always)]
                    |sum, row, vector| {
                        let [first, last] = *factors.add(row);
                        let extents = extents.add(vector / 2 * panel_stride).cast::<f32>();
                        let extents = sum.load(extents.add(vector % 2 * V::LANES));
                        sum * sum.splat(first) * extents * sum.splat(last)
                    },
                );
            }
            Self::each(
                &mut sums,
                #[inline(always)]
                |sum, row, vector| {
                    sum.store(place(row, vector));
                    sum
                },
            );
        }
    }

    /// Replaces each sum with what `function` makes of it, of its row and of its place in that.
    #[inline(always)]
    fn each(sums: &mut Sums<V, PANELS, HEIGHT>, function: impl Fn(V, usize, usize) -> V) {
        for (row, sums) in sums.iter_mut().enumerate() {
            for (vector, sum) in sums.as_flattened_mut().iter_mut().enumerate() {
                *sum = function(*sum, row, vector);
            }
        }
    }
}
