//! Reductions down columns, along several axes or along very long rows.
//!
//! A few kept places at a time go through all [stages](super::stages), so that their elements may
//! still be in the cache for the next. Blocks are added up in f64.

use std::ops::Range;

use smallvec::SmallVec;

use super::operations::Operation;
use super::space::{BLOCK, Cells, MIN_TASK, Space};
use super::stages::{Stage, Stages};
use super::steps::Formula;
use crate::context::Threads;
use crate::dtype::DType;
use crate::matrix::{Matrix, MatrixMut};
use crate::reduce::{Extreme, Fold};
use crate::scratch::Scratch;
use crate::simd::vectorised;
use crate::view::{View, ViewMut};

pub fn evaluate(
    threads: Threads,
    formula: &Formula,
    space: &Space,
    operands: &[View],
    results: &[ViewMut],
) {
    let is_whole = |out: &ViewMut| out.layout().count() > space.kept.count();
    let has_room = |index: usize| is_whole(&results[index]) && results[index].dtype() == DType::F32;
    let stages = Stages::new(formula, space.along_rows, has_room);
    let writer = |whole: bool| {
        let wanted = formula.results.iter().zip(results).filter(|(_, out)| is_whole(out) == whole);
        let (steps, outs): (Vec<usize>, Vec<_>) = wanted.unzip();
        (!outs.is_empty()).then(|| Writer { formula: stages.last(&steps), outs })
    };
    let passes = Passes {
        space,
        operands,
        results,
        stages: &stages.all,
        whole: writer(true),
        kept: writer(false),
    };

    let cells: Vec<_> = space.cells().collect();
    let work = (space.kept.count() * space.reduced.count()).saturating_mul(formula.steps.len());
    if cells.len() < 4 * threads.count() && !cells.len().is_multiple_of(threads.count()) {
        return cells.iter().for_each(|cells| passes.run(threads, cells));
    }
    let share = cells.len().div_ceil(threads.tasks(work, MIN_TASK));
    threads.each(cells.chunks(share), |some| {
        some.iter().for_each(|cells| passes.run(Threads::ONE, cells));
    });
}

struct Passes<'a> {
    space: &'a Space,
    operands: &'a [View<'a>],
    results: &'a [ViewMut<'a>],
    stages: &'a [Stage],
    /// Of the results that have an element for each of the operands', and of the others.
    whole: Option<Writer<'a>>,
    kept: Option<Writer<'a>>,
}

struct Writer<'a> {
    formula: Formula,
    outs: Vec<&'a ViewMut<'a>>,
}

impl Passes<'_> {
    fn run(&self, threads: Threads, cells @ (kept_matrix, places): &Cells) {
        let space = self.space;
        // A run of totals for each reduction so far.
        let mut known = Vec::new();
        for stage in self.stages {
            self.reduce(threads, stage, cells, &mut known);
        }

        let write = |writer: &Writer, matrices: usize, block: &(usize, [Range<usize>; 2])| {
            let (matrix, [rows, columns]) = block;
            let index = kept_matrix * matrices + matrix;
            // SAFETY: each block is written once.
            let outs = writer.outs.iter().map(|out| unsafe { out.part(index, rows, columns) });
            let operands = self.parts(cells, block, &known);
            writer.formula.run(&operands, &mut outs.collect::<SmallVec<[_; 4]>>());
        };
        if let Some(writer) = &self.kept {
            write(writer, 1, &(0, space.oriented(places.clone(), 0..1)));
        }
        if let Some(writer) = &self.whole {
            threads.each(self.shares(threads, &writer.formula, cells), |blocks| {
                blocks.for_each(|at| write(writer, space.reduced.outer, &space.block(places, at)));
            });
        }
    }

    /// Divides the blocks of some cells among tasks.
    fn shares(
        &self,
        threads: Threads,
        formula: &Formula,
        (_, places): &Cells,
    ) -> impl ExactSizeIterator<Item = Range<usize>> {
        let work = (places.len() * self.space.reduced.count()).saturating_mul(formula.steps.len());
        let depth = self.space.depth();
        let tasks = threads.tasks(work, MIN_TASK).min(depth);
        (0..tasks).map(move |task| task * depth / tasks..(task + 1) * depth / tasks)
    }

    /// A block of each operand, and of what the stages so far have left.
    fn parts<'a>(
        &'a self,
        (kept_matrix, places): &Cells,
        (matrix, [rows, columns]): &(usize, [Range<usize>; 2]),
        known: &'a [f32],
    ) -> SmallVec<[Matrix<'a>; 8]> {
        let index = kept_matrix * self.space.reduced.outer + matrix;
        let sizes = [rows.len(), columns.len()];
        let operands = self.operands.iter().map(|view| view.matrix(index).part(rows, columns));
        let mut parts: SmallVec<_> = operands.collect();
        let mut runs = known.chunks(places.len()).map(bytemuck::cast_slice);
        for stage in self.stages {
            if runs.len() == 0 {
                break;
            }
            for totals in runs.by_ref().take(stage.reductions.len()) {
                parts.push(Matrix::new(totals, DType::F32, sizes, self.space.oriented(1, 0)));
            }
            for &home in &stage.parks {
                // SAFETY: no other task has this block. The step that overwrites it is its last reader.
                parts.push(unsafe { self.results[home].part(index, rows, columns) }.into());
            }
        }
        parts
    }

    /// Adds a stage's totals to those that are `known`.
    fn reduce(&self, threads: Threads, stage: &Stage, cells: &Cells, known: &mut Vec<f32>) {
        let width = cells.1.len();
        let shares = self.shares(threads, &stage.formula, cells);
        let mut all = Vec::with_capacity(shares.len() * stage.reductions.len() * width);
        for &reduction in
            stage.reductions.iter().cycle().take(shares.len() * stage.reductions.len())
        {
            let identity = if reduction == Operation::Greatest { f64::NEG_INFINITY } else { 0.0 };
            all.resize(all.len() + width, identity);
        }
        let size = stage.reductions.len() * width;
        threads.each(shares.zip(all.chunks_mut(size)), |(blocks, shared)| {
            // Neighbouring shares have lines of the cache in common.
            let mut totals = shared.to_vec();
            blocks.for_each(|block| self.add_block(stage, cells, block, known, &mut totals));
            shared.copy_from_slice(&totals);
        });

        let (first, others) = all.split_at_mut(size);
        for (index, totals) in first.chunks_mut(width).enumerate() {
            let reduction = stage.reductions[index];
            for share in others.chunks(size) {
                absorb(reduction, totals, share[index * width..].iter().copied());
            }
            let count = if reduction == Operation::Mean { self.space.reduced.count() } else { 1 };
            let factor = (count as f64).recip();
            known.extend(totals.iter().map(|total| (total * factor) as f32));
        }
    }

    fn add_block(
        &self,
        Stage { formula, reductions, parks }: &Stage,
        cells @ (kept_matrix, places): &Cells,
        block: usize,
        known: &[f32],
        totals: &mut [f64],
    ) {
        let along_rows = self.space.along_rows;
        let block @ (matrix, ranges) = &self.space.block(places, block);
        let operands = self.parts(cells, block, known);
        let [rows, columns] = operands[0].sizes();
        let mut totals = totals.chunks_mut(places.len()).zip(reductions);
        if let Some(terms) = formula.copied(&operands) {
            return totals.for_each(|(totals, &reduction)| absorb_rows(reduction, totals, terms));
        }

        let written = if along_rows { 1 } else { columns };
        let mut terms = Scratch::new(reductions.len() * BLOCK);
        let outs = terms.chunks_mut(BLOCK);
        let outs = outs.map(|terms| MatrixMut::of_floats(terms, [rows, written], written));
        let index = kept_matrix * self.space.reduced.outer + matrix;
        // SAFETY: no other task has this block.
        let park =
            |&home: &usize| unsafe { self.results[home].part(index, &ranges[0], &ranges[1]) };
        formula
            .run(&operands, &mut outs.chain(parks.iter().map(park)).collect::<SmallVec<[_; 4]>>());

        for (terms, (totals, &reduction)) in terms.chunks(BLOCK).zip(&mut totals) {
            if along_rows {
                let weight = if reduction == Operation::Mean { columns as f64 } else { 1.0 };
                absorb(reduction, totals, terms.iter().map(|&term| f64::from(term) * weight));
            } else {
                absorb_rows(reduction, totals, Matrix::of_floats(terms, [rows, columns], columns));
            }
        }
    }
}

/// Four rows at a time are added up by halves, which is exact for equal elements.
fn absorb_rows(reduction: Operation, totals: &mut [f64], terms: Matrix) {
    let row = |index: usize| terms.row::<f32>(index).expect("they lie side by side");
    let [rows, _] = terms.sizes();
    vectorised(
        #[inline(always)]
        || {
            for top in (0..rows / 4).map(|index| 4 * index) {
                let four = row(top).iter().zip(row(top + 1)).zip(row(top + 2)).zip(row(top + 3));
                if reduction == Operation::Greatest {
                    let most = four.map(|(((&a, &b), &c), &d)| greatest([a, b, c, d]).into());
                    absorb(reduction, totals, most);
                } else {
                    let sums = four.map(|(((a, b), c), d)| ((a + b) + (c + d)).into());
                    absorb(reduction, totals, sums);
                }
            }
            for index in rows / 4 * 4..rows {
                absorb(reduction, totals, row(index).iter().map(|&term| term.into()));
            }
        },
    );
}

#[inline(always)]
fn absorb(reduction: Operation, totals: &mut [f64], terms: impl Iterator<Item = f64>) {
    if reduction == Operation::Greatest {
        for (total, term) in totals.iter_mut().zip(terms) {
            *total = greatest([*total as f32, term as f32]).into();
        }
    } else {
        for (total, term) in totals.iter_mut().zip(terms) {
            *total += term;
        }
    }
}

#[inline(always)]
fn greatest<const N: usize>(terms: [f32; N]) -> f32 {
    let extreme = Extreme::<i32>::new(DType::F32, Fold::Max).expect("f32 has a maximum");
    extreme.of(terms)
}
