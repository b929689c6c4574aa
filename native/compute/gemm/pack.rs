//! What the formats have in common when they fill a panel.

use super::format::GROUP;
use crate::dtype::DType;
use crate::matrix::Matrix;
use crate::scratch::Scratch;
use crate::simd::{MOST_LANES, ROUND, Vector, prefetch};

/// Rows lie too far apart for the processor to see them coming.
const ROWS_AHEAD: usize = 16;

/// The columns as rows of two vectors. A row of zeros makes their number even.
#[inline(always)]
pub fn widened<V: Vector>(zero: V, columns: Matrix) -> Scratch {
    padded(zero, columns, 2)
}

/// Likewise, with rows of zeros to fill the last group.
#[inline(always)]
pub fn in_groups<V: Vector>(zero: V, columns: Matrix) -> Scratch {
    padded(zero, columns, GROUP)
}

#[inline(always)]
fn padded<V: Vector>(zero: V, columns: Matrix, multiple: usize) -> Scratch {
    let [depth, _] = columns.sizes();
    let mut floats = Scratch::new(depth.next_multiple_of(multiple) * 2 * V::LANES);
    let (rows, padding) = floats.split_at_mut(depth * 2 * V::LANES);
    padding.fill(0.0);
    widen(zero, columns, rows);
    floats
}

/// Finds the extent of each column, and divides the column by it. One without a scale becomes zeros.
#[inline(always)]
pub fn store_extents(floats: &mut [f32], extents: &mut [f32]) {
    let mut largest = [0; 2 * MOST_LANES];
    for row in floats.chunks_exact(extents.len()) {
        largest.iter_mut().zip(row).for_each(|(most, &x)| *most = magnitude(x).max(*most));
    }
    extents.iter_mut().zip(largest).for_each(|(to, most)| *to = extent(most));
    for row in floats.chunks_exact_mut(extents.len()) {
        for (x, &extent) in row.iter_mut().zip(&*extents) {
            *x = if extent > 0.0 { *x / extent } else { 0.0 };
        }
    }
}

/// Fills `out` with the columns, as rows of two vectors.
#[inline(always)]
pub fn widen<V: Vector>(zero: V, columns: Matrix, out: &mut [f32]) {
    match columns.dtype() {
        DType::F32 => widen_from(zero, DType::F32, columns, out),
        dtype => widen_from(zero, dtype, columns, out),
    }
}

/// `dtype` is the matrix's own, given apart to be a constant.
#[inline(always)]
fn widen_from<V: Vector>(zero: V, dtype: DType, matrix: Matrix, out: &mut [f32]) {
    let [depth, columns] = matrix.sizes();
    let width = 2 * V::LANES;
    assert!(out.len() == depth * width && columns <= width);
    let to = out.as_mut_ptr();
    // SAFETY: each load is of elements of the matrix that lie side by side, and `out` was checked.
    let done = unsafe {
        match matrix.strides() {
            [_, 1] if columns == width => {
                for row in 0..depth {
                    for column in [0, V::LANES] {
                        prefetch(matrix.address(row + ROWS_AHEAD, column));
                        let vector = dtype.load(zero, matrix.address(row, column));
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
                                dtype.load(zero, matrix.address(top, column.min(columns - 1)));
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

/// The nearest integer, in the low 16 bits.
#[inline(always)]
pub fn nearest(x: f32) -> u32 {
    (x + ROUND).to_bits()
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
