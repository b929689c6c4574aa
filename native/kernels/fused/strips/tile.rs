//! The innermost loop, compiled for each set of instructions, format and size of tile.

use super::format::Format;
#[cfg(target_arch = "x86_64")]
use crate::kernels::simd::{Avx2, Avx512, BF16, Set, VNNI};
use crate::kernels::simd::{Instructions, LINE, Portable, Vector, prefetch, prefetch_near};

pub const ROWS: usize = 6;
pub const WIDE_STRIPS: usize = 4;
const UNROLLED: usize = 4;

pub struct Tile<'a> {
    pub rows: [*const f32; ROWS],
    /// From a row's pointer, each of these offsets has `length` words, after the first `skipped`.
    pub segments: &'a [usize],
    pub skipped: usize,
    pub length: usize,
    /// The first strip's first step.
    pub steps: *const u8,
    pub sums: *mut f32,
    pub sums_stride: usize,
    /// From one of its strips to the next, in bytes, and from the sums of one to those of the next.
    pub strip_stride: usize,
    pub strip_sums_stride: usize,
    /// Whether to add to the sums, or to replace them.
    pub add: bool,
    /// What to prefetch of the first strip, and how far that moves with each line that is read.
    pub ahead: *const u8,
    pub ahead_stride: usize,
}

/// # Safety
///
/// All that the tile describes must be there, for the kernel's rows and strips.
pub type Kernel = unsafe fn(&Tile);

pub struct Kernels {
    /// The columns of a strip.
    pub columns: usize,
    /// The strips of a tile. Two take 24 registers for their sums.
    pub most_strips: usize,
    /// By strips and by rows, from one.
    pub by_size: [[Kernel; ROWS]; 2],
    /// For a single row, which waits for memory, and gets more of it from several strips at once.
    pub wide: Kernel,
}

impl Kernels {
    pub fn new(instructions: Instructions, format: Format) -> Self {
        match (instructions.set(), format) {
            #[cfg(target_arch = "x86_64")]
            (Set::Avx512Bf16, Format::Bf16Pairs) => {
                Self::of::<Avx512<BF16>, { Format::Bf16Pairs as usize }, 2>()
            }
            #[cfg(target_arch = "x86_64")]
            (Set::Avx512Vnni | Set::Avx512Bf16, Format::I8Pairs) => {
                Self::of::<Avx512<VNNI>, { Format::I8Pairs as usize }, 2>()
            }
            #[cfg(target_arch = "x86_64")]
            (Set::Avx512 | Set::Avx512Vnni | Set::Avx512Bf16, _) => Self::any::<Avx512, 2>(format),
            #[cfg(target_arch = "x86_64")]
            (Set::Avx2, _) => Self::any::<Avx2, 1>(format),
            _ => Self::any::<Portable, { 1 + cfg!(target_arch = "aarch64") as usize }>(format),
        }
    }

    fn any<V: Vector, const STRIPS: usize>(format: Format) -> Self {
        match format {
            Format::F32 => Self::of::<V, { Format::F32 as usize }, STRIPS>(),
            Format::Bf16 => Self::of::<V, { Format::Bf16 as usize }, STRIPS>(),
            Format::F16 => Self::of::<V, { Format::F16 as usize }, STRIPS>(),
            Format::I8 => Self::of::<V, { Format::I8 as usize }, STRIPS>(),
            Format::I8Pairs => Self::of::<V, { Format::I8Pairs as usize }, STRIPS>(),
            Format::Bf16Pairs => unreachable!("it is chosen only where there is an instruction"),
        }
    }

    fn of<V: Vector, const FORMAT: usize, const STRIPS: usize>() -> Self {
        let by_size = [by_rows::<V, FORMAT, 1>(), by_rows::<V, FORMAT, STRIPS>()];
        let wide = kernel::<V, FORMAT, WIDE_STRIPS, 1>;
        Self { columns: 2 * V::LANES, most_strips: STRIPS, by_size, wide }
    }
}

fn by_rows<V: Vector, const FORMAT: usize, const STRIPS: usize>() -> [Kernel; ROWS] {
    [
        kernel::<V, FORMAT, STRIPS, 1>,
        kernel::<V, FORMAT, STRIPS, 2>,
        kernel::<V, FORMAT, STRIPS, 3>,
        kernel::<V, FORMAT, STRIPS, 4>,
        kernel::<V, FORMAT, STRIPS, 5>,
        kernel::<V, FORMAT, STRIPS, 6>,
    ]
}

unsafe fn kernel<V: Vector, const FORMAT: usize, const STRIPS: usize, const HEIGHT: usize>(
    tile: &Tile,
) {
    // SAFETY: `Kernels::new` hands out only what the processor has, and the caller vouches for the tile.
    unsafe {
        V::zero().enabled(
            #[inline(always)]
            move || multiply::<V, FORMAT, STRIPS, HEIGHT>(V::zero(), tile),
        );
    }
}

#[inline(always)]
unsafe fn multiply<V: Vector, const FORMAT: usize, const STRIPS: usize, const HEIGHT: usize>(
    zero: V,
    tile: &Tile,
) {
    let format = const { Format::ALL[FORMAT] };
    let step_size = 2 * V::LANES * format.column_size();
    let (mut step, mut ahead) = (tile.steps, tile.ahead);
    let mut sums = [[[zero; 2]; STRIPS]; HEIGHT];
    // SAFETY: the caller's promise.
    unsafe {
        for &segment in tile.segments {
            let (mut word, end) = (segment + tile.skipped, segment + tile.skipped + tile.length);
            while word + UNROLLED <= end {
                // Left to itself, the compiler keeps a loop here for all but the cheapest steps.
                macro_rules! steps {
                    ($($index:literal),*) => {
                        const { assert!([$($index),*].len() == UNROLLED) };
                        let lines = |steps: usize| (steps * step_size).div_ceil(LINE);
                        $(
                            for _ in lines($index)..lines($index + 1) {
                                for strip in 0..STRIPS {
                                    let line = ahead.wrapping_add(strip * tile.strip_stride);
                                    if HEIGHT == 1 { prefetch_near(line) } else { prefetch(line) }
                                }
                                ahead = ahead.wrapping_add(tile.ahead_stride);
                            }
                            add_step(zero, format, tile, word + $index, step.add($index * step_size), &mut sums);
                        )*
                    };
                }
                steps!(0, 1, 2, 3);
                (word, step) = (word + UNROLLED, step.add(UNROLLED * step_size));
            }
            for word in word..end {
                add_step(zero, format, tile, word, step, &mut sums);
                step = step.add(step_size);
            }
        }
        let (start, add) = (tile.sums, tile.add);
        let (down, across) = (tile.sums_stride, tile.strip_sums_stride);
        for (row, sums) in sums.into_iter().enumerate() {
            for (vector, &sum) in sums.as_flattened().iter().enumerate() {
                let to = start.add(row * down + vector / 2 * across + vector % 2 * V::LANES);
                let sum = if format == Format::I8Pairs { sum.integers_to_floats() } else { sum };
                if add { zero.load(to) + sum } else { sum }.store(to);
            }
        }
    }
}

#[inline(always)]
unsafe fn add_step<V: Vector, const STRIPS: usize, const HEIGHT: usize>(
    zero: V,
    format: Format,
    tile: &Tile,
    word: usize,
    step: *const u8,
    sums: &mut [[[V; 2]; STRIPS]; HEIGHT],
) {
    let mut right = [[zero; 2]; STRIPS];
    // SAFETY: each strip has this step, and each row this word.
    unsafe {
        for (strip, right) in right.iter_mut().enumerate() {
            *right = load_step(zero, format, step.add(strip * tile.strip_stride));
        }
        for (sums, row) in sums.iter_mut().zip(tile.rows) {
            let left = zero.splat(*row.add(word));
            for (sum, &right) in sums.as_flattened_mut().iter_mut().zip(right.as_flattened()) {
                *sum = match format {
                    Format::Bf16Pairs => sum.add_bf16_products(left, right),
                    Format::I8Pairs => sum.add_i16_products(left, right),
                    _ => left.mul_add(right, *sum),
                };
            }
        }
    }
}

#[inline(always)]
unsafe fn load_step<V: Vector>(zero: V, format: Format, first: *const u8) -> [V; 2] {
    // SAFETY: a step has two vectors' worth of columns.
    unsafe {
        let second = first.add(V::LANES * format.column_size());
        match format {
            Format::F32 | Format::Bf16Pairs => [zero.load(first.cast()), zero.load(second.cast())],
            Format::Bf16 => zero.load(first.cast()).bf16_halves(),
            Format::F16 => [zero.load_f16(first.cast()), zero.load_f16(second.cast())],
            Format::I8 => [zero.load_i8(first.cast()), zero.load_i8(second.cast())],
            Format::I8Pairs => {
                [zero.load_i8_pairs(first.cast()), zero.load_i8_pairs(second.cast())]
            }
        }
    }
}
