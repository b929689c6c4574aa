//! The numbers that decompositions work in, and a row-major matrix of them.

use std::ops::{Add, Div, Index, IndexMut, Mul, Sub, SubAssign};

use faer::dyn_stack::{MemBuffer, StackReq};
use faer::traits::ComplexField;
use faer::{MatMut, MatRef, c64};

use crate::context::Threads;
use crate::error::{Error, Result};
use crate::memory::Charge;
use crate::movement::transpose_floats;
use crate::simd::{MOST_LANES, vectorised};
use crate::subnormals::with_subnormals;

pub trait Scalar:
    ComplexField
    + Copy
    + Send
    + Sync
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + SubAssign
{
    const EPSILON: f64;

    /// A real type drops the imaginary part.
    fn new(re: f64, im: f64) -> Self;
    fn parts(self) -> (f64, f64);
    fn size(self) -> f64;

    #[inline(always)]
    fn conjugate(self) -> Self {
        Self::conj_impl(&self)
    }

    /// Division that does not square a complex divisor, which could underflow.
    #[inline(always)]
    fn over(self, divisor: Self) -> Self {
        if Self::IS_REAL {
            return self / divisor;
        }
        let (re, im) = (self * divisor.phase().conjugate()).parts();
        let size = divisor.size();
        Self::new(re / size, im / size)
    }

    /// The numbers as f32, if that is what they are.
    fn floats(_numbers: &mut [Self]) -> Option<&mut [f32]> {
        None
    }

    /// The number of size 1 that points the same way.
    fn phase(self) -> Self {
        let (re, im) = self.parts();
        let size = self.size();
        if size == 0.0 { Self::new(1.0, 0.0) } else { Self::new(re / size, im / size) }
    }
}

macro_rules! real {
    ($($type:ty),*) => {$(
        impl Scalar for $type {
            const EPSILON: f64 = <$type>::EPSILON as f64;

            fn new(re: f64, _im: f64) -> Self { re as Self }
            fn parts(self) -> (f64, f64) { (self as f64, 0.0) }
            fn size(self) -> f64 { self.abs() as f64 }

            fn floats(numbers: &mut [Self]) -> Option<&mut [f32]> {
                (size_of::<Self>() == size_of::<f32>()).then(|| bytemuck::cast_slice_mut(numbers))
            }
        }
    )*};
}

real!(f32, f64);

impl Scalar for c64 {
    const EPSILON: f64 = f64::EPSILON;

    fn new(re: f64, im: f64) -> Self {
        Self { re, im }
    }

    fn parts(self) -> (f64, f64) {
        (self.re, self.im)
    }

    fn size(self) -> f64 {
        self.re.hypot(self.im)
    }
}

pub fn real<T: Scalar>(re: f64) -> T {
    T::new(re, 0.0)
}

/// The size of the largest element. As integers, sizes keep their order, and NaN is greatest.
pub fn largest<T: Scalar>(elements: &[T]) -> f64 {
    let bits = |x: &T| x.size().to_bits() as i64 & i64::MAX;
    let most = vectorised(
        #[inline(always)]
        || elements.iter().fold(0, |most, x| most.max(bits(x))),
    );
    f64::from_bits(most as u64)
}

/// `target -= factor * source`
#[inline(always)]
pub fn subtract_scaled<T: Scalar>(target: &mut [T], factor: T, source: &[T]) {
    target.iter_mut().zip(source).for_each(|(target, &x)| *target -= factor * x);
}

pub struct Matrix<T> {
    data: Vec<T>,
    /// Where the first row is: in a large matrix, at the start of a cache line.
    start: usize,
    pub rows: usize,
    pub columns: usize,
    stride: usize,
    _charge: Charge,
}

impl<T: Scalar> Matrix<T> {
    pub fn zeros(rows: usize, columns: usize) -> Result<Self> {
        // Rows a power of two apart would share a few sets of the cache.
        let stride = if columns.is_multiple_of(64) { columns + 16 } else { columns };
        let slack = if columns >= 64 { 16 } else { 0 };
        let mut data = Vec::<T>::new();
        let len = rows.saturating_mul(stride).saturating_add(slack);
        let bytes = len.saturating_mul(size_of::<T>());
        let _charge = Charge::of(bytes)?;
        data.try_reserve_exact(len).map_err(|_| Error::OutOfMemory(bytes))?;
        data.resize(len, real(0.0));
        let start = data.as_ptr().align_offset(64).min(slack);
        Ok(Self { data, start, rows, columns, stride, _charge })
    }

    pub fn identity(rows: usize, columns: usize) -> Result<Self> {
        let mut matrix = Self::zeros(rows, columns)?;
        (0..rows.min(columns)).for_each(|index| matrix[(index, index)] = real(1.0));
        Ok(matrix)
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> &[T] {
        &self.data[self.start + index * self.stride..][..self.columns]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, index: usize) -> &mut [T] {
        &mut self.data[self.start + index * self.stride..][..self.columns]
    }

    /// Two rows, of which the first is above the second.
    #[inline(always)]
    pub fn two_rows(&mut self, upper: usize, lower: usize) -> (&mut [T], &mut [T]) {
        let (above, below) = self.data[self.start..].split_at_mut(lower * self.stride);
        (&mut above[upper * self.stride..][..self.columns], &mut below[..self.columns])
    }

    pub fn view(&self) -> MatRef<'_, T> {
        let data = &self.data[self.start..][..self.rows * self.stride];
        MatRef::from_row_major_slice(data, self.rows, self.stride).subcols(0, self.columns)
    }

    pub fn view_mut(&mut self) -> MatMut<'_, T> {
        let data = &mut self.data[self.start..][..self.rows * self.stride];
        let whole = MatMut::from_row_major_slice_mut(data, self.rows, self.stride);
        whole.subcols_mut(0, self.columns)
    }

    /// Fills `out` with the transpose.
    pub fn transpose_into(&mut self, out: &mut Self) {
        let sizes = [self.rows, self.columns];
        match T::floats(&mut self.data[self.start..]).zip(T::floats(&mut out.data[out.start..])) {
            Some((from, to)) if self.rows.min(self.columns) >= MOST_LANES => {
                transpose_floats(from, sizes, [self.stride, out.stride], to);
            }
            _ => out.view_mut().copy_from(self.view().transpose()),
        }
    }

    /// With the zeros that pad the rows.
    pub fn elements(&self) -> &[T] {
        &self.data
    }

    pub fn map(&mut self, change: impl Fn(T) -> T) {
        self.data.iter_mut().for_each(|x| *x = change(*x));
    }

    pub fn mapped<U: Scalar>(&self, change: impl Fn(T) -> U) -> Result<Matrix<U>> {
        let mut matrix = Matrix::zeros(self.rows, self.columns)?;
        for index in 0..self.rows {
            matrix
                .row_mut(index)
                .iter_mut()
                .zip(self.row(index))
                .for_each(|(y, &x)| *y = change(x));
        }
        Ok(matrix)
    }
}

impl<T> Index<(usize, usize)> for Matrix<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, (row, column): (usize, usize)) -> &T {
        &self.data[self.start + row * self.stride + column]
    }
}

impl<T> IndexMut<(usize, usize)> for Matrix<T> {
    #[inline(always)]
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut T {
        &mut self.data[self.start + row * self.stride + column]
    }
}

/// Gives each thread a strip of the columns, and where that starts. `work` is for each element.
pub fn in_strips<T: Scalar>(
    threads: Threads,
    matrix: MatMut<T>,
    work: usize,
    task: impl Fn(usize, MatMut<T>) + Sync,
) {
    let parts = threads.parts(matrix.nrows() * matrix.ncols() * work, 1 << 19);
    let width = matrix.ncols().div_ceil(parts).next_multiple_of(16);
    let mut rest = Some(matrix);
    let strips = std::iter::from_fn(|| {
        let whole = rest.take().filter(|rest| rest.ncols() > 0)?;
        let cut = width.min(whole.ncols());
        let (strip, after) = whole.split_at_col_mut(cut);
        rest = Some(after);
        Some(strip)
    });
    threads
        .each(strips.enumerate(), |(index, strip)| with_subnormals(|| task(index * width, strip)));
}

pub fn scratch(needs: StackReq) -> Result<(MemBuffer, Charge)> {
    let charge = Charge::of(needs.size_bytes())?;
    let memory = MemBuffer::try_new(needs).map_err(|_| Error::OutOfMemory(needs.size_bytes()))?;
    Ok((memory, charge))
}
