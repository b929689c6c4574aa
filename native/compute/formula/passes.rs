//! Reductions down columns, along several axes or along very long rows.
//!
//! A few kept places at a time go through all [stages](super::stages), so that their elements may
//! still be in the cache for the next. Blocks are added up in f64.

use std::ops::Range;

use smallvec::SmallVec;

use super::hoisted::{Hoisted, Invariants};
use super::operations::Operation;
use super::space::{BLOCK, Cells, MIN_TASK, Space};
use super::stages::{Stage, Stages};
use super::steps::Formula;
use super::totals::{absorb, absorb_rows};
use crate::context::Threads;
use crate::dtype::DType;
use crate::matrix::{Matrix, MatrixMut};
use crate::scratch::Scratch;
use crate::view::{View, ViewMut};

/// Each operand comes with whether it changes along the reduced axes.
pub fn evaluate(
    threads: Threads,
    formula: &Formula,
    space: &Space,
    (operands, varying): (&[View], &[bool]),
    results: &[ViewMut],
) {
    let is_whole = |out: &ViewMut| out.layout().count() > space.kept.count();
    let has_room = |index: usize| is_whole(&results[index]) && results[index].dtype() == DType::F32;
    let stages = Stages::new(formula, space.along_rows, has_room);

    let mut sources: Vec<_> =
        operands.iter().zip(varying).map(|(view, &varies)| Source::Operand(view, varies)).collect();
    let mut totals = (0..).map(Source::Totals);
    for stage in &stages.all {
        sources.extend(totals.by_ref().take(stage.reductions.len()));
        sources.extend(stage.parks.iter().map(|&home| Source::Parked(&results[home])));
    }
    let varies =
        |index: usize| matches!(sources[index], Source::Operand(_, true) | Source::Parked(_));
    let pass = |formula: &Formula| Pass {
        hoisted: Hoisted::new(formula, varies),
        sources: &sources[..formula.operands],
        steps: formula.steps.len(),
    };
    let wanted = |whole: bool| {
        let wanted = formula.results.iter().zip(results).filter(|(_, out)| is_whole(out) == whole);
        let (steps, outs): (Vec<usize>, Vec<_>) = wanted.unzip();
        (!outs.is_empty()).then(|| (stages.last(&steps), outs))
    };
    let passes = Passes {
        space,
        sources: &sources,
        results,
        stages: stages.all.iter().map(|stage| (stage, pass(&stage.formula))).collect(),
        whole: wanted(true).map(|(formula, outs)| (pass(&formula), outs)),
        kept: wanted(false),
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

/// An operand of a stage.
#[derive(Clone, Copy)]
enum Source<'a> {
    Operand(&'a View<'a>, bool),
    /// Of the reduction with this index.
    Totals(usize),
    Parked(&'a ViewMut<'a>),
}

/// Over all blocks.
struct Pass<'a> {
    hoisted: Hoisted,
    sources: &'a [Source<'a>],
    steps: usize,
}

struct Passes<'a> {
    space: &'a Space,
    sources: &'a [Source<'a>],
    results: &'a [ViewMut<'a>],
    stages: Vec<(&'a Stage, Pass<'a>)>,
    /// For the results that have an element for each of the operands', and for the others.
    whole: Option<(Pass<'a>, Vec<&'a ViewMut<'a>>)>,
    kept: Option<(Formula, Vec<&'a ViewMut<'a>>)>,
}

/// The index of its matrix among those of the reduced axes, and its rows and columns.
type Block = (usize, [Range<usize>; 2]);

impl Passes<'_> {
    fn run(&self, threads: Threads, cells @ (kept_matrix, places): &Cells) {
        let space = self.space;
        // A run of totals for each reduction so far.
        let mut known = Vec::new();
        for (stage, pass) in &self.stages {
            self.reduce(threads, stage, pass, cells, &mut known);
        }

        if let Some((formula, outs)) = &self.kept {
            let [rows, columns] = &space.oriented(places.clone(), 0..1);
            // SAFETY: no other task has these cells.
            let outs = outs.iter().map(|out| unsafe { out.part(*kept_matrix, rows, columns) });
            formula.run(
                &self.first_parts(self.sources, cells, &known),
                &mut outs.collect::<SmallVec<[_; 4]>>(),
            );
        }
        if let Some((pass, outs)) = &self.whole {
            let invariants = self.invariants(pass, cells, &known);
            let write = |block @ (matrix, [rows, columns]): &Block| {
                let index = kept_matrix * space.reduced.outer + matrix;
                // SAFETY: each block is written once.
                let outs = outs.iter().map(|out| unsafe { out.part(index, rows, columns) });
                let varying = self.varying_parts(pass, cells, block);
                pass.hoisted.run((space, &invariants), [rows.len(), columns.len()], &varying, outs);
            };
            threads.each(self.shares(threads, pass, cells), |blocks| {
                blocks.for_each(|at| write(&space.block(places, at)));
            });
        }
    }

    /// Divides the blocks of some cells among tasks.
    fn shares(
        &self,
        threads: Threads,
        pass: &Pass,
        (_, places): &Cells,
    ) -> impl ExactSizeIterator<Item = Range<usize>> {
        let work = (places.len() * self.space.reduced.count()).saturating_mul(pass.steps);
        let depth = self.space.depth();
        let tasks = threads.tasks(work, MIN_TASK).min(depth);
        (0..tasks).map(move |task| task * depth / tasks..(task + 1) * depth / tasks)
    }

    fn part<'a>(
        &'a self,
        source: Source<'a>,
        (kept_matrix, places): &Cells,
        (matrix, [rows, columns]): &Block,
        known: &'a [f32],
    ) -> Matrix<'a> {
        let index = kept_matrix * self.space.reduced.outer + matrix;
        match source {
            Source::Operand(view, _) => view.matrix(index).part(rows, columns),
            Source::Totals(run) => {
                let totals = bytemuck::cast_slice(&known[run * places.len()..]);
                Matrix::new(
                    totals,
                    DType::F32,
                    [rows.len(), columns.len()],
                    self.space.oriented(1, 0),
                )
            }
            // SAFETY: no other task has this block. The step that overwrites it is its last reader.
            Source::Parked(home) => unsafe { home.part(index, rows, columns) }.into(),
        }
    }

    /// Of each source, at the first place along the reduced axes.
    fn first_parts<'a>(
        &'a self,
        sources: &[Source<'a>],
        cells: &Cells,
        known: &'a [f32],
    ) -> SmallVec<[Matrix<'a>; 8]> {
        let first = (0, self.space.oriented(cells.1.clone(), 0..1));
        sources.iter().map(|&source| self.part(source, cells, &first, known)).collect()
    }

    fn varying_parts<'a>(
        &'a self,
        pass: &'a Pass,
        cells: &Cells,
        block: &Block,
    ) -> SmallVec<[Matrix<'a>; 8]> {
        let part = |&index: &usize| self.part(pass.sources[index], cells, block, &[]);
        pass.hoisted.varying.iter().map(part).collect()
    }

    fn invariants(&self, pass: &Pass, cells: &Cells, known: &[f32]) -> Invariants {
        pass.hoisted.invariants(self.space, &self.first_parts(pass.sources, cells, known))
    }

    /// Adds a stage's totals to those that are `known`.
    fn reduce(
        &self,
        threads: Threads,
        stage: &Stage,
        pass: &Pass,
        cells: &Cells,
        known: &mut Vec<f32>,
    ) {
        let width = cells.1.len();
        let invariants = self.invariants(pass, cells, known);
        let shares = self.shares(threads, pass, cells);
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
            blocks.for_each(|block| {
                self.add_block((stage, pass, &invariants), cells, block, &mut totals)
            });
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
        (Stage { reductions, parks, .. }, pass, invariants): (&Stage, &Pass, &Invariants),
        cells @ (kept_matrix, places): &Cells,
        block: usize,
        totals: &mut [f64],
    ) {
        let along_rows = self.space.along_rows;
        let block @ (matrix, ranges) = &self.space.block(places, block);
        let varying = self.varying_parts(pass, cells, block);
        let sizes @ [rows, columns] = [ranges[0].len(), ranges[1].len()];
        let mut totals = totals.chunks_mut(places.len()).zip(reductions);
        if let Some(terms) = pass.hoisted.copied(&varying) {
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
        pass.hoisted.run(
            (self.space, invariants),
            sizes,
            &varying,
            outs.chain(parks.iter().map(park)),
        );

        for (terms, (totals, &reduction)) in terms.chunks(BLOCK).zip(&mut totals) {
            if along_rows {
                let weight = if reduction == Operation::Mean { columns as f64 } else { 1.0 };
                absorb(reduction, totals, terms.iter().map(|&term| f64::from(term) * weight));
            } else {
                absorb_rows(reduction, totals, Matrix::of_floats(terms, sizes, columns));
            }
        }
    }
}
