//! Runs a formula, step by step, on a few rows at a time. Their values stay in the first-level
//! cache, and are enough to hide what it costs to choose a step.

use smallvec::SmallVec;

use super::block::{Block, Value};
use super::operations::Operation;
use crate::matrix::{Matrix, MatrixMut};
use crate::scratch::Scratch;
use crate::simd::{MOST_LANES, Vector, Work};

/// The elements of a block, unless one row has more. The more values a formula keeps, the fewer they are.
const LEAST_BLOCK: usize = 2048;
const MOST_BLOCK: usize = 4096;
const ALL_SLOTS: usize = 3 * MOST_BLOCK;

#[derive(Clone)]
pub struct Step {
    pub operation: Operation,
    /// The indices of earlier steps, the index of an operand, or the bits of a constant.
    pub arguments: [usize; 3],
    /// Where its value goes. No step that it reads has that slot.
    pub slot: usize,
    /// A bit for each result that it is.
    pub results: u32,
    /// The result in whose memory it is computed, where that is possible.
    pub home: Option<usize>,
}

impl Step {
    pub fn new(operation: Operation, arguments: [usize; 3]) -> Self {
        Self { operation, arguments, slot: 0, results: 0, home: None }
    }

    /// The earlier steps among its arguments.
    pub fn reads(&self) -> &[usize] {
        &self.arguments[..self.operation.arity()]
    }
}

/// The operands have one size. A result with fewer columns gets the first of them.
pub struct Machine<'a, 'b> {
    pub steps: &'a [Step],
    pub operands: &'a [Matrix<'a>],
    pub results: &'a mut [MatrixMut<'b>],
}

impl Work for Machine<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector>(self, zero: V) {
        let Self { steps, operands, results } = self;
        let [rows, columns] = operands[0].sizes();
        assert!(operands.iter().all(|operand| operand.sizes() == [rows, columns]));
        assert!(results.iter().all(|out| out.sizes()[0] == rows && out.sizes()[1] <= columns));
        let width = columns.next_multiple_of(V::LANES);
        // For a result that has to be spread over its columns.
        let spare_slot = steps.iter().map(|step| step.slot + 1).max().unwrap_or(0);
        let block = (ALL_SLOTS / (spare_slot + 1)).clamp(LEAST_BLOCK, MOST_BLOCK);
        let height = (block / width).clamp(1, rows);
        // The odd line keeps slots out of each other's cache sets.
        let slot_size = height * width + MOST_LANES;
        let mut memory = Scratch::new((spare_slot + 1) * slot_size);
        let memory = memory.as_mut_ptr();
        let mut values = SmallVec::<[Value; 64]>::new();

        for top in (0..rows).step_by(height) {
            let some_rows = top..rows.min(top + height);
            let block = |slot: usize| Block {
                zero,
                rows: some_rows.len(),
                columns,
                slot: memory.wrapping_add(slot * slot_size),
                out: None,
            };
            values.clear();
            // SAFETY: each slot holds a block, and so does `out`.
            // A value is read only while its slot or its home is its own.
            unsafe {
                for step in steps {
                    let home = step.home.map(|home| &mut results[home]);
                    let out = home.filter(|out| out.sizes()[1] == columns);
                    let out = out.and_then(|out| out.floats_from(top));
                    let own = Block { out, ..block(step.slot) };
                    let [first, ..] = step.arguments;
                    let value = match step.operation {
                        Operation::Operand => {
                            own.operand(operands[first].part(&some_rows, &(0..columns)))
                        }
                        Operation::Constant => own.constant(zero.bits(first as u32)),
                        operation => own.compute(operation, step.arguments, &values),
                    };
                    values.push(value);

                    let mut unwritten = step.results;
                    if out.is_some_and(|(start, _)| value.start == start) {
                        unwritten &= unwritten.wrapping_sub(1);
                    }
                    while unwritten != 0 {
                        let out = &mut results[unwritten.trailing_zeros() as usize];
                        let [_, written] = out.sizes();
                        let is_narrow = value.vector_stride == 0 && written > 1;
                        let value = if is_narrow { block(spare_slot).spread(value) } else { value };
                        for (index, row) in some_rows.clone().enumerate() {
                            let start = value.start.add(index * value.row_stride);
                            out.write_row(zero, row, std::slice::from_raw_parts(start, written));
                        }
                        unwritten &= unwritten - 1;
                    }
                }
            }
        }
    }
}
