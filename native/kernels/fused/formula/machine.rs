//! Runs a formula, step by step, on a few rows at a time. Their values stay in the first-level
//! cache, and are enough to hide what it costs to choose a step.

use smallvec::SmallVec;

use super::block::{Block, Operation, Value};
use crate::kernels::fused::matrix::{Matrix, MatrixMut};
use crate::kernels::fused::scratch::Scratch;
use crate::kernels::simd::{MOST_LANES, Vector, Work};

/// The elements of a block, unless one row has more.
const BLOCK: usize = 1024;

pub struct Step {
    pub operation: Operation,
    pub arguments: [usize; 3],
    /// How many of the arguments are earlier steps.
    pub reads: usize,
    /// Where its value goes. No step that it reads has that slot.
    pub slot: usize,
}

pub struct Machine<'a> {
    pub steps: &'a [Step],
    pub operands: &'a [Matrix<'a>],
    pub out: MatrixMut<'a>,
}

impl Work for Machine<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector>(mut self, zero: V) {
        let ([rows, written], [_, columns]) = (self.out.sizes(), self.operands[0].sizes());
        assert!(written <= columns);
        assert!(self.operands.iter().all(|operand| operand.sizes() == [rows, columns]));
        let width = columns.next_multiple_of(V::LANES);
        let height = (BLOCK / width).clamp(1, rows);
        let last_slot = self.steps.iter().map(|step| step.slot).max().unwrap_or(0);
        // One more for the result. The odd line keeps slots out of each other's cache sets.
        let slot_size = height * width + MOST_LANES;
        let mut memory = Scratch::new((last_slot + 2) * slot_size);
        let memory = memory.as_mut_ptr();
        let mut values = SmallVec::<[Value; 64]>::new();
        let is_whole = written == width;

        for top in (0..rows).step_by(height) {
            let some_rows = top..rows.min(top + height);
            let block = |slot: usize| Block {
                zero,
                rows: some_rows.len(),
                columns,
                slot: memory.wrapping_add(slot * slot_size),
                out: None,
            };
            let out = self.out.floats_from(top).filter(|_| is_whole);
            values.clear();
            // SAFETY: each slot holds a block. A value is read only while its slot is its own.
            unsafe {
                for step in self.steps {
                    let out = out.filter(|_| values.len() + 1 == self.steps.len());
                    let (block, [first, ..]) = (Block { out, ..block(step.slot) }, step.arguments);
                    values.push(match step.operation {
                        Operation::Operand => {
                            block.operand(self.operands[first].part(&some_rows, &(0..columns)))
                        }
                        Operation::Constant => block.constant(zero.bits(first as u32)),
                        operation => block.compute(operation, step.arguments, &values),
                    });
                }
                let mut result = values[values.len() - 1];
                if out.is_some_and(|(start, _)| result.start == start) {
                    continue;
                }
                if result.vector_stride == 0 && written > 1 {
                    result = block(last_slot + 1).spread(result);
                }
                for (index, row) in some_rows.clone().enumerate() {
                    let start = result.start.add(index * result.row_stride);
                    self.out.write_row(zero, row, std::slice::from_raw_parts(start, written));
                }
            }
        }
    }
}
