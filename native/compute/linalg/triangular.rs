//! Triangular systems of f32 and f64, which are read where they lie.

use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{MatMut, MatRef, Par};

use super::matrix::{Scalar, in_strips};
use crate::context::{Context, Threads};
use crate::dtype::{Element, with_type};
use crate::error::{Result, require};
use crate::shape::{Input, Output};

/// Fewer multiplications end before another thread has woken up.
const MIN_TASK: usize = 1 << 18;

#[derive(Clone, Copy)]
pub struct Triangle {
    pub lower: bool,
    pub transposed: bool,
    /// Whether it stands to the left of the unknown.
    pub left_side: bool,
}

/// Both operands are stacks of matrices.
pub fn triangular_solve(
    context: Context,
    triangle: Triangle,
    [a, b]: [Input; 2],
    out: Output,
) -> Result<()> {
    let [count, rows, columns] = b.shape.sizes()?;
    let n = if triangle.left_side { rows } else { columns };
    require!(
        a.shape.sizes()? == [count, n, n]
            && a.shape.dtype() == b.shape.dtype()
            && out.shape == b.shape,
        "cannot solve {} for {} into {}",
        a.shape,
        b.shape,
        out.shape
    );
    with_type!(a.shape.dtype(), T in floats => {
        let x = out.elements::<T>()?;
        x.copy_from_slice(b.elements()?);
        solve_all(context.threads, triangle, a.elements()?, x, [n, rows, columns]);
        Ok(())
    })
}

fn solve_all<T: Scalar + Element>(
    threads: Threads,
    triangle: Triangle,
    a: &[T],
    x: &mut [T],
    [n, rows, columns]: [usize; 3],
) {
    let in_turn = |threads: Threads, a: &[T], x: &mut [T]| {
        for (a, x) in a.chunks(n * n).zip(x.chunks_mut(rows * columns)) {
            let a = MatRef::from_row_major_slice(a, n, n);
            let x = MatMut::from_row_major_slice_mut(x, rows, columns);
            let flipped = triangle.transposed == triangle.left_side;
            let a = if flipped { a.transpose() } else { a };
            let x = if triangle.left_side { x } else { x.transpose_mut() };
            in_strips(threads, x, n, |_, strip| match triangle.lower != flipped {
                true => solve_lower_triangular_in_place(a, strip, Par::Seq),
                false => solve_upper_triangular_in_place(a, strip, Par::Seq),
            });
        }
    };
    let count = a.len() / (n * n);
    if count < threads.count() {
        return in_turn(threads, a, x);
    }
    let step = count.div_ceil(threads.tasks(x.len().saturating_mul(n), MIN_TASK));
    let groups = a.chunks(step * n * n).zip(x.chunks_mut(step * rows * columns));
    threads.each(groups, |(a, x)| in_turn(Threads::ONE, a, x));
}
