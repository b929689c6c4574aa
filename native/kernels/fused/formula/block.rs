//! One step of a formula, on a block of a few rows.

use super::functions;
use super::row::Row;
use crate::kernels::fused::matrix::{Matrix, Number};
use crate::kernels::simd::{Abreast, Lanes, Vector};

/// The vectors that a step takes at a time.
const ABREAST: usize = 4;

/// Truth is 1 and falsehood 0.
#[derive(Clone, Copy)]
pub enum Operation {
    Operand,
    Constant,
    Add,
    Subtract,
    Multiply,
    Divide,
    Maximum,
    Minimum,
    Negate,
    Abs,
    Sqrt,
    Rsqrt,
    Exp,
    Log,
    Logistic,
    Tanh,
    Erf,
    Less,
    AtMost,
    Equal,
    Unequal,
    Select,
    RoundToBf16,
    RoundToF16,
    RowSum,
    RowMean,
    RowMaximum,
}

/// A step's value for a block, in whole vectors. One that is the same along an axis has a stride
/// of zero there, and is computed once.
#[derive(Clone, Copy)]
pub struct Value {
    pub start: *const f32,
    pub row_stride: usize,
    pub vector_stride: usize,
}

/// Where a step puts its value.
///
/// # Safety
///
/// For all its methods, the slot and `out` must have room for the rows in whole vectors, and the
/// values that they are given must be of this block and lie elsewhere.
#[derive(Clone, Copy)]
pub struct Block<V> {
    pub zero: V,
    pub rows: usize,
    pub columns: usize,
    pub slot: *mut f32,
    /// The result's own rows and their stride, which a last step fills in place of its slot if it can.
    pub out: Option<(*mut f32, usize)>,
}

impl<V: Vector> Block<V> {
    #[inline(always)]
    pub unsafe fn compute(
        self,
        operation: Operation,
        reads: [usize; 3],
        values: &[Value],
    ) -> Value {
        macro_rules! map {
            (|$($name:ident),*| $body:expr) => {
                self.map(
                    std::array::from_fn(|i| values[reads[i]]),
                    #[inline(always)] |[$($name),*]: [Abreast<V, ABREAST>; _]| $body,
                    #[inline(always)] |[$($name),*]: [Abreast<V, 1>; _]| $body,
                )
            };
        }
        macro_rules! reduce {
            ($method:ident) => {
                self.reduce(
                    values[reads[0]],
                    #[inline(always)]
                    |row| row.$method(),
                )
            };
        }
        // SAFETY: the caller's promise.
        unsafe {
            match operation {
                Operation::Add => map!(|x, y| x + y),
                Operation::Subtract => map!(|x, y| x - y),
                Operation::Multiply => map!(|x, y| x * y),
                Operation::Divide => map!(|x, y| x / y),
                Operation::Maximum => map!(|x, y| functions::maximum(x, y)),
                Operation::Minimum => map!(|x, y| functions::minimum(x, y)),
                Operation::Negate => map!(|x| x ^ x.splat(-0.0)),
                Operation::Abs => map!(|x| functions::abs(x)),
                Operation::Sqrt => map!(|x| x.sqrt()),
                Operation::Rsqrt => map!(|x| x.splat(1.0) / x.sqrt()),
                Operation::Exp => map!(|x| functions::exp(x)),
                Operation::Log => map!(|x| functions::log(x)),
                Operation::Logistic => map!(|x| functions::logistic(x)),
                Operation::Tanh => map!(|x| functions::tanh(x)),
                Operation::Erf => map!(|x| functions::erf(x)),
                Operation::Less => map!(|x, y| truth(x, x.less(y))),
                Operation::AtMost => map!(|x, y| truth(x, x.at_most(y))),
                Operation::Equal => map!(|x, y| truth(x, x.equals(y))),
                Operation::Unequal => map!(|x, y| x.splat(1.0) - truth(x, x.equals(y))),
                Operation::Select => {
                    map!(|choice, x, y| Lanes::select(choice.equals(x.splat(0.0)), y, x))
                }
                Operation::RoundToBf16 => map!(|x| x.rounded_to_bf16()),
                Operation::RoundToF16 => map!(|x| Abreast(x.0.map(V::rounded_to_f16))),
                Operation::RowSum => reduce!(sum),
                Operation::RowMean => reduce!(mean),
                Operation::RowMaximum => reduce!(maximum),
                Operation::Operand | Operation::Constant => unreachable!("they read no step"),
            }
        }
    }

    /// The slot as a value that varies along these axes, and how many rows and vectors that has.
    #[inline(always)]
    fn value(self, down: bool, across: bool) -> (Value, usize, usize) {
        let vectors = if across { self.columns.div_ceil(V::LANES) } else { 1 };
        let value = Value {
            start: self.slot,
            row_stride: usize::from(down) * vectors * V::LANES,
            vector_stride: usize::from(across) * V::LANES,
        };
        (value, if down { self.rows } else { 1 }, vectors)
    }

    /// The two functions are one, for several vectors and for those that are left over.
    #[inline(always)]
    unsafe fn map<const N: usize>(
        self,
        inputs: [Value; N],
        several: impl Function<V, ABREAST, N>,
        single: impl Function<V, 1, N>,
    ) -> Value {
        let across = inputs.iter().any(|input| input.vector_stride != 0);
        // SAFETY: the caller's promise.
        unsafe { self.fill(inputs, across, several, single) }
    }

    /// The value with an element for each column.
    #[inline(always)]
    pub unsafe fn spread(self, input: Value) -> Value {
        // SAFETY: the caller's promise.
        unsafe { self.fill([input], true, |[x]: [_; 1]| x, |[x]: [_; 1]| x) }
    }

    #[inline(always)]
    unsafe fn fill<const N: usize>(
        self,
        inputs: [Value; N],
        across: bool,
        several: impl Function<V, ABREAST, N>,
        single: impl Function<V, 1, N>,
    ) -> Value {
        let down = inputs.iter().any(|input| input.row_stride != 0);
        let (mut value, mut rows, mut vectors) = self.value(down, across);
        if let Some((start, row_stride)) = self.out.filter(|_| across && rows == self.rows) {
            value = Value { start, row_stride, ..value };
        }
        let is_one_row = |value: &Value| value.row_stride == vectors * value.vector_stride;
        if inputs.iter().all(is_one_row) && is_one_row(&value) {
            (rows, vectors) = (1, rows * vectors);
        }
        for row in 0..rows {
            let mut cursor = Cursor {
                from: inputs.map(|input| input.start.wrapping_add(row * input.row_stride)),
                strides: inputs.map(|input| input.vector_stride),
                to: value.start.cast_mut().wrapping_add(row * value.row_stride),
            };
            // SAFETY: each input has these vectors, and there is room for all that are made.
            unsafe {
                for _ in 0..vectors / ABREAST {
                    cursor.advance(self.zero, several);
                }
                for _ in 0..vectors % ABREAST {
                    cursor.advance(self.zero, single);
                }
            }
        }
        value
    }

    #[inline(always)]
    unsafe fn reduce(self, input: Value, of_row: impl Fn(Row<V>) -> V) -> Value {
        let (value, rows, _) = self.value(input.row_stride != 0, false);
        for index in 0..rows {
            // SAFETY: the input has these rows, and the slot has room for a vector for each.
            unsafe {
                let start = input.start.add(index * input.row_stride);
                let row = Row::new(self.zero, start, input.vector_stride, self.columns);
                of_row(row).store(self.slot.add(index * V::LANES));
            }
        }
        value
    }

    #[inline(always)]
    pub unsafe fn constant(self, constant: V) -> Value {
        // SAFETY: the slot has room for a vector.
        unsafe { constant.store(self.slot) };
        self.value(false, false).0
    }

    /// Whole vectors of f32 are read where they are, and anything else is copied.
    #[inline(always)]
    pub unsafe fn operand(self, matrix: Matrix) -> Value {
        let [row_stride, column_stride] = matrix.strides();
        if matrix.number() == Number::F32
            && column_stride == 1
            && self.columns.is_multiple_of(V::LANES)
        {
            return Value {
                start: matrix.address(0, 0).cast(),
                row_stride,
                vector_stride: V::LANES,
            };
        }
        let (value, rows, vectors) = self.value(row_stride != 0, column_stride != 0);
        let width = vectors * V::LANES;
        // SAFETY: the slot has room for these rows.
        let slot = unsafe { std::slice::from_raw_parts_mut(self.slot, rows * width) };
        for (row, out) in slot.chunks_exact_mut(width).enumerate() {
            match column_stride {
                0 => out[..V::LANES].fill(matrix.get(row, 0)),
                _ => matrix.read_row(self.zero, row, out),
            }
        }
        value
    }
}

/// 1 where the mask holds, and 0 elsewhere.
#[inline(always)]
fn truth<L: Lanes>(any: L, mask: L::Mask) -> L {
    L::select(mask, any.splat(1.0), any.splat(0.0))
}

/// Of `N` inputs, each of `COUNT` vectors.
trait Function<V, const COUNT: usize, const N: usize>:
    Fn([Abreast<V, COUNT>; N]) -> Abreast<V, COUNT> + Copy
{
}

impl<V, const COUNT: usize, const N: usize, F> Function<V, COUNT, N> for F where
    F: Fn([Abreast<V, COUNT>; N]) -> Abreast<V, COUNT> + Copy
{
}

/// A place in a row of a step's inputs and of its value.
struct Cursor<const N: usize> {
    from: [*const f32; N],
    strides: [usize; N],
    to: *mut f32,
}

impl<const N: usize> Cursor<N> {
    /// # Safety
    ///
    /// The row must have `COUNT` more vectors.
    #[inline(always)]
    unsafe fn advance<V: Vector, const COUNT: usize>(
        &mut self,
        zero: V,
        function: impl Function<V, COUNT, N>,
    ) {
        let mut loaded = [Abreast([zero; COUNT]); N];
        // SAFETY: the caller's promise.
        unsafe {
            for ((vectors, from), stride) in loaded.iter_mut().zip(&mut self.from).zip(self.strides)
            {
                for vector in &mut vectors.0 {
                    *vector = zero.load(*from);
                    *from = from.add(stride);
                }
            }
            for vector in function(loaded).0 {
                vector.store(self.to);
                self.to = self.to.add(V::LANES);
            }
        }
    }
}
