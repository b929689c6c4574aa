//! Lays the columns of short rows side by side, so that vectors can work across the rows.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::transpose::transpose_floats;
use crate::simd::{MOST_LANES, vectorised};

/// How many columns `columns_of` needs room for.
pub fn room_for_columns(length: usize) -> usize {
    length.max(MOST_LANES)
}

/// The rows have `length` elements, and the columns follow each other in `out`.
#[inline(never)]
pub fn columns_of<T: Pod>(elements: &[T], length: usize, out: &mut [T]) {
    let rows = elements.len() / length;
    let done = match length {
        2 => of_few::<T, 2>(elements, out),
        3 => of_few::<T, 3>(elements, out),
        4 => of_few::<T, 4>(elements, out),
        _ if size_of::<T>() == size_of::<f32>() && rows >= 2 * MOST_LANES => {
            // A square reads on into the next rows, which the last rows do not have.
            let width = room_for_columns(length);
            let some = rows - (width - length).div_ceil(length);
            transpose_floats(
                cast_slice(elements),
                [some, width],
                [length, rows],
                cast_slice_mut(out),
            );
            some
        }
        _ => 0,
    };
    for (index, column) in out.chunks_exact_mut(rows).take(length).enumerate() {
        for (to, row) in
            column[done..].iter_mut().zip(elements[done * length..].chunks_exact(length))
        {
            *to = row[index];
        }
    }
}

/// With a length that it knows, the compiler shuffles vectors.
fn of_few<T: Pod, const LENGTH: usize>(elements: &[T], out: &mut [T]) -> usize {
    let (rows, _none) = elements.as_chunks::<LENGTH>();
    vectorised(
        #[inline(always)]
        || {
            for index in 0..LENGTH {
                for (to, row) in out[index * rows.len()..].iter_mut().zip(rows) {
                    *to = row[index];
                }
            }
        },
    );
    rows.len()
}
