//! Runs a formula, step by step, on a few rows at a time. Their values stay in the first-level
//! cache, and are enough to hide what it costs to choose a step.

use smallvec::SmallVec;

use super::functions;
use crate::kernels::fused::matrix::{Matrix, MatrixMut, Number};
use crate::kernels::fused::scratch::Scratch;
use crate::kernels::simd::{MOST_LANES, Vector, Work};

/// The elements of a block, unless one row has more.
const BLOCK: usize = 1024;
/// The vectors that one turn of a step's loop takes, if the step is a single instruction or a few.
const UNROLLED: usize = 4;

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
    RowMaximum,
}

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

/// A step's value for a block, in whole vectors. One that is the same along an axis has a stride
/// of zero there, and is computed once.
#[derive(Clone, Copy)]
struct Value {
    start: *const f32,
    row_stride: usize,
    vector_stride: usize,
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

/// Where a step puts its value.
///
/// # Safety
///
/// For all its methods, the slot and `out` must have room for the rows in whole vectors, and the
/// values that they are given must be of this block and lie elsewhere.
#[derive(Clone, Copy)]
struct Block<V> {
    zero: V,
    rows: usize,
    columns: usize,
    slot: *mut f32,
    /// The result's own rows and their stride, which a last step fills in place of its slot if it can.
    out: Option<(*mut f32, usize)>,
}

impl<V: Vector> Block<V> {
    #[inline(always)]
    unsafe fn compute(self, operation: Operation, reads: [usize; 3], values: &[Value]) -> Value {
        macro_rules! map {
            (|$($name:ident),*| $body:expr) => {
                map!(UNROLLED, |$($name),*| $body)
            };
            ($unrolled:expr, |$($name:ident),*| $body:expr) => {
                self.map::<{ $unrolled }, _>(std::array::from_fn(|i| values[reads[i]]), #[inline(always)] |[$($name),*]: [V; _]| $body)
            };
        }
        let (zero, one) = (self.zero, self.zero.splat(1.0));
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
                Operation::Sqrt => map!(1, |x| x.sqrt()),
                Operation::Rsqrt => map!(1, |x| one / x.sqrt()),
                Operation::Exp => map!(1, |x| functions::exp(x)),
                Operation::Log => map!(1, |x| functions::log(x)),
                Operation::Logistic => map!(1, |x| functions::logistic(x)),
                Operation::Tanh => map!(1, |x| functions::tanh(x)),
                Operation::Erf => map!(1, |x| functions::erf(x)),
                Operation::Less => map!(|x, y| V::select(x.less(y), one, zero)),
                Operation::AtMost => map!(|x, y| V::select(x.at_most(y), one, zero)),
                Operation::Equal => map!(|x, y| V::select(x.equals(y), one, zero)),
                Operation::Unequal => map!(|x, y| V::select(x.equals(y), zero, one)),
                Operation::Select => map!(|truth, x, y| V::select(truth.equals(zero), y, x)),
                Operation::RoundToBf16 => map!(|x| functions::rounded_to_bf16(x)),
                Operation::RoundToF16 => map!(|x| x.rounded_to_f16()),
                Operation::RowSum => self.reduce(
                    values[reads[0]],
                    0.0,
                    #[inline(always)]
                    |x, y| x + y,
                ),
                Operation::RowMaximum => self.reduce(
                    values[reads[0]],
                    f32::NEG_INFINITY,
                    #[inline(always)]
                    |x, y| functions::maximum(x, y),
                ),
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

    #[inline(always)]
    unsafe fn map<const TURN: usize, const N: usize>(
        self,
        inputs: [Value; N],
        f: impl Fn([V; N]) -> V,
    ) -> Value {
        let across = inputs.iter().any(|input| input.vector_stride != 0);
        // SAFETY: the caller's promise.
        unsafe { self.fill::<TURN, N>(inputs, across, f) }
    }

    /// The value with an element for each column.
    #[inline(always)]
    unsafe fn spread(self, input: Value) -> Value {
        // SAFETY: the caller's promise.
        unsafe { self.fill::<1, 1>([input], true, |[x]| x) }
    }

    #[inline(always)]
    unsafe fn fill<const TURN: usize, const N: usize>(
        self,
        inputs: [Value; N],
        across: bool,
        f: impl Fn([V; N]) -> V,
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
            let mut from = inputs.map(|input| input.start.wrapping_add(row * input.row_stride));
            let mut to = value.start.cast_mut().wrapping_add(row * value.row_stride);
            macro_rules! next {
                () => {{
                    let mut loaded = [self.zero; N];
                    // SAFETY: each input has this vector, and there is room for all that are made.
                    unsafe {
                        for index in 0..N {
                            loaded[index] = self.zero.load(from[index]);
                            from[index] = from[index].add(inputs[index].vector_stride);
                        }
                        f(loaded).store(to);
                        to = to.add(V::LANES);
                    }
                }};
            }
            for _ in 0..vectors / TURN {
                for _ in 0..TURN {
                    next!();
                }
            }
            for _ in 0..vectors % TURN {
                next!();
            }
        }
        value
    }

    #[inline(always)]
    unsafe fn reduce(
        self,
        input: Value,
        identity: f32,
        combine: impl Fn(V, V) -> V + Copy,
    ) -> Value {
        const INDICES: [f32; MOST_LANES] =
            [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        let (value, rows, _) = self.value(input.row_stride != 0, false);
        let (whole, rest) = (self.columns / V::LANES, self.columns % V::LANES);
        let (zero, identity) = (self.zero, self.zero.splat(identity));
        // SAFETY: the input has each of these vectors, and the slot has room for one a row.
        unsafe {
            let in_rest = zero.load(INDICES.as_ptr()).less(zero.splat(rest as f32));
            for row in 0..rows {
                let start = input.start.add(row * input.row_stride);
                let at = |vector: usize| start.add(vector * input.vector_stride);
                // Two, so that one step need not wait for the last.
                let (mut even, mut odd) = (identity, identity);
                for pair in 0..whole / 2 {
                    even = combine(even, zero.load(at(2 * pair)));
                    odd = combine(odd, zero.load(at(2 * pair + 1)));
                }
                if whole % 2 == 1 {
                    even = combine(even, zero.load(at(whole - 1)));
                }
                if rest > 0 {
                    odd = combine(odd, V::select(in_rest, zero.load(at(whole)), identity));
                }
                combine(even, odd).fold(combine).store(self.slot.add(row * V::LANES));
            }
        }
        value
    }

    #[inline(always)]
    unsafe fn constant(self, constant: V) -> Value {
        // SAFETY: the slot has room for a vector.
        unsafe { constant.store(self.slot) };
        self.value(false, false).0
    }

    /// Whole vectors of f32 are read where they are, and anything else is copied.
    #[inline(always)]
    unsafe fn operand(self, matrix: Matrix) -> Value {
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
