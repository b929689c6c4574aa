//! Divides the blocks of a loop among the threads, and reduces them.

use std::ops::Range;

use bytemuck::cast_slice;
use smallvec::SmallVec;

use super::blocks::{Blocks, Place};
use super::operand::{Lines, Operand};
use super::program::{Machine, Program};
use crate::context::{Context, Threads};
use crate::dtype::{DType, with_type};
use crate::error::{Result, require};
use crate::layout::Layout;
use crate::reduce::{
    Absorb, Bits, Extreme, Fold, Position, Ranked, Reducer, Widened, with_extreme,
};
use crate::shape::{Input, Output};
use crate::simd::{Instructions, MOST_LANES};

/// The bytes of a block of the widest value. A step's operands and result fit the first-level cache.
const BLOCK: usize = 16 << 10;
/// That of work that leaves nothing in the cache, for which going on to the next block is all the cost.
const DIRECT_BLOCK: usize = 4 * BLOCK;
/// This still fits the second-level cache.
const LARGEST_BLOCK: usize = 1 << 20;
/// Fewer bytes pass through cheap steps before another thread has joined in.
const MIN_TASK: usize = 1 << 18;
/// With fewer groups than this, each is reduced in parts. It does not depend on the threads, so
/// neither do the results.
const TASKS: usize = 64;
/// The fewest blocks of such a part.
const LEAST_PART: usize = 16;

/// What is made of the values along the reduced axes.
#[derive(Clone, Copy)]
pub enum Ending {
    /// Sums and products of f32 are carried in f64.
    Total(Fold),
    /// Of the maximum or the minimum, in s32. Of equal values the first wins, or else the `last`.
    Position { of: Fold, last: bool },
}

pub struct Loop<'a> {
    /// They have the same sizes, and at least one axis.
    pub operands: &'a [Operand<'a>],
    /// As [`Program::new`] takes them.
    pub steps: &'a str,
    pub reduction: Option<(Range<usize>, Ending)>,
}

/// Along the middle one of three axes.
pub fn reduce(context: Context, ending: Ending, x: &Input, out: Output) -> Result<()> {
    let operand = Operand::new(x, 0, Layout::dense(&x.shape.sizes::<3>()?))?;
    Loop { operands: &[operand], steps: "", reduction: Some((1..2, ending)) }.run(context, out)
}

impl Loop<'_> {
    /// The result has the axes that are kept, in their order.
    pub fn run(self, context: Context, out: Output) -> Result<()> {
        let Self { operands, steps, reduction } = self;
        let sizes: Place = operands.iter().take(1).flat_map(|x| x.layout.sizes()).collect();
        let (reduced, ending) = reduction.map_or((0..0, None), |(axes, how)| (axes, Some(how)));
        require!(
            !sizes.is_empty()
                && operands.iter().all(|x| x.layout.sizes().eq(sizes.iter().copied()))
                && operands[0].layout.count() < isize::MAX as usize
                && sizes.get(reduced.clone()).is_some(),
            "the operands of a loop do not all have the sizes {sizes:?}, with the axes {reduced:?}"
        );
        let program = Program::new(steps, operands, context.instructions)?;
        let dtype = program.result();
        let length: usize = sizes[reduced.clone()].iter().product();
        let count = operands[0].layout.count();
        let is_position = matches!(ending, Some(Ending::Position { .. }));
        require!(
            out.shape.dtype().as_byte_of_truth() == if is_position { DType::S32 } else { dtype }
                && out.shape.count() == count / length
                && !(is_position && length > i32::MAX as usize),
            "a loop over {dtype} of {sizes:?} does not make {}",
            out.shape
        );

        let has_no_columns = reduced.end == sizes.len();
        let has_few_cells = has_no_columns || sizes[sizes.len() - 1] <= BLOCK / program.widest();
        let is_direct = program.is_direct(ending.is_none())
            && match ending {
                None => steps.is_empty() || operands.iter().all(Operand::is_dense),
                Some(_) => length > 64 && has_few_cells,
            };
        let block = match context.lowered {
            true => 16 * program.widest(),
            false if is_direct => DIRECT_BLOCK,
            false => BLOCK,
        };
        // A transposed operand is read in squares, so a block has to be as high as one.
        let squares = operands.iter().filter_map(Operand::across).filter(|_| ending.is_none());
        let squares = squares.map(|row| (MOST_LANES * program.widest()).saturating_mul(row));
        let block = squares.filter(|&bytes| bytes <= LARGEST_BLOCK).fold(block, usize::max);
        let blocks = Blocks::new(&sizes, reduced, block / program.widest());
        let lines = operands.iter().map(|operand| Lines::new(operand, &blocks)).collect();
        let work = count.saturating_mul(program.work() * program.widest());
        let [cells, indices] = [false, true].map(|is_reduced| blocks.counting(is_reduced));
        let Context { threads, instructions, .. } = context;
        let least_part = match context.lowered {
            true => 2,
            // The totals of a part are few, and its blocks may be large.
            false if has_no_columns => (LEAST_PART * BLOCK).div_ceil(block),
            false => LEAST_PART,
        };
        let run = Run { instructions, least_part, program, cells, indices, blocks, lines, work };
        match ending {
            None => run.map(threads, out),
            Some(Ending::Total(Fold::Sum)) => {
                let part = dtype.part();
                with_type!(part, T in numbers => run.reduce(threads, Widened::<T, true>::default(), out))
            }
            Some(Ending::Total(Fold::Product)) => {
                with_type!(dtype, T in numbers => run.reduce(threads, Widened::<T, false>::default(), out))
            }
            Some(Ending::Total(fold)) => with_extreme!(dtype, fold, extremes(threads, &run, out)),
            Some(Ending::Position { of, last }) => {
                with_extreme!(dtype, of, positions(last, threads, &run, out))
            }
        }
    }
}

fn extremes<B: Bits>(extreme: Extreme<B>, threads: Threads, run: &Run, out: Output) -> Result<()> {
    run.reduce(threads, extreme, out)
}

fn positions<B: Ranked>(
    extreme: Extreme<B>,
    last: bool,
    threads: Threads,
    run: &Run,
    out: Output,
) -> Result<()> {
    run.reduce(threads, Position { extreme, last }, out)
}

struct Run<'a> {
    instructions: Instructions,
    least_part: usize,
    program: Program,
    blocks: Blocks<'a>,
    lines: SmallVec<[Lines<'a>; 2]>,
    /// The strides of the result.
    cells: Layout,
    /// Those of a term's index.
    indices: Layout,
    work: usize,
}

impl Run<'_> {
    fn map(&self, threads: Threads, out: Output) -> Result<()> {
        out.shape.check_size(out.bytes)?;
        let size = self.program.result().size();
        self.each_share(threads, out.bytes, size, &|machine, place, groups, mut out| {
            for _ in 0..groups {
                let cells = out.split_off_mut(..self.cells_of(place) * size);
                machine.write(place, cells.expect("a cell for each"));
                self.blocks.advance(place, false);
            }
        });
        Ok(())
    }

    fn reduce<R: Reducer>(&self, threads: Threads, reducer: R, out: Output) -> Result<()> {
        let out = out.elements::<R::Out>()?;
        let Self { blocks, least_part, .. } = self;
        let (groups, depth) = (blocks.groups(), blocks.depth());
        let parts = (TASKS / groups).min(depth / least_part);
        // The parts of a complex sum are sums side by side.
        let width = self.program.result().size() / size_of::<R::Item>();
        let total =
            |machine: &mut Machine, place: &mut Place, depth: usize, totals: &mut Vec<_>| {
                totals.clear();
                totals.resize(self.cells_of(place) * width, reducer.start());
                self.absorb(reducer, machine, place, depth, totals);
            };
        let finish = |totals: &[R::Total], out: &mut [R::Out]| {
            self.instructions.widest(
                #[inline(always)]
                || {
                    for (out, &total) in out.iter_mut().zip(totals) {
                        *out = reducer.finish(total);
                    }
                },
            );
        };

        if parts <= 1 {
            self.each_share(threads, out, width, &|machine, place, groups, mut out| {
                let mut totals = Vec::new();
                for _ in 0..groups {
                    total(machine, place, depth, &mut totals);
                    finish(&totals, out.split_off_mut(..totals.len()).expect("a cell for each"));
                    blocks.advance(place, false);
                }
            });
            return Ok(());
        }
        // Neighbouring tasks have the same part of neighbouring groups, and so read neighbouring memory.
        let mut all = vec![Vec::new(); parts * groups];
        threads.each(all.iter_mut().enumerate(), |(task, totals)| {
            let [first, end] = [0, 1].map(|next| (task / groups + next) * depth / parts);
            self.program.with_machine(blocks, &self.lines, |mut machine| {
                total(&mut machine, &mut blocks.place(task % groups, first), end - first, totals);
            });
        });
        let (first, others) = all.split_at_mut(groups);
        let mut rest = out;
        for (group, totals) in first.iter_mut().enumerate() {
            others.iter().skip(group).step_by(groups).for_each(|part| R::merge_all(totals, part));
            finish(totals, rest.split_off_mut(..totals.len()).expect("a cell for each"));
        }
        Ok(())
    }

    /// Takes so many blocks into the totals of their group.
    fn absorb<R: Reducer>(
        &self,
        reducer: R,
        machine: &mut Machine,
        place: &mut Place,
        mut depth: usize,
        totals: &mut [R::Total],
    ) {
        let Self { blocks, instructions, indices, .. } = self;
        let cells = self.cells_of(place);
        if blocks.have_one_row() && machine.untouched(place, cells).is_some() {
            while depth >= 4 {
                let first = blocks.offset(place, indices) as u32;
                let rows = [(); 4].map(|()| {
                    let row = machine.untouched(place, cells).expect("all blocks lie alike");
                    blocks.advance(place, true);
                    cast_slice(row)
                });
                instructions.widest(
                    #[inline(always)]
                    || reducer.absorb_four(totals, rows, first),
                );
                depth -= 4;
            }
        }
        for _ in 0..depth {
            let [outer, length, _inner] = blocks.sizes(place);
            let terms = cast_slice(machine.compute(place, cells * length));
            let first = blocks.offset(place, indices) as u32;
            let sizes = [length, totals.len() / outer];
            instructions.run(Absorb { reducer, totals, terms, sizes, first });
            blocks.advance(place, true);
        }
    }

    fn cells_of(&self, place: &Place) -> usize {
        let [outer, _, inner] = self.blocks.sizes(place);
        outer * inner
    }

    /// Gives each task a machine, its first place, its number of groups, and their cells, of `size` each.
    fn each_share<T: Send>(
        &self,
        threads: Threads,
        mut out: &mut [T],
        size: usize,
        task: &Task<T>,
    ) {
        let blocks = &self.blocks;
        let groups = blocks.groups();
        let share = groups.div_ceil(threads.tasks(self.work, MIN_TASK));
        let shares = (0..groups).step_by(share).rev().map(|first| {
            let place = blocks.place(first, 0);
            let cells = out.split_off_mut(blocks.offset(&place, &self.cells) as usize * size..);
            (place, share.min(groups - first), cells.expect("groups follow each other"))
        });
        threads.each(
            shares.collect::<SmallVec<[_; 1]>>().into_iter().rev(),
            |(mut place, groups, out)| {
                self.program.with_machine(blocks, &self.lines, |mut machine| {
                    task(&mut machine, &mut place, groups, out);
                });
            },
        );
    }
}

type Task<'a, T> = dyn Fn(&mut Machine, &mut Place, usize, &mut [T]) + Sync + 'a;
