//! A tensor that is read or written where it lies, by a stride for each axis. A stride of zero
//! broadcasts. Kernels take it as a stack of the matrices in its last two axes.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;
use smallvec::SmallVec;

use crate::dtype::DType;
use crate::error::{Result, require};
use crate::layout::Layout;
use crate::matrix::{Matrix, MatrixMut};
use crate::shape::{Input, Output, Shape};

/// It is not empty.
#[derive(Clone)]
pub struct View<'a> {
    /// All of the tensor that it looks into.
    pub(crate) bytes: &'a [u8],
    dtype: DType,
    layout: Layout,
}

impl<'a> View<'a> {
    pub fn new(Input { shape, bytes }: Input<'a>, layout: Layout) -> Result<Self> {
        check(&shape, bytes)?;
        require!(layout.fits(shape.count()), "the axes {:?} do not fit in {shape}", layout.0);
        Ok(Self { bytes, dtype: shape.dtype(), layout })
    }

    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.layout
    }

    /// `order` must have each axis once, but for any that has one element or repeats it. It may add those of size 1 by any greater number.
    pub(crate) fn rearranged(&self, order: &[usize]) -> Self {
        Self { layout: rearranged(&self.layout, order), ..*self }
    }

    /// The memory of one place along the first axis, if those do not interleave.
    pub(crate) fn slice(&self, index: usize) -> Option<&'a [u8]> {
        let (&(_, stride), rest) = self.layout.0.split_first()?;
        let size = stride as usize * self.dtype.size();
        self.bytes
            .get(index * size..)?
            .get(..size)
            .filter(|_| Layout(rest.into()).fits(stride as usize))
    }

    /// Its elements, if they follow each other in its order.
    pub(crate) fn dense<T: Pod>(&self) -> Option<&'a [T]> {
        let in_order = matches!(Layout::merged(self.layout.0.clone()).0[..], [] | [(_, 1)]);
        in_order.then(|| &bytemuck::cast_slice(self.bytes)[..self.layout.count()])
    }

    /// Along the first axis.
    pub(crate) fn first_slices(&self, count: usize) -> Self {
        Self { layout: shortened(&self.layout, 0, count), ..*self }
    }

    /// The number of matrices, of their rows and of their columns.
    pub(crate) fn stack(&self) -> Result<[usize; 3]> {
        stack(&self.layout)
    }

    /// As `stack`, for a kernel that reads it as f32.
    pub(crate) fn stack_of_f32(&self) -> Result<[usize; 3]> {
        if self.dtype.is_within_f32() { self.stack() } else { Err(self.dtype.unsupported()) }
    }

    #[inline]
    pub(crate) fn matrix(&self, index: usize) -> Matrix<'a> {
        let (start, sizes, strides) = self.layout.matrix(index);
        Matrix::new(&self.bytes[start * self.dtype.size()..], self.dtype, sizes, strides)
    }
}

/// Written as the dense tensor that it stands for.
impl fmt::Display for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.dtype.fmt(f)?;
        self.layout.sizes().try_for_each(|size| write!(f, "[{size}]"))
    }
}

/// A result, of which each task takes a part. It reaches each element once.
pub struct ViewMut<'a> {
    start: *mut u8,
    dtype: DType,
    layout: Layout,
    memory: PhantomData<&'a mut [u8]>,
}

// SAFETY: only `part` reaches the memory, and its callers keep out of each other's way.
unsafe impl Sync for ViewMut<'_> {}

impl<'a> ViewMut<'a> {
    pub fn new(Output { shape, bytes }: Output<'a>, layout: Layout) -> Result<Self> {
        check(&shape, bytes)?;
        require!(layout.fills(shape.count()), "the axes {:?} do not fill {shape}", layout.0);
        Ok(Self { start: bytes.as_mut_ptr(), dtype: shape.dtype(), layout, memory: PhantomData })
    }

    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.layout
    }

    /// As for a `View`.
    pub(crate) fn rearranged(self, order: &[usize]) -> Self {
        let layout = rearranged(&self.layout, order);
        assert!(layout.fills(self.layout.count()));
        Self { layout, ..self }
    }

    /// As for a `View`. The elements of a row must lie side by side.
    pub(crate) fn stack(&self) -> Result<[usize; 3]> {
        let sizes = stack(&self.layout)?;
        let has_rows = matches!(self.layout.0.last(), Some((1, _) | (_, 1)));
        require!(has_rows, "the axes {:?} do not fill a result with rows", self.layout.0);
        Ok(sizes)
    }

    /// As `stack`, for a kernel that computes it in f32.
    pub(crate) fn stack_of_f32(&self) -> Result<[usize; 3]> {
        match self.dtype {
            DType::F32 | DType::Bf16 | DType::F16 => self.stack(),
            other => Err(other.unsupported()),
        }
    }

    /// As for a `View`.
    pub(crate) fn first_slices(&mut self, count: usize) -> ViewMut<'_> {
        ViewMut { layout: shortened(&self.layout, 0, count), ..*self }
    }

    /// All of the result, which its axes must fill.
    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        assert!(self.layout.fills(self.layout.count()));
        // SAFETY: it reaches each of so many elements from its start, and no part is in use.
        unsafe {
            std::slice::from_raw_parts_mut(self.start, self.layout.count() * self.dtype.size())
        }
    }

    /// # Safety
    ///
    /// No other part that is in use may overlap this one.
    #[inline]
    pub(crate) unsafe fn part(
        &self,
        index: usize,
        rows: &Range<usize>,
        columns: &Range<usize>,
    ) -> MatrixMut<'_> {
        let (start, sizes, [down, across]) = self.layout.matrix(index);
        assert!(across == 1 || sizes[1] == 1);
        assert!(rows.start < rows.end && rows.end <= sizes[0]);
        assert!(columns.start < columns.end && columns.end <= sizes[1]);
        let offset = (start + rows.start * down + columns.start) * self.dtype.size();
        // SAFETY: `new` has checked that the layout reaches each element of the result once.
        unsafe {
            MatrixMut::new(self.start.add(offset), self.dtype, [rows.len(), columns.len()], down)
        }
    }
}

/// Has `compute` fill some rows of the results, which are one matrix each, from those of the operands.
///
/// # Safety
///
/// No other part of those rows of the results may be in use.
pub(crate) unsafe fn on_rows<T>(
    rows: &Range<usize>,
    operands: &[Matrix],
    results: &[&ViewMut],
    compute: impl FnOnce(&[Matrix], &[&ViewMut]) -> T,
) -> T {
    let operands = operands.iter().map(|x| x.part(rows, &(0..x.sizes()[1])));
    let outs = results.iter().map(|&result| {
        let (_, [all, _], [down, _]) = result.layout.matrix(0);
        assert!(rows.start < rows.end && rows.end <= all);
        let start = result.start.wrapping_add(rows.start * down * result.dtype.size());
        let layout = shortened(&result.layout, result.layout.0.len() - 2, rows.len());
        ViewMut { start, layout, ..*result }
    });
    let outs: SmallVec<[_; 4]> = outs.collect();
    compute(&operands.collect::<SmallVec<[_; 8]>>(), &outs.iter().collect::<SmallVec<[_; 4]>>())
}

fn check(shape: &Shape, bytes: &[u8]) -> Result<()> {
    let size = shape.dtype().size();
    shape.check_size(bytes)?;
    require!(size > 0 && bytes.as_ptr().addr().is_multiple_of(size), "{shape} is not aligned");
    Ok(())
}

fn rearranged(layout: &Layout, order: &[usize]) -> Layout {
    Layout(order.iter().map(|&axis| layout.0.get(axis).copied().unwrap_or((1, 0))).collect())
}

fn shortened(layout: &Layout, axis: usize, most: usize) -> Layout {
    let mut layout = layout.clone();
    layout.0[axis].0 = layout.0[axis].0.min(most);
    layout
}

fn stack(layout: &Layout) -> Result<[usize; 3]> {
    let [ref batch @ .., (rows, _), (columns, _)] = layout.0[..] else {
        return Err(crate::Error::Argument("expected a stack of matrices".into()));
    };
    require!(layout.count() < usize::MAX, "the axes {:?} overflow", layout.0);
    Ok([batch.iter().map(|&(size, _)| size).product(), rows, columns])
}
