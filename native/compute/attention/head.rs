//! Some queries of one head.

use std::ops::Range;

use smallvec::SmallVec;

use super::mask::{Admitted, LEAST_GREATEST, Mask};
use crate::formula::Formula;
use crate::gemm::{Microkernel, Reused};
use crate::matrix::{Matrix, MatrixMut};
use crate::scratch::Scratch;
use crate::view::{View, ViewMut};

/// The queries whose scores exist at a time. Without a mask they are more, if they have so few scores.
pub const HEIGHT: usize = 24;
const SCORES: usize = 4096;

pub struct Heads<'a> {
    pub queries: &'a View<'a>,
    pub keys: &'a View<'a>,
    pub values: &'a View<'a>,
    pub formula: &'a Formula,
    pub others: &'a [View<'a>],
    pub result: &'a ViewMut<'a>,
    pub mask: Option<Mask>,
    pub identity: Formula,
    /// For the keys, and for the values.
    pub microkernels: [&'static Microkernel; 2],
}

/// The keys and the values of one head that some of its queries read.
struct Window<'a> {
    head: usize,
    span: Range<usize>,
    keys: Reused<'a>,
    values: Reused<'a>,
}

impl Heads<'_> {
    /// Leaves out the rows that are [blind](super::blind).
    pub fn attend(&self, head: usize, rows: Range<usize>) {
        let Some(mask) = &self.mask else { return self.read_all(head, &rows) };

        let mut runs: SmallVec<[(Range<usize>, Range<usize>); 8]> = SmallVec::new();
        for row in rows {
            let Admitted::Span(span) = mask.admitted(head, row).clone() else { continue };
            match runs.last_mut() {
                Some((some, keys)) if some.end == row && some.len() < HEIGHT => {
                    some.end += 1;
                    *keys = union(keys, &span);
                }
                _ => runs.push((row..row + 1, span)),
            }
        }

        let spans = runs.iter().map(|(_, span)| span.clone());
        let Some(span) = spans.reduce(|all, span| union(&all, &span)) else { return };
        let window = self.window(head, span, runs.iter().map(|(some, _)| some.len()).sum());
        for (some, span) in &runs {
            if !self.read(&window, some, span) {
                self.read_all(head, some);
            }
        }
    }

    pub fn read_all(&self, head: usize, rows: &Range<usize>) {
        let window = self.window(head, 0..self.values.matrix(head).sizes()[0], rows.len());
        let height = (SCORES / window.span.len()).next_multiple_of(HEIGHT).max(HEIGHT);
        for top in rows.clone().step_by(height) {
            self.read(&window, &(top..rows.end.min(top + height)), &window.span);
        }
    }

    /// Asks for a short head. Its rows lie too far apart for the processor to see them coming.
    pub fn prefetch(&self, head: usize) {
        let all = [
            self.queries.matrix(head),
            self.keys.matrix(head).transposed(),
            self.values.matrix(head),
        ];
        for matrix in all.iter().filter(|matrix| matrix.has_own_rows()) {
            let [rows, columns] = matrix.sizes();
            if rows * columns <= 2 * SCORES {
                matrix.prefetch(&(0..rows), &(0..columns));
            }
        }
    }

    fn window(&self, head: usize, span: Range<usize>, rows: usize) -> Window<'_> {
        let keys = self.keys_of(head, &span, rows);
        Window { head, keys, values: self.values_of(head, &span, rows), span }
    }

    /// Ready for so many `rows` of queries.
    pub fn keys_of(&self, head: usize, span: &Range<usize>, rows: usize) -> Reused<'_> {
        let keys = self.keys.matrix(head);
        let keys = keys.part(&(0..keys.sizes()[0]), span);
        Reused::new(keys, self.microkernels[0], self.formula.instructions(), rows)
    }

    pub fn values_of(&self, head: usize, span: &Range<usize>, rows: usize) -> Reused<'_> {
        let values = self.values.matrix(head);
        let values = values.part(span, &(0..values.sizes()[1]));
        Reused::new(values, self.microkernels[1], self.formula.instructions(), rows)
    }

    /// Writes the results of some rows from a span of the window's keys, unless `weigh` fails.
    fn read(&self, window: &Window, rows: &Range<usize>, span: &Range<usize>) -> bool {
        let Window { head, keys, values, .. } = window;
        let queries = self.queries.matrix(*head);
        let depth = 0..queries.sizes()[1];

        let first = window.span.start;
        let inside = (span.start - first) / keys.width * keys.width..span.end - first;
        let span = first + inside.start..span.end;
        let stride = span.len().next_multiple_of(keys.width);
        let scores = keys.times(queries.part(rows, &depth), [&depth, &inside]);
        let mut weights = Scratch::new(scores.len());
        if !self.weigh(*head, rows, &span, &scores, &mut weights) {
            return false;
        }

        let [_, columns] = self.values.matrix(*head).sizes();
        let weights = Matrix::of_floats(&weights, [rows.len(), span.len()], stride);
        let sums = values.times(weights, [&inside, &(0..columns)]);
        let stride = sums.len() / rows.len();
        self.write(*head, rows, Matrix::of_floats(&sums, [rows.len(), columns], stride));
        true
    }

    /// Turns scores into weights, in rows that lie alike. It fails if the span leaves out keys, and
    /// those that it has are too faint to drown them.
    pub fn weigh(
        &self,
        head: usize,
        rows: &Range<usize>,
        span: &Range<usize>,
        scores: &[f32],
        weights: &mut [f32],
    ) -> bool {
        let (sizes, stride) = ([rows.len(), span.len()], scores.len() / rows.len());
        let operands = self.operands(head, Matrix::of_floats(scores, sizes, stride), rows, span);
        let out = MatrixMut::of_floats(weights, sizes, stride);
        let [length, _] = self.values.matrix(head).sizes();
        let Some(mask) = self.mask.as_ref().filter(|_| span.len() < length) else {
            self.formula.run(&operands, &mut [out]);
            return true;
        };
        let mut greatest = [0.0; HEIGHT];
        let results = &mut [out, MatrixMut::of_floats(&mut greatest, [rows.len(), 1], 1)];
        mask.softmax.with_greatest.run(&operands, results);
        greatest.iter().all(|&logit| logit > LEAST_GREATEST)
    }

    pub fn operands<'a>(
        &'a self,
        head: usize,
        scores: Matrix<'a>,
        rows: &Range<usize>,
        keys: &Range<usize>,
    ) -> SmallVec<[Matrix<'a>; 8]> {
        let others = self.others.iter().map(|view| view.matrix(head).part(rows, keys));
        [scores].into_iter().chain(others).collect()
    }

    pub fn write(&self, head: usize, rows: &Range<usize>, sums: Matrix) {
        // SAFETY: each task has its own rows of a head.
        let out = unsafe { self.result.part(head, rows, &(0..sums.sizes()[1])) };
        self.identity.run(&[sums], &mut [out]);
    }
}

pub fn union(first: &Range<usize>, second: &Range<usize>) -> Range<usize> {
    first.start.min(second.start)..first.end.max(second.end)
}
