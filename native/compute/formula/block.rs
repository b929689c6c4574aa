//! One step of a formula, on a block of a few rows.

use std::mem::MaybeUninit;

use super::operations::{Operation, Runner, UNROLL};
use crate::dtype::DType;
use crate::matrix::Matrix;
use crate::simd::Row;
use crate::simd::{LINE, Unrolled, Vector, prefetch_near};

const LINE_FLOATS: usize = LINE / size_of::<f32>();
/// The most vectors that short rows are joined to.
const JOINED: usize = 16;

/// A step's value for a block. One that is the same along an axis has a stride of zero there,
/// and is computed once.
#[derive(Clone, Copy)]
pub struct Value {
    pub start: *const f32,
    pub row_stride: usize,
    pub vector_stride: usize,
    /// Whether its rows end within a vector, as an operand's or a result's may. A slot's never do.
    is_ragged: bool,
    /// How far on an operand's next block lies. A step fetches that of its first such input meanwhile.
    ahead: usize,
}

/// Where a step puts its value.
///
/// # Safety
///
/// For all its methods, the slot must have room for the rows in whole vectors, and `out` for the rows.
/// The values that they are given must be of this block, and lie elsewhere or else exactly at `out`.
#[derive(Clone, Copy)]
pub struct Block<V> {
    pub zero: V,
    pub rows: usize,
    pub columns: usize,
    pub slot: *mut f32,
    /// The result's own rows and their stride, which the step fills in place of its slot if it can.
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
        operation.run(Reading { block: self, reads, values })
    }

    /// The slot as a value that varies along these axes, and how many rows and vectors that has.
    #[inline(always)]
    fn value(self, down: bool, across: bool) -> (Value, usize, usize) {
        let vectors = if across { self.columns.div_ceil(V::LANES) } else { 1 };
        let value = Value {
            start: self.slot,
            row_stride: usize::from(down) * vectors * V::LANES,
            vector_stride: usize::from(across) * V::LANES,
            is_ragged: false,
            ahead: 0,
        };
        (value, if down { self.rows } else { 1 }, vectors)
    }

    /// A value that lies in an operand or a result.
    #[inline(always)]
    fn outside(self, start: *const f32, row_stride: usize) -> Value {
        let is_ragged = !self.columns.is_multiple_of(V::LANES);
        Value { start, row_stride, vector_stride: V::LANES, is_ragged, ahead: 0 }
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
        mut inputs: [Value; N],
        across: bool,
        several: impl Function<V, UNROLL, N>,
        single: impl Function<V, 1, N>,
    ) -> Value {
        let down = inputs.iter().any(|input| input.row_stride != 0);
        let (mut value, mut rows, mut vectors) = self.value(down, across);
        if let Some((start, row_stride)) = self.out.filter(|_| across && rows == self.rows) {
            value = self.outside(start, row_stride);
        }
        let is_ragged = value.is_ragged || inputs.iter().any(|input| input.is_ragged);
        let is_one_row = |value: &Value| value.row_stride == vectors * value.vector_stride;
        let repeats = |value: &Value| value.row_stride == 0;
        let mut copies = [MaybeUninit::<[V; JOINED]>::uninit(); N];
        let mut joined = 1;
        if is_ragged {
            vectors -= 1;
        } else if is_one_row(&value) && inputs.iter().all(is_one_row) {
            joined = rows;
        } else if is_one_row(&value) && inputs.iter().all(|x| is_one_row(x) || repeats(x)) {
            // Short rows, such as the channels of a pixel, are taken several at a time.
            joined = 1 << (JOINED / vectors).max(1).ilog2().min(rows.trailing_zeros());
            for (input, copy) in inputs.iter_mut().zip(&mut copies) {
                if joined > 1 && !is_one_row(input) {
                    // SAFETY: the input has these vectors, and the copy room for so many of its rows.
                    input.start = unsafe { self.repeat(input.start, vectors, joined, copy) };
                }
            }
        }
        (rows, vectors) = (rows / joined, vectors * joined);
        let mut splats = [MaybeUninit::<[V; UNROLL]>::uninit(); N];
        let far = inputs.iter().copied().find(|input| input.ahead > 0).unwrap_or(value);
        for row in 0..rows {
            let row = row * joined;
            let to = value.start.cast_mut().wrapping_add(row * value.row_stride);
            let mut cursor = Cursor { from: [value.start; N], moves: [0; N], to };
            // The compiler would not inline `map` here.
            for (index, input) in inputs.iter().enumerate() {
                cursor.from[index] = input.start.wrapping_add(row * input.row_stride);
                cursor.moves[index] = input.vector_stride;
            }
            // SAFETY: each input has these vectors, and there is room for all that are made.
            unsafe {
                if vectors >= UNROLL {
                    for (index, copy) in splats.iter_mut().enumerate() {
                        if cursor.moves[index] == 0 {
                            let splat = self.zero.load(cursor.from[index]);
                            cursor.from[index] = copy.write([splat; UNROLL]).as_ptr().cast();
                        }
                    }
                }
                let mut next = far.start.wrapping_add(row * far.row_stride + far.ahead);
                for _ in 0..vectors / UNROLL {
                    if far.ahead > 0 {
                        for line in 0..(UNROLL * V::LANES).div_ceil(LINE_FLOATS) {
                            prefetch_near(next.wrapping_add(line * LINE_FLOATS));
                        }
                    }
                    next = next.wrapping_add(UNROLL * V::LANES);
                    cursor.advance(self.zero, several);
                }
                for _ in 0..vectors % UNROLL {
                    cursor.advance(self.zero, single);
                }
                if is_ragged {
                    cursor.finish(self.zero, single, self.columns % V::LANES);
                }
            }
        }
        value
    }

    /// Fills `copy` with a row so many times over, and returns its start.
    #[inline(always)]
    unsafe fn repeat(
        self,
        row: *const f32,
        vectors: usize,
        times: usize,
        copy: &mut MaybeUninit<[V; JOINED]>,
    ) -> *const f32 {
        let to = copy.as_mut_ptr().cast::<f32>();
        for vector in 0..vectors {
            // SAFETY: the caller's promise.
            unsafe {
                let elements = self.zero.load(row.add(vector * V::LANES));
                for time in 0..times {
                    elements.store(to.add((time * vectors + vector) * V::LANES));
                }
            }
        }
        to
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

    /// Rows of f32 are read where they are, and anything else is copied.
    #[inline(always)]
    pub unsafe fn operand(self, matrix: Matrix) -> Value {
        let [row_stride, column_stride] = matrix.strides();
        if matrix.dtype() == DType::F32 && column_stride == 1 {
            let ahead = self.rows * row_stride;
            return Value { ahead, ..self.outside(matrix.address(0, 0).cast(), row_stride) };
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

/// A block with the values that a step reads. Only `Block::compute` makes one, under its promise.
struct Reading<'a, V> {
    block: Block<V>,
    reads: [usize; 3],
    values: &'a [Value],
}

impl<V: Vector> Runner<V> for Reading<'_, V> {
    type Output = Value;

    #[inline(always)]
    fn map<const N: usize>(
        self,
        several: impl Fn([Unrolled<V, UNROLL>; N]) -> Unrolled<V, UNROLL> + Copy,
        single: impl Fn([Unrolled<V, 1>; N]) -> Unrolled<V, 1> + Copy,
    ) -> Value {
        let mut inputs = [self.values[self.reads[0]]; N];
        for (index, input) in inputs.iter_mut().enumerate() {
            *input = self.values[self.reads[index]];
        }
        let across = inputs.iter().any(|input| input.vector_stride != 0);
        // SAFETY: the promise of `Block::compute`.
        unsafe { self.block.fill(inputs, across, several, single) }
    }

    #[inline(always)]
    fn reduce(self, of_row: impl Fn(Row<V>) -> V) -> Value {
        // SAFETY: the promise of `Block::compute`.
        unsafe { self.block.reduce(self.values[self.reads[0]], of_row) }
    }
}

/// Of `N` inputs, each of `COUNT` vectors.
trait Function<V, const COUNT: usize, const N: usize>:
    Fn([Unrolled<V, COUNT>; N]) -> Unrolled<V, COUNT> + Copy
{
}

impl<V, const COUNT: usize, const N: usize, F> Function<V, COUNT, N> for F where
    F: Fn([Unrolled<V, COUNT>; N]) -> Unrolled<V, COUNT> + Copy
{
}

/// A place in a row of a step's inputs and of its value.
struct Cursor<const N: usize> {
    from: [*const f32; N],
    /// For each vector. An input that stays has as many copies of its vector as are taken at a time.
    moves: [usize; N],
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
        let mut loaded = [Unrolled([zero; COUNT]); N];
        // SAFETY: the caller's promise.
        unsafe {
            for ((vectors, from), step) in loaded.iter_mut().zip(&mut self.from).zip(self.moves) {
                for (index, vector) in vectors.0.iter_mut().enumerate() {
                    *vector = zero.load(from.add(index * V::LANES));
                }
                *from = from.add(COUNT * step);
            }
            for vector in function(loaded).0 {
                vector.store(self.to);
                self.to = self.to.add(V::LANES);
            }
        }
    }

    /// # Safety
    ///
    /// The row must have `count` more elements.
    #[inline(always)]
    unsafe fn finish<V: Vector>(self, zero: V, function: impl Function<V, 1, N>, count: usize) {
        let mut loaded = [Unrolled([zero]); N];
        // SAFETY: the caller's promise.
        unsafe {
            for (vector, from) in loaded.iter_mut().zip(self.from) {
                vector.0[0] = zero.load_first(from, count);
            }
            function(loaded).0[0].store_first(self.to, count);
        }
    }
}
