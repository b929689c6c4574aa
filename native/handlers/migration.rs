//! The calls that only stored programs make. Each becomes one of today's.

use exla_compute::formula::{self, Formula, Operation};
use exla_compute::loops::{self, Ending};
use exla_compute::{Layout, View, ViewMut, gemm};

use super::context::kernels;
use super::plain::{Side, factor, fold};
use super::views::{Stacks, sizes};
use crate::error::require;

const SOFTMAX: [i64; 14] = {
    use Operation::{Divide, Exp, Greatest, Operand, Subtract, Sum};
    [
        Operand as i64,
        0,
        Greatest as i64,
        0,
        Subtract as i64,
        0,
        1,
        Exp as i64,
        2,
        Sum as i64,
        3,
        Divide as i64,
        3,
        4,
    ]
};

kernels! {
    /// A formula on the rows of a matrix of these `sizes`. With `per_row`, the result has one column.
    Rows = "exla_rows" |call, context| {
        let sizes @ [rows, columns] = sizes(call, "sizes")?;
        let written = if call.flag("per_row") { 1 } else { columns };
        let (operands, result) = Stacks::of(call)?.finish(sizes, [rows, written])?;
        let formula = Formula::new(call.integers("formula")?, operands.len(), context.instructions)?;
        formula::evaluate(context, &formula, &[call.integers("batch")?.len() + 1], &operands, vec![result], Default::default())
    }

    /// Along the last axis.
    Softmax = "exla_softmax" |call, context| {
        let ([x], [out]) = call.host_buffers()?;
        require!(x.shape == out.shape, "the softmax of {} is not {}", x.shape, out.shape);
        let columns = x.shape.dims().last().map_or(1, |&last| last.max(1) as usize);
        let rows = Layout::dense(&[x.shape.count() / columns, columns]);
        let formula = Formula::new(&SOFTMAX, 1, context.instructions)?;
        let operand = View::new(x, rows.clone())?;
        formula::evaluate(context, &formula, &[1], &[operand], vec![ViewMut::new(out, rows)?], Default::default())
    }

    /// Along the middle one of three axes, here and below.
    Reduce = "exla_reduce" |call, context| {
        let ([x], [out]) = call.host_buffers()?;
        loops::reduce(context, Ending::Total(fold(call)?), &x, out)
    }

    Position = "exla_position" |call, context| {
        let ([x], [out]) = call.host_buffers()?;
        loops::reduce(context, Ending::Position { of: fold(call)?, last: call.flag("last") }, &x, out)
    }

    /// A matrix, whose `axis` is contracted, and a vector of any shape.
    Matvec = "exla_matvec" |call, context| {
        let ([matrix, vector], [out]) = call.host_buffers()?;
        let row = Layout::dense(&[1, vector.shape.count()]);
        let matrix = factor(matrix, &[], &[call.integer("axis")?], Side::Right)?;
        gemm::batched(context, &View::new(vector, row)?, &matrix, out)
    }
}
