//! Queries that may see no key, as those of padding. They give all keys the same weight, whatever
//! their scores, so a head has one result for all of them.
//!
//! There is little to do but read the queries and write the results. The heads of a position lie side by
//! side in both, so a task takes some positions of all the heads that have one mask.

use std::ops::Range;

use smallvec::SmallVec;

use super::head::Heads;
use super::mask::{Admitted, Mask};
use crate::context::Threads;
use crate::dtype::DType;
use crate::error::Result;
use crate::gemm::gemv;
use crate::matrix::{Matrix, MatrixMut};
use crate::scratch::Scratch;
use crate::simd::{Vector, Work};

/// Fewer elements are read before another thread has joined in.
const MIN_TASK: usize = 1 << 15;

pub fn attend(threads: Threads, heads: &Heads, mask: &Mask) -> Result<()> {
    let [count, rows, _] = heads.queries.stack()?;
    let [_, length, columns] = heads.values.stack()?;
    let run = mask.heads_in_run();
    let first_blind = |head| (0..rows).find(|&row| *mask.admitted(head, row) == Admitted::None);
    let runs = (0..count).step_by(run).filter_map(|head| Some((head, first_blind(head)?)));
    let runs: SmallVec<[_; 16]> = runs.collect();
    if runs.is_empty() {
        return Ok(());
    }

    let mut averages = Scratch::large(runs.len() * run * columns)?;
    let work = averages.len();
    let step = (runs.len() * run).div_ceil(threads.tasks(work * length, MIN_TASK));
    threads.each(averages.chunks_mut(step * columns).enumerate(), |(task, averages)| {
        let each = (task * step..).map(|index| (runs[index / run], index % run));
        average(heads, each.take(averages.len() / columns), averages);
    });

    let down = threads.tasks(work * rows, MIN_TASK).div_ceil(runs.len()).min(rows);
    threads.for_each(runs.len() * down, |task| {
        let (index, part) = (task / down, task % down);
        let (first, _) = runs[index];
        heads.formula.instructions().run(Fill {
            heads,
            mask,
            first,
            rows: part * rows / down..(part + 1) * rows / down,
            averages: &averages[index * run * columns..][..run * columns],
        });
    });
    Ok(())
}

/// `each` has the first head of a run, a blind row of it, and a head's place in the run.
fn average(
    heads: &Heads,
    each: impl Iterator<Item = ((usize, usize), usize)>,
    averages: &mut [f32],
) {
    let [length, columns] = heads.values.matrix(0).sizes();
    let zeros = Matrix::new(bytemuck::bytes_of(&0_f32), DType::F32, [1, length], [0, 0]);
    let mut weights = Scratch::new(length);
    for (index, ((first, row), place)) in each.enumerate() {
        let values = heads.values.matrix(first + place);
        let start = index * columns;
        if index == 0 || place == 0 {
            let operands = heads.operands(first, zeros, &(row..row + 1), &(0..length));
            let out = MatrixMut::of_floats(&mut weights, [1, length], length);
            heads.formula.run(&operands, &mut [out]);
        } else if heads.values.matrix(first + place - 1).address(0, 0) == values.address(0, 0) {
            averages.copy_within(start - columns..start, start);
            continue;
        }
        let out = &mut averages[start..][..columns];
        gemv(heads.formula.instructions(), Threads::ONE, &weights, values, out);
    }
}

/// Writes the blind ones among some rows, for a run of heads.
struct Fill<'a> {
    heads: &'a Heads<'a>,
    mask: &'a Mask,
    first: usize,
    rows: Range<usize>,
    averages: &'a [f32],
}

impl Work for Fill<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector>(self, zero: V) {
        let Self { heads, mask, first, rows, averages } = self;
        let columns = averages.len() / mask.heads_in_run();
        let of_head = |head| {
            // SAFETY: each task has its own rows of a run.
            (heads.queries.matrix(head), unsafe { heads.result.part(head, &rows, &(0..columns)) })
        };
        let mut each: SmallVec<[_; 16]> =
            (first..first + mask.heads_in_run()).map(of_head).collect();
        let mut spoilt = Vec::new();
        for row in rows.clone().filter(|&row| *mask.admitted(first, row) == Admitted::None) {
            for (place, (queries, out)) in each.iter_mut().enumerate() {
                out.write_row(zero, row - rows.start, &averages[place * columns..][..columns]);
                if !queries.is_finite(row) {
                    spoilt.push((first + place, row));
                }
            }
        }
        drop(each);
        // Their scores are not finite, which may show through the mask.
        for (head, row) in spoilt {
            heads.read_all(head, &(row..row + 1));
        }
    }
}
