//! Copying some columns of a matrix into a strip.

use bytemuck::cast_slice_mut;
use half::f16;
use half::slice::HalfFloatSliceExt;

use super::format::{COLUMN_LEVELS, Format};
use crate::kernels::fused::matrix::{Matrix, Number};
use crate::kernels::fused::scratch::Scratch;
use crate::kernels::simd::{MOST_LANES, Vector, Work, prefetch};

/// Rows lie too far apart for the processor to see them coming.
const ROWS_AHEAD: usize = 16;

pub struct Pack<'a> {
    /// No wider than a strip.
    pub columns: Matrix<'a>,
    pub format: Format,
    pub strip: &'a mut [u8],
}

impl Work for Pack<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector>(self, zero: V) {
        let ([depth, _], width) = (self.columns.sizes(), 2 * V::LANES);
        let mut floats = None;
        let wide = match self.format {
            Format::F32 => cast_slice_mut(self.strip),
            _ => &mut floats.insert(Scratch::new(depth.next_multiple_of(2) * width))[..],
        };
        let (rows, odd_row) = wide.split_at_mut(depth * width);
        odd_row.fill(0.0);
        match self.columns.number() {
            Number::F32 => widen(zero, Number::F32, self.columns, rows),
            number => widen(zero, number, self.columns, rows),
        }
        if let Some(floats) = &floats {
            narrow(zero, self.format, floats, self.strip);
        }
    }
}

/// Fills `out` with rows of two vectors. `number` is the matrix's own, given apart to be a constant.
#[inline(always)]
fn widen<V: Vector>(zero: V, number: Number, matrix: Matrix, out: &mut [f32]) {
    let ([depth, columns], width) = (matrix.sizes(), 2 * V::LANES);
    assert!(out.len() == depth * width && columns <= width);
    let to = out.as_mut_ptr();
    // SAFETY: each load is of elements of the matrix that lie side by side, and `out` was checked.
    let done = unsafe {
        match matrix.strides() {
            [_, 1] if columns == width => {
                for row in 0..depth {
                    for column in [0, V::LANES] {
                        prefetch(matrix.address(row + ROWS_AHEAD, column));
                        let vector = number.load(zero, matrix.address(row, column));
                        vector.store(to.add(row * width + column));
                    }
                }
                depth
            }
            [1, _] => {
                let whole = depth / V::LANES * V::LANES;
                for left in [0, V::LANES] {
                    for top in (0..whole).step_by(V::LANES) {
                        let mut square = [zero; MOST_LANES];
                        for (column, vector) in (left..).zip(&mut square[..V::LANES]) {
                            *vector =
                                number.load(zero, matrix.address(top, column.min(columns - 1)));
                        }
                        for (row, vector) in (top..).zip(&V::transposed(square)[..V::LANES]) {
                            vector.store(to.add(row * width + left));
                        }
                    }
                }
                whole
            }
            _ => 0,
        }
    };
    for (row, out) in out.chunks_exact_mut(width).enumerate().skip(done) {
        out.fill(0.0);
        matrix.read_row(zero, row, out);
    }
}

/// `floats` has an even number of rows.
#[inline(always)]
fn narrow<V: Vector>(zero: V, format: Format, floats: &[f32], strip: &mut [u8]) {
    let width = 2 * V::LANES;
    match format {
        Format::F32 => unreachable!("it is widened in place"),
        Format::Bf16 => join_bf16(zero, floats, V::LANES, cast_slice_mut(strip)),
        Format::Bf16Pairs => join_bf16(zero, floats, width, cast_slice_mut(strip)),
        Format::F16 => {
            let halves: &mut [f16] = cast_slice_mut(strip);
            halves.convert_from_f32_slice(&floats[..halves.len()]);
        }
        Format::I8 => strip.iter_mut().zip(floats).for_each(|(byte, &x)| *byte = nearest(x) as u8),
        Format::I8Pairs => {
            let (steps, extents) = strip.split_at_mut(floats.len());
            let mut largest = [0; 2 * MOST_LANES];
            for row in floats.chunks_exact(width) {
                largest.iter_mut().zip(row).for_each(|(most, &x)| *most = magnitude(x).max(*most));
            }
            let quantised =
                |x: f32, most: u32| nearest(x / f32::from_bits(most) * COLUMN_LEVELS) as u8;
            for (rows, step) in
                floats.chunks_exact(2 * width).zip(steps.chunks_exact_mut(2 * width))
            {
                for column in 0..width {
                    step[2 * column] = quantised(rows[column], largest[column]);
                    step[2 * column + 1] = quantised(rows[width + column], largest[column]);
                }
            }
            for (to, most) in cast_slice_mut(extents).iter_mut().zip(largest) {
                *to = extent(most);
            }
        }
    }
}

/// Makes one word of each float in a run of `length`, and of the one `length` further on.
#[inline(always)]
fn join_bf16<V: Vector>(zero: V, floats: &[f32], length: usize, words: &mut [f32]) {
    for (runs, words) in floats.chunks_exact(2 * length).zip(words.chunks_exact_mut(length)) {
        for at in (0..length).step_by(V::LANES) {
            // SAFETY: `length` is a number of whole vectors.
            unsafe {
                let low = zero.load(runs.as_ptr().add(at)).rounded_to_bf16();
                let high = zero.load(runs.as_ptr().add(length + at)).rounded_to_bf16();
                (low.shift_right(16) | high).store(words.as_mut_ptr().add(at));
            }
        }
    }
}

/// The nearest integer, in the low 16 bits.
#[inline(always)]
pub fn nearest(x: f32) -> u32 {
    (x + 12_582_912.0).to_bits()
}

/// Bits that order numbers by size, with NaN above infinity.
#[inline(always)]
pub fn magnitude(x: f32) -> u32 {
    x.abs().to_bits()
}

/// The number of the largest magnitude. No scale suits an infinity.
#[inline(always)]
pub fn extent(largest: u32) -> f32 {
    let largest = f32::from_bits(largest);
    if largest.is_finite() { largest } else { f32::NAN }
}
