//! One matrix of a view, whose elements are read and written as f32, or else as they are.

use std::marker::PhantomData;
use std::ops::Range;

use faer::{MatMut, MatRef};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::dtype::{DType, Element};
use crate::scratch::Scratch;
use crate::simd::{LINE, Vector, prefetch};

impl DType {
    /// Whether each of its values is also an f32. Only those can be read as f32.
    pub(crate) fn is_within_f32(self) -> bool {
        matches!(self, Self::F32 | Self::Bf16 | Self::F16 | Self::S8 | Self::U8 | Self::Pred)
    }

    /// # Safety
    ///
    /// There must be a vector's worth of this type at `from`.
    #[inline(always)]
    pub(crate) unsafe fn load<V: Vector>(self, zero: V, from: *const u8) -> V {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::F32 => zero.load(from.cast()),
                Self::Bf16 => zero.load_bf16(from.cast()),
                Self::F16 => zero.load_f16(from.cast()),
                Self::S8 => zero.load_i8(from.cast()),
                Self::U8 | Self::Pred => {
                    let signed = zero.load_i8(from.cast());
                    V::select(signed.less(zero), signed + zero.splat(256.0), signed)
                }
                _ => unreachable!("it is not within f32"),
            }
        }
    }
}

/// Every element that its sizes and strides reach is readable for `'a`.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    start: *const u8,
    dtype: DType,
    /// Of an element, in bytes.
    size: usize,
    sizes: [usize; 2],
    strides: [usize; 2],
    memory: PhantomData<&'a [u8]>,
}

// SAFETY: it stands for a shared slice.
unsafe impl Sync for Matrix<'_> {}

impl<'a> Matrix<'a> {
    /// Sizes are not zero, and strides count elements. Panics if the matrix does not fit.
    #[inline]
    pub fn new(bytes: &'a [u8], dtype: DType, sizes: [usize; 2], strides: [usize; 2]) -> Self {
        let size = dtype.size();
        let [down, across] = [0, 1].map(|axis| (sizes[axis] - 1).saturating_mul(strides[axis]));
        let end = down.saturating_add(across).saturating_add(1).saturating_mul(size);
        assert!(end <= bytes.len() && sizes[0] > 0 && sizes[1] > 0);
        assert!(size.is_power_of_two() && bytes.as_ptr().addr() & (size - 1) == 0);
        Self { start: bytes.as_ptr(), dtype, size, sizes, strides, memory: PhantomData }
    }

    pub fn of_floats(floats: &'a [f32], sizes: [usize; 2], row_stride: usize) -> Self {
        Self::new(bytemuck::cast_slice(floats), DType::F32, sizes, [row_stride, 1])
    }

    pub fn of_row(bytes: &'a [u8], dtype: DType) -> Self {
        let columns = bytes.len() / dtype.size();
        Self::new(bytes, dtype, [1, columns], [columns, 1])
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn sizes(&self) -> [usize; 2] {
        self.sizes
    }

    pub fn strides(&self) -> [usize; 2] {
        self.strides
    }

    #[inline(always)]
    pub fn part(self, rows: &Range<usize>, columns: &Range<usize>) -> Self {
        assert!(!rows.is_empty() && rows.end <= self.sizes[0]);
        assert!(!columns.is_empty() && columns.end <= self.sizes[1]);
        let start = self.address(rows.start, columns.start);
        Self { start, sizes: [rows.len(), columns.len()], ..self }
    }

    #[inline(always)]
    pub fn address(&self, row: usize, column: usize) -> *const u8 {
        let index = row * self.strides[0] + column * self.strides[1];
        self.start.wrapping_add(index * self.size)
    }

    /// With so many rows taken as one. Unless that is 1, they must follow each other without a gap.
    #[inline(always)]
    pub fn joined(self, times: usize) -> Self {
        let ([rows, columns], [down, across]) = (self.sizes, self.strides);
        assert!(times == 1 || (self.strides == [columns, 1] && rows.is_multiple_of(times)));
        Self { sizes: [rows / times, columns * times], strides: [down * times, across], ..self }
    }

    pub fn transposed(self) -> Self {
        let [rows, columns] = self.sizes;
        let [down, across] = self.strides;
        Self { sizes: [columns, rows], strides: [across, down], ..self }
    }

    /// With a stride of zero along an axis of one element, so that a stride of 1 means a run.
    pub fn without_unit_strides(self) -> Self {
        let strides = [0, 1].map(|axis| if self.sizes[axis] > 1 { self.strides[axis] } else { 0 });
        Self { strides, ..self }
    }

    pub fn typed<T: Element>(self) -> MatRef<'a, T> {
        assert_eq!(self.dtype, T::DTYPE);
        let [rows, columns] = self.sizes;
        let [down, across] = self.without_unit_strides().strides;
        // SAFETY: these are the matrix's own elements, whose alignment `new` has checked.
        unsafe {
            MatRef::from_raw_parts(self.start.cast(), rows, columns, down as isize, across as isize)
        }
    }

    /// A row whose elements lie side by side.
    pub fn row<T: Element>(&self, row: usize) -> Option<&'a [T]> {
        assert!(self.dtype == T::DTYPE && row < self.sizes[0]);
        let is_dense = self.strides[1] == 1 || self.sizes[1] == 1;
        // SAFETY: these are the matrix's own elements, whose alignment `new` has checked.
        is_dense.then(|| unsafe {
            std::slice::from_raw_parts(self.address(row, 0).cast(), self.sizes[1])
        })
    }

    /// The memory of a row whose elements lie side by side, or are all one.
    #[inline(always)]
    pub fn row_bytes(&self, row: usize) -> Option<&'a [u8]> {
        assert!(row < self.sizes[0]);
        let count = match (self.sizes[1], self.strides[1]) {
            (1, _) | (_, 0) => 1,
            (columns, 1) => columns,
            _ => return None,
        };
        // SAFETY: these are the matrix's own elements.
        Some(unsafe { std::slice::from_raw_parts(self.address(row, 0), count * self.size) })
    }

    /// From the first element to the last, if they are whole 32-bit words side by side in each row.
    pub fn words(&self) -> Option<&'a [f32]> {
        let Self { sizes: [rows, columns], size, .. } = *self;
        let len = ((rows - 1) * self.strides[0] + columns) * size;
        let whole = self.strides[1] == 1 && (self.strides[0] * size).is_multiple_of(4);
        // SAFETY: the slice that the matrix was made of has all that lies between its elements too.
        let bytes = whole.then(|| unsafe { std::slice::from_raw_parts(self.start, len) })?;
        bytemuck::try_cast_slice(bytes).ok()
    }

    #[inline(always)]
    pub fn get(&self, row: usize, column: usize) -> f32 {
        assert!(row < self.sizes[0] && column < self.sizes[1]);
        let at = self.address(row, column);
        // SAFETY: the element is one of the matrix, and `new` has checked the alignment.
        unsafe {
            match self.dtype {
                DType::F32 => *at.cast(),
                DType::Bf16 => (*at.cast::<bf16>()).to_f32(),
                DType::F16 => (*at.cast::<f16>()).to_f32(),
                DType::S8 => f32::from(*at.cast::<i8>()),
                DType::U8 | DType::Pred => f32::from(*at),
                _ => unreachable!("it is not within f32"),
            }
        }
    }

    /// Fills the start of `out` with a row.
    #[inline(always)]
    pub fn read_row<V: Vector>(&self, zero: V, row: usize, out: &mut [f32]) {
        assert!(row < self.sizes[0]);
        let out = &mut out[..self.sizes[1]];
        let whole = if self.strides[1] == 1 { out.len() / V::LANES * V::LANES } else { 0 };
        // SAFETY: so many elements of the row lie side by side.
        unsafe {
            // The commonest type gets a loop that need not ask for it.
            match self.dtype {
                DType::Bf16 => self.widen(zero, DType::Bf16, row, &mut out[..whole]),
                dtype => self.widen(zero, dtype, row, &mut out[..whole]),
            }
        }
        for (column, out) in out.iter_mut().enumerate().skip(whole) {
            *out = self.get(row, column);
        }
    }

    /// # Safety
    ///
    /// `dtype` must be its own, and the row must have the elements of `out` side by side.
    #[inline(always)]
    unsafe fn widen<V: Vector>(&self, zero: V, dtype: DType, row: usize, out: &mut [f32]) {
        let start = self.address(row, 0);
        for (index, out) in out.chunks_exact_mut(V::LANES).enumerate() {
            let from = start.wrapping_add(index * V::LANES * dtype.size());
            // SAFETY: the caller's promise.
            unsafe { dtype.load(zero, from).store(out.as_mut_ptr()) };
        }
    }

    /// A row as f32, with zeros up to `len`. It is copied to `room` unless it lies so already.
    #[inline(always)]
    pub fn floats<'b, V: Vector>(
        &'b self,
        zero: V,
        row: usize,
        len: usize,
        room: &'b mut Option<Scratch>,
    ) -> &'b [f32] {
        let is_ready = self.dtype == DType::F32 && self.sizes[1] == len;
        if is_ready && let Some(floats) = self.row(row) {
            return floats;
        }
        let floats = room.get_or_insert_with(|| Scratch::new(len));
        self.read_row(zero, row, floats);
        floats[self.sizes[1]..].fill(0.0);
        floats
    }

    /// Whether all elements of a row are.
    #[inline(always)]
    pub fn is_finite(&self, row: usize) -> bool {
        match (self.dtype == DType::F32).then(|| self.row::<f32>(row)).flatten() {
            Some(floats) => floats.iter().fold(true, |all, x| all & x.is_finite()),
            None => (0..self.sizes[1]).all(|column| self.get(row, column).is_finite()),
        }
    }

    /// Whether it has rows side by side, and none repeats.
    pub fn has_own_rows(&self) -> bool {
        self.strides[0] != 0 && self.strides[1] == 1
    }

    /// Asks for a part ahead of its use.
    #[inline(always)]
    pub fn prefetch(&self, rows: &Range<usize>, columns: &Range<usize>) {
        for row in rows.clone() {
            for offset in (0..columns.len() * self.size).step_by(LINE) {
                prefetch(self.address(row, columns.start).wrapping_add(offset));
            }
        }
    }
}

/// A matrix to write, in rows whose elements lie side by side. Nothing else touches them.
pub struct MatrixMut<'a>(Matrix<'a>);

impl<'a> From<MatrixMut<'a>> for Matrix<'a> {
    fn from(written: MatrixMut<'a>) -> Self {
        written.0
    }
}

impl<'a> MatrixMut<'a> {
    pub fn of_floats(floats: &'a mut [f32], sizes: [usize; 2], row_stride: usize) -> Self {
        assert!(sizes[1] <= row_stride);
        let start = floats.as_mut_ptr().cast_const().cast();
        Self(Matrix { start, ..Matrix::of_floats(floats, sizes, row_stride) })
    }

    pub fn of_row(bytes: &'a mut [u8], dtype: DType) -> Self {
        let start = bytes.as_mut_ptr().cast_const();
        Self(Matrix { start, ..Matrix::of_row(bytes, dtype) })
    }

    /// # Safety
    ///
    /// The matrix must be as the type describes it, and `start` point to its first element, for writing.
    pub unsafe fn new(start: *mut u8, dtype: DType, sizes: [usize; 2], row_stride: usize) -> Self {
        let size = dtype.size();
        Self(Matrix { start, dtype, size, sizes, strides: [row_stride, 1], memory: PhantomData })
    }

    pub fn sizes(&self) -> [usize; 2] {
        self.0.sizes
    }

    #[inline(always)]
    pub fn joined(self, times: usize) -> Self {
        Self(self.0.joined(times))
    }

    #[inline(always)]
    pub fn prefetch(&self, rows: &Range<usize>, columns: &Range<usize>) {
        self.0.prefetch(rows, columns);
    }

    pub fn typed<T: Element>(self) -> MatMut<'a, T> {
        let Matrix { start, dtype, sizes: [rows, columns], strides: [down, _], .. } = self.0;
        assert_eq!(dtype, T::DTYPE);
        // SAFETY: these are the matrix's own elements, and it is given up.
        unsafe {
            MatMut::from_raw_parts_mut(start.cast_mut().cast(), rows, columns, down as isize, 1)
        }
    }

    pub fn row<T: Element>(&mut self, row: usize) -> &mut [T] {
        assert!(self.0.dtype == T::DTYPE && row < self.0.sizes[0]);
        let start = self.0.address(row, 0).cast_mut().cast();
        // SAFETY: the row's elements lie side by side, and are borrowed with the matrix.
        unsafe { std::slice::from_raw_parts_mut(start, self.0.sizes[1]) }
    }

    pub fn row_bytes(&mut self, row: usize) -> &mut [u8] {
        assert!(row < self.0.sizes[0]);
        let start = self.0.address(row, 0).cast_mut();
        // SAFETY: as for `row`.
        unsafe { std::slice::from_raw_parts_mut(start, self.0.sizes[1] * self.0.size) }
    }

    /// All of them, which must lie side by side.
    pub fn elements<T: Element>(&mut self) -> &mut [T] {
        let Matrix { start, dtype, sizes: [rows, columns], strides: [down, _], .. } = self.0;
        assert!(dtype == T::DTYPE && (rows == 1 || down == columns));
        // SAFETY: no other element lies between its own, which are borrowed with the matrix.
        unsafe { std::slice::from_raw_parts_mut(start.cast_mut().cast(), rows * columns) }
    }

    /// Where it lies, for a caller that writes it by its addresses while it holds this borrow.
    pub fn place(&mut self) -> Matrix<'_> {
        self.0
    }

    /// The start of a row and the stride of all, if they are f32.
    #[inline(always)]
    pub fn floats_from(&mut self, row: usize) -> Option<(*mut f32, usize)> {
        let start = self.0.address(row, 0).cast_mut().cast();
        (self.0.dtype == DType::F32).then_some((start, self.0.strides[0]))
    }

    /// Rounds a row to the matrix's type.
    #[inline(always)]
    pub fn write_row<V: Vector>(&mut self, zero: V, row: usize, values: &[f32]) {
        assert!(row < self.0.sizes[0] && values.len() == self.0.sizes[1]);
        let to = self.0.address(row, 0).cast_mut();
        let len = values.len();
        // SAFETY: the row has `len` elements of the matrix's type, and is ours alone.
        unsafe {
            match self.0.dtype {
                DType::F32 if len.is_multiple_of(V::LANES) => {
                    for index in (0..len).step_by(V::LANES) {
                        zero.load(values.as_ptr().add(index)).store(to.cast::<f32>().add(index));
                    }
                }
                DType::F32 => to.cast::<f32>().copy_from_nonoverlapping(values.as_ptr(), len),
                DType::Bf16 => {
                    round_to_bf16(zero, values, std::slice::from_raw_parts_mut(to.cast(), len))
                }
                DType::F16 => {
                    let whole = len / V::LANES * V::LANES;
                    for index in (0..whole).step_by(V::LANES) {
                        zero.load(values.as_ptr().add(index))
                            .store_f16(to.cast::<u16>().add(index));
                    }
                    std::slice::from_raw_parts_mut(to.cast::<f16>(), len)[whole..]
                        .convert_from_f32_slice(&values[whole..]);
                }
                _ => unreachable!("results are floats"),
            }
        }
    }
}

/// Fills the start of `out`.
#[inline(always)]
pub fn round_to_bf16<V: Vector>(zero: V, values: &[f32], out: &mut [u16]) {
    let whole = values.len() / V::LANES * V::LANES;
    let (vectors, rest) = out[..values.len()].split_at_mut(whole);
    for (from, to) in values.chunks_exact(V::LANES).zip(vectors.chunks_exact_mut(V::LANES)) {
        // SAFETY: both are one vector long.
        unsafe { zero.load(from.as_ptr()).rounded_to_bf16().store_bf16(to.as_mut_ptr()) };
    }
    rest.iter_mut().zip(&values[whole..]).for_each(|(to, &x)| *to = bf16::from_f32(x).to_bits());
}
