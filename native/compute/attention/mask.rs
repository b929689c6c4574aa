//! Which keys each query may see.
//!
//! Nothing here knows how a mask is spelt. A key is masked out if its logit is very low, and the same
//! for a huge score as for its negative.

use std::ops::Range;

use smallvec::SmallVec;

use crate::context::Threads;
use crate::dtype::DType;
use crate::error::Result;
use crate::formula::{Formula, Softmax};
use crate::matrix::{Matrix, MatrixMut};
use crate::memory::Charge;
use crate::scratch::Scratch;
use crate::simd::vectorised;
use crate::view::View;

/// docs/fusion.md promises nothing for a masked key whose score is larger.
static HUGE: [f32; 2] = [1e20, -1e20];
/// Beside a logit above the second, one at or below the first has a weight of exactly zero.
const MOST_MASKED: f32 = -9000.0;
pub const LEAST_GREATEST: f32 = -8000.0;

/// Fewer logits are found before another thread has joined in.
const MIN_TASK: usize = 1 << 15;
/// The logits that exist at a time, unless one row has more.
const BLOCK: usize = 1 << 12;
/// So many are found about as soon as one.
const FEW: usize = 256;

#[derive(Clone, PartialEq)]
pub enum Admitted {
    /// From the first key that is admitted to the last.
    Span(Range<usize>),
    /// All have one finite logit.
    None,
}

pub struct Mask {
    pub softmax: Softmax,
    /// For each run of heads that have one mask, and for each of its rows.
    admitted: Vec<Admitted>,
    heads_in_run: usize,
    /// It is 1 if all queries see the same keys.
    rows: usize,
    _charge: Charge,
}

impl Mask {
    /// `None` if every query needs every key.
    pub fn read(threads: Threads, formula: &Formula, others: &[View]) -> Result<Option<Self>> {
        let Some((first, softmax)) =
            others.first().and_then(|first| Some(first).zip(Softmax::of(formula)))
        else {
            return Ok(None);
        };
        let [heads, queries, length] = first.stack()?;
        let sizes = || first.layout().sizes();
        if !others.iter().all(|view| view.layout().sizes().eq(sizes())) {
            return Ok(None);
        }
        let repeats = |&axis: &usize| {
            others.iter().all(|view| matches!(view.layout().0[axis], (1, _) | (_, 0)))
        };
        let query_axis = sizes().len() - 2;
        let shared = (0..query_axis).rev().take_while(repeats);
        let heads_in_run: usize = shared.clone().map(|axis| first.layout().0[axis].0).product();
        let rows = if repeats(&query_axis) { 1 } else { queries };

        // Without the axes that repeat it, the masks of a batch's sequences are the rows of one matrix.
        let outer = 0..query_axis - shared.count();
        let own = outer.chain((rows > 1).then_some(query_axis)).chain([query_axis + 1]);
        let order: SmallVec<[_; 8]> = [usize::MAX].into_iter().chain(own).collect();
        let others: SmallVec<[_; 4]> = others.iter().map(|view| view.rearranged(&order)).collect();
        let [_, height, _] = others[0].stack()?;

        let count = heads / heads_in_run * rows;
        let _charge = Charge::of(count * size_of::<Admitted>())?;
        let mut admitted = vec![Admitted::Span(0..length); count];
        let share = count.div_ceil(threads.tasks(count * length, MIN_TASK));
        threads.each(admitted.chunks_mut(share).enumerate(), |(task, mut left)| {
            let mut next = task * share;
            while !left.is_empty() {
                let some = next % height..height.min(next % height + left.len());
                let parts =
                    others.iter().map(|x| x.matrix(next / height).part(&some, &(0..length)));
                let parts: SmallVec<[_; 8]> = parts.collect();
                let admitted = left.split_off_mut(..some.len()).expect("so many are left");
                read_rows(&softmax.logits, &parts, admitted);
                next += some.len();
            }
        });
        let leaves_out = admitted.iter().any(|keys| *keys != Admitted::Span(0..length));
        Ok(leaves_out.then_some(Self { softmax, admitted, heads_in_run, rows, _charge }))
    }

    pub fn admitted(&self, head: usize, row: usize) -> &Admitted {
        &self.admitted[head / self.heads_in_run * self.rows + row.min(self.rows - 1)]
    }

    /// How many heads in a row have the same mask.
    pub fn heads_in_run(&self) -> usize {
        self.heads_in_run
    }

    /// That a query reads.
    pub fn mean_keys(&self) -> usize {
        let keys = |admitted: &Admitted| match admitted {
            Admitted::Span(span) => span.len(),
            Admitted::None => 0,
        };
        self.admitted.iter().map(keys).sum::<usize>().div_ceil(self.admitted.len())
    }
}

/// The queries of padding all have the same mask, which is read once.
fn read_rows(logits: &Formula, others: &[Matrix], admitted: &mut [Admitted]) {
    let [rows, length] = others[0].sizes();
    let mut row = 0;
    while row < rows {
        let repeats =
            |x: &Matrix| x.row_bytes(row).is_some_and(|own| Some(own) == x.row_bytes(row - 1));
        if row > 0 && others.iter().all(repeats) {
            admitted[row] = admitted[row - 1].clone();
            row += 1;
        } else {
            let some = row..rows.min(row + (BLOCK / length).max(1));
            let block: SmallVec<[_; 8]> =
                others.iter().map(|x| x.part(&some, &(0..length))).collect();
            row = some.end;
            read_block(logits, &block, &mut admitted[some]);
        }
    }
}

fn read_block(logits: &Formula, others: &[Matrix], admitted: &mut [Admitted]) {
    let [rows, length] = others[0].sizes();
    // Most rows of most masks admit both ends, and then nothing between them counts.
    let is_open = |key: usize| {
        fixed_logits(logits, others, &(key..key + 1)).iter().all(|&logit| !is_masked(logit))
    };
    if rows * length > FEW && is_open(length - 1) && is_open(0) {
        return;
    }
    let fixed = fixed_logits(logits, others, &(0..length));
    vectorised(
        #[inline(always)]
        || {
            for (row, admitted) in fixed.chunks(length).zip(&mut admitted[..rows]) {
                if let Some(span) = span(row) {
                    *admitted = Admitted::Span(span);
                } else if row[0].is_finite() && row.iter().fold(true, |all, &x| all & (x == row[0]))
                {
                    *admitted = Admitted::None;
                }
            }
        },
    );
}

/// The logits that do not depend on their scores. The others are zero.
fn fixed_logits(logits: &Formula, others: &[Matrix], keys: &Range<usize>) -> Scratch {
    let sizes @ [rows, _] = [others[0].sizes()[0], keys.len()];
    let [mut high, low] = [&HUGE[0], &HUGE[1]].map(|score| {
        let scores = Matrix::new(bytemuck::bytes_of(score), DType::F32, sizes, [0, 0]);
        let others = others.iter().map(|matrix| matrix.part(&(0..rows), keys));
        let operands: SmallVec<[_; 8]> = [scores].into_iter().chain(others).collect();
        let mut found = Scratch::new(rows * keys.len());
        logits.run(&operands, &mut [MatrixMut::of_floats(&mut found, sizes, keys.len())]);
        found
    });
    vectorised(
        #[inline(always)]
        || {
            for (high, &low) in high.iter_mut().zip(low.iter()) {
                *high = if *high == low { low } else { 0.0 };
            }
        },
    );
    high
}

#[inline(always)]
fn is_masked(fixed_logit: f32) -> bool {
    fixed_logit <= MOST_MASKED
}

#[inline(always)]
fn span(row: &[f32]) -> Option<Range<usize>> {
    let mut first = u32::MAX;
    let mut end = 0;
    for (index, &logit) in (0..u32::try_from(row.len()).ok()?).zip(row) {
        let masked = u32::from(is_masked(logit)).wrapping_neg();
        first = first.min(index | masked);
        end = end.max((index + 1) & !masked);
    }
    (end > 0).then_some(first as usize..end as usize)
}
