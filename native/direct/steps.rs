//! `EXLA.Direct.Steps` says what each of these means.

use exla_compute::elementwise::{self, Function};
use exla_compute::loops::{self, Ending};
use exla_compute::movement::{self, Windows};
use exla_compute::reduce::{self, Fold};
use exla_compute::{Context, DType, Instructions, Layout, View, gemm, sort};
use smallvec::SmallVec;

use super::array::Array;
use crate::error::Result;

fn context() -> Context<'static> {
    Context::alone(Instructions::best())
}

pub fn iota(count: usize) -> Result<Array> {
    Array::new(DType::S64, &[count], elementwise::iota)
}

pub fn convert(x: &Array, to: DType) -> Result<Array> {
    each(&Function::conversion(x.dtype, to)?, &[x])
}

/// An operation on one operand is given it twice.
pub fn map(name: &str, x: &Array, y: &Array) -> Result<Array> {
    let function = Function::named(name, x.dtype)?;
    each(&function, &[x, y][..function.arity()])
}

pub fn select(predicate: &Array, on_true: &Array, on_false: &Array) -> Result<Array> {
    each(&Function::select(on_true.dtype)?, &[predicate, on_true, on_false])
}

fn each(function: &Function, operands: &[&Array]) -> Result<Array> {
    let count = operands.iter().map(|x| x.len()).max().unwrap_or(1);
    let inputs = operands.iter().map(|x| x.flat()).collect::<Result<SmallVec<[_; 3]>>>()?;
    Array::new(function.result, &[count], |out| function.run(&inputs, out))
}

pub fn view(x: &Array, start: isize, layout: &Layout) -> Result<Array> {
    let input = x.flat()?;
    Array::new(x.dtype, &[layout.count()], |out| movement::read(&input, start, layout, out))
}

pub fn write(target: Array, piece: &Array, start: isize, layout: &Layout) -> Result<Array> {
    let piece = piece.flat()?;
    target.update(|out| movement::write(&piece, start, layout, out))
}

pub fn gather(x: &Array, windows: &Windows) -> Result<Array> {
    let input = x.flat()?;
    let sizes = [windows.origins.count(), windows.window.count()];
    Array::new(x.dtype, &sizes, |out| movement::gather(&input, windows, out))
}

pub fn scatter(target: Array, updates: &Array, windows: &Windows, add: bool) -> Result<Array> {
    let updates = updates.flat()?;
    target.update(|out| movement::scatter(&updates, windows, add, out))
}

/// Of each run of `length` elements, here and below.
pub fn reduce(fold: Fold, x: &Array, length: usize) -> Result<Array> {
    let rows = x.len() / length;
    let input = x.shaped(&[rows, length, 1])?;
    Array::new(x.dtype, &[rows, 1], |out| {
        loops::reduce(context(), Ending::Total(fold), &input, out)
    })
}

pub fn scan(fold: Fold, x: &Array, length: usize) -> Result<Array> {
    let sizes = [x.len() / length, length];
    let input = x.shaped(&sizes)?;
    Array::new(x.dtype, &sizes, |out| reduce::scan(context(), fold, 1, false, &input, out))
}

pub fn position(fold: Fold, x: &Array, length: usize, last: bool) -> Result<Array> {
    let rows = x.len() / length;
    let input = x.shaped(&[rows, length, 1])?;
    let found = Array::new(DType::S32, &[rows, 1], |out| {
        loops::reduce(context(), Ending::Position { of: fold, last }, &input, out)
    })?;
    convert(&found, DType::S64)
}

pub fn argsort(x: &Array, length: usize, descending: bool) -> Result<Array> {
    if x.dtype.bits() < 32 {
        return argsort(&convert(x, DType::S32)?, length, descending);
    }
    let sizes = [x.len() / length, length];
    let input = x.shaped(&sizes)?;
    let order =
        Array::new(DType::S32, &sizes, |out| sort::argsort(context(), descending, &input, out))?;
    convert(&order, DType::S64)
}

pub fn matmul(
    left: &Array,
    right: &Array,
    (rows, depth, columns): (usize, usize, usize),
) -> Result<Array> {
    let count = left.len() / (rows * depth);
    let lefts = View::new(left.flat()?, Layout::dense(&[count, rows, depth]))?;
    let rights = View::new(right.flat()?, Layout::dense(&[count, depth, columns]))?;
    Array::new(left.dtype, &[count, rows, columns], |out| {
        gemm::batched(context(), &lefts, &rights, out)
    })
}
