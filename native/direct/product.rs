//! Products of stacks of matrices.

use faer::traits::RealField;
use faer::{MatMut, MatRef};

use super::Array;
use super::array::with_type;
use super::number::Number;
use crate::error::Result;
use crate::kernels::sums::product;

/// The rows of a left matrix, its columns, and those of a right one.
type Sizes = (usize, usize, usize);

pub fn matmul(left: &Array, right: &Array, sizes: Sizes) -> Result<Array> {
    with_type!(
        left.element,
        T => each(left, right, sizes, integers::<T>),
        each(left, right, sizes, floats::<T>)
    )
}

fn each<T: Number>(
    left: &Array,
    right: &Array,
    sizes @ (rows, depth, columns): Sizes,
    multiply: fn(&mut [T], &[T], &[T], Sizes),
) -> Result<Array> {
    Array::new(left.element, left.len() / depth * columns, |out| {
        let lefts = left.values().chunks_exact(rows * depth);
        let pairs = lefts.zip(right.values().chunks_exact(depth * columns));
        for (out, (left, right)) in out.chunks_exact_mut(rows * columns).zip(pairs) {
            multiply(out, left, right, sizes);
        }
    })
}

fn integers<T: Number>(out: &mut [T], left: &[T], right: &[T], (_, depth, columns): Sizes) {
    for (sums, factors) in out.chunks_exact_mut(columns).zip(left.chunks_exact(depth)) {
        sums.fill(T::zero());
        for (&factor, row) in factors.iter().zip(right.chunks_exact(columns)) {
            sums.iter_mut().zip(row).for_each(|(sum, &x)| *sum = sum.plus(factor.times(x)));
        }
    }
}

fn floats<T: RealField>(out: &mut [T], left: &[T], right: &[T], (rows, depth, columns): Sizes) {
    product(
        MatMut::from_row_major_slice_mut(out, rows, columns),
        MatRef::from_row_major_slice(left, rows, depth),
        MatRef::from_row_major_slice(right, depth, columns),
    );
}
