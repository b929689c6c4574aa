//! A few queries and many keys, as in decoding a token after a long text. That waits for memory.
//!
//! A cache has the heads of each position side by side. So threads that took a head each would all
//! fetch most of it. Here each takes a slice of the keys, for all the heads of a sequence.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::head::{Heads, union};
use super::mask::Admitted;
use crate::context::Threads;
use crate::error::Result;
use crate::matrix::Matrix;
use crate::scratch::Scratch;

/// With more queries, a head waits for arithmetic and not for memory.
pub const MOST_ROWS: usize = 8;
/// Fewer keys are not worth three hand-overs between the threads.
pub const LEAST_KEYS: usize = 256;
/// So many keys stay in the first-level cache while a head's queries meet them.
const BLOCK: usize = 64;
/// A slice is one running sum of its blocks.
const LONGEST_SLICE: usize = 64 * BLOCK;

struct Slices<'a> {
    heads: &'a Heads<'a>,
    /// The keys that each head reads.
    spans: Vec<Range<usize>>,
    rows: usize,
    /// The heads of a sequence.
    run: usize,
    /// The slices of a span, and the keys of each.
    count: usize,
    length: usize,
}

/// Returns `false`, with nothing written, if some query needs the keys that are masked out.
pub fn attend(threads: Threads, heads: &Heads) -> Result<bool> {
    let Some(slices) = Slices::new(threads, heads) else { return Ok(false) };
    let scores = slices.scores(threads)?;
    let Some(weights) = slices.weights(threads, &scores)? else { return Ok(false) };
    slices.write(&slices.sums(threads, &weights)?);
    Ok(true)
}

impl<'a> Slices<'a> {
    fn new(threads: Threads, heads: &'a Heads<'a>) -> Option<Self> {
        let [all, rows, _] = heads.queries.stack().ok()?;
        let span = |head, row| match heads.mask.as_ref().map(|mask| mask.admitted(head, row)) {
            None => Some(0..heads.values.matrix(head).sizes()[0]),
            Some(Admitted::Span(span)) => Some(span.clone()),
            Some(Admitted::None) => None,
        };
        let of_head = |head| {
            (1..rows).try_fold(span(head, 0)?, |all, row| Some(union(&all, &span(head, row)?)))
        };
        let spans: Vec<_> = (0..all).map(of_head).collect::<Option<_>>()?;

        let run = heads.keys.layout().0.iter().rev().nth(2).map_or(1, |&(size, _)| size);
        let longest = spans.iter().map(Range::len).max()?;
        let count = threads.count().div_ceil(all / run).max(longest.div_ceil(LONGEST_SLICE));
        Some(Self { heads, spans, rows, run, count, length: longest.div_ceil(count) })
    }

    /// Calls `work` with each head and block of keys, and the head's `size` floats for that slice.
    /// The floats are in the order of sequences, slices and heads.
    fn each_block(
        &self,
        threads: Threads,
        size: usize,
        work: impl Fn(usize, &Range<usize>, &mut [f32]) + Sync,
    ) -> Result<Scratch> {
        let mut floats = Scratch::large(self.spans.len() * self.count * size)?;
        threads.each(floats.chunks_mut(self.run * size).enumerate(), |(task, floats)| {
            floats.fill(0.0);
            let (sequence, slice) = (task / self.count, task % self.count);
            let end = (slice + 1) * self.length;
            for start in (slice * self.length..end).step_by(BLOCK) {
                for (head, floats) in (sequence * self.run..).zip(floats.chunks_mut(size)) {
                    let block = start..end.min(start + BLOCK).min(self.spans[head].len());
                    if !block.is_empty() {
                        work(head, &block, floats);
                    }
                }
            }
        });
        Ok(floats)
    }

    /// What `each_block` has for a head, slice by slice.
    fn of_head<'b>(&self, floats: &'b [f32], head: usize) -> impl Iterator<Item = &'b [f32]> {
        let size = floats.len() / (self.spans.len() * self.count);
        let first = head / self.run * self.count * self.run + head % self.run;
        floats.chunks(size).skip(first).step_by(self.run).take(self.count)
    }

    fn keys(&self, head: usize, block: &Range<usize>) -> Range<usize> {
        self.spans[head].start + block.start..self.spans[head].start + block.end
    }

    fn scores(&self, threads: Threads) -> Result<Scratch> {
        self.each_block(threads, self.rows * self.length, |head, block, scores| {
            let queries = self.heads.queries.matrix(head);
            let keys = self.heads.keys_of(head, &self.keys(head, block), self.rows);
            let found = keys.times(queries, [&(0..queries.sizes()[1]), &(0..block.len())]);
            let rows = found.chunks(found.len() / self.rows);
            for (scores, found) in scores.chunks_mut(self.length).zip(rows) {
                scores[block.start % self.length..][..block.len()]
                    .copy_from_slice(&found[..block.len()]);
            }
        })
    }

    /// A row of all slices for each head and query.
    fn weights(&self, threads: Threads, scores: &[f32]) -> Result<Option<Scratch>> {
        let stride = self.count * self.length;
        let mut weights = Scratch::large(scores.len())?;
        let is_faint = AtomicBool::new(false);
        threads.each(weights.chunks_mut(self.rows * stride).enumerate(), |(head, weights)| {
            let mut whole = Scratch::new(weights.len());
            for (slice, scores) in self.of_head(scores, head).enumerate() {
                for (whole, scores) in whole.chunks_mut(stride).zip(scores.chunks(self.length)) {
                    whole[slice * self.length..][..self.length].copy_from_slice(scores);
                }
            }
            if !self.heads.weigh(head, &(0..self.rows), &self.spans[head], &whole, weights) {
                is_faint.store(true, Relaxed);
            }
        });
        Ok((!is_faint.into_inner()).then_some(weights))
    }

    fn sums(&self, threads: Threads, weights: &[f32]) -> Result<Scratch> {
        let stride = self.count * self.length;
        let [_, columns] = self.heads.values.matrix(0).sizes();
        self.each_block(threads, self.rows * columns, |head, block, sums| {
            let values = self.heads.values_of(head, &self.keys(head, block), self.rows);
            let weights = &weights[head * self.rows * stride + block.start..];
            let weights = Matrix::of_floats(weights, [self.rows, block.len()], stride);
            let terms = values.times(weights, [&(0..block.len()), &(0..columns)]);
            for (sums, terms) in sums.chunks_mut(columns).zip(terms.chunks(terms.len() / self.rows))
            {
                sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
            }
        })
    }

    fn write(&self, sums: &[f32]) {
        let [_, columns] = self.heads.values.matrix(0).sizes();
        let mut totals = vec![0.0; self.rows * columns];
        let mut rounded = Scratch::new(totals.len());
        for head in 0..self.spans.len() {
            totals.fill(0.0);
            for sums in self.of_head(sums, head) {
                totals.iter_mut().zip(sums).for_each(|(total, &sum)| *total += f64::from(sum));
            }
            rounded.iter_mut().zip(&totals).for_each(|(to, &total)| *to = total as f32);
            let sums = Matrix::of_floats(&rounded, [self.rows, columns], columns);
            self.heads.write(head, &(0..self.rows), sums);
        }
    }
}
