//! The innermost loop, compiled for each set of instructions, format and size of tile.

use super::format::{Format, Scales, Traits};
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

pub struct Tile<'a> {
    pub rows: [*const f32; MOST_ROWS],
    /// From a row's pointer, each of these offsets has `length` words, after the first `skipped`.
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
            move || multiply::<V, F, PANELS, HEIGHT>(V::zero(), tile),
        );
    }
}

#[inline(always)]
unsafe fn multiply<V: Vector, F: Format, const PANELS: usize, const HEIGHT: usize>(
    zero: V,
    tile: &Tile,
) {
    let step_size = const { F::TRAITS.step_size(2 * V::LANES) };
    let mut step = tile.steps;
    let mut ahead = tile.ahead;
    let mut sums = [[[zero; 2]; PANELS]; HEIGHT];
    // SAFETY: the caller's promise.
    unsafe {
        for &segment in tile.segments {
            let mut word = segment + tile.skipped;
            let end = segment + tile.skipped + tile.length;
            while word + UNROLLED <= end {
                // Left to itself, the compiler keeps a loop here for all but the cheapest steps.
                macro_rules! steps {
                    ($($index:literal),*) => {
                        const { assert!([$($index),*].len() == UNROLLED) };
                        let lines = |steps: usize| (steps * step_size).div_ceil(LINE);
                        $(
                            for _ in lines($index)..lines($index + 1) {
                                for panel in 0..PANELS {
                                    let line = ahead.wrapping_add(panel * tile.panel_stride);
                                    if HEIGHT == 1 { prefetch_near(line) } else { prefetch(line) }
                                }
                                ahead = ahead.wrapping_add(tile.ahead_stride);
                            }
                            add_step::<V, F, PANELS, HEIGHT>(zero, tile, word + $index, step.add($index * step_size), &mut sums);
                        )*
                    };
                }
                steps!(0, 1, 2, 3);
                (word, step) = (word + UNROLLED, step.add(UNROLLED * step_size));
            }
            for word in word..end {
                add_step::<V, F, PANELS, HEIGHT>(zero, tile, word, step, &mut sums);
                step = step.add(step_size);
            }
        }
        let &Tile { sums: start, sums_stride, panel_sums_stride, panel_stride, add, .. } = tile;
        for (row, sums) in sums.into_iter().enumerate() {
            for (vector, &sum) in sums.as_flattened().iter().enumerate() {
                let panel = vector / 2;
                let column = vector % 2 * V::LANES;
                let to = start.add(row * sums_stride + panel * panel_sums_stride + column);
                let mut sum = F::TRAITS.word.total(sum);
                if matches!(F::TRAITS.scales, Scales::EachBlock) {
                    sum = sum * zero.load(step.add(panel * panel_stride).cast::<f32>().add(column));
                }
                if add { zero.load(to) + sum } else { sum }.store(to);
            }
        }
    }
}

#[inline(always)]
unsafe fn add_step<V: Vector, F: Format, const PANELS: usize, const HEIGHT: usize>(
    zero: V,
    tile: &Tile,
    word: usize,
    step: *const u8,
    sums: &mut [[[V; 2]; PANELS]; HEIGHT],
) {
    let mut right = [[zero; 2]; PANELS];
    // SAFETY: each panel has this step, and each row this word.
    unsafe {
        for (panel, right) in right.iter_mut().enumerate() {
            *right = F::load(zero, step.add(panel * tile.panel_stride));
        }
        for (sums, row) in sums.iter_mut().zip(tile.rows) {
            let left = zero.splat(*row.add(word));
            for (sum, &right) in sums.as_flattened_mut().iter_mut().zip(right.as_flattened()) {
                *sum = F::TRAITS.word.multiply_add(*sum, left, right);
            }
        }
    }
}
