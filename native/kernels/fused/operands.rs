//! A call's operands and its result, each as a stack of matrices.
//!
//! The attribute `batch` has the sizes of the axes along which they are stacked. `strides` has, for
//! each operand and then for the result, a stride for each of those axes, for rows and for columns.

use std::marker::PhantomData;
use std::ops::Range;

use smallvec::SmallVec;

use super::matrix::{Matrix, MatrixMut, Number};
use crate::error::{Error, Result, require};
use crate::pjrt::Shape;
use crate::pjrt::ffi::{Call, Input, Output};

pub struct Operands<'a> {
    inputs: std::vec::IntoIter<Input<'a>>,
    output: Output<'a>,
    batch: &'a [i64],
    strides: std::slice::ChunksExact<'a, i64>,
}

/// The attribute `name`, which must have `N` positive numbers.
pub fn sizes<const N: usize>(call: &Call, name: &str) -> Result<[usize; N]> {
    match <[i64; N]>::try_from(call.integers(name)?) {
        Ok(sizes) if sizes.iter().all(|&size| size > 0) => Ok(sizes.map(|size| size as usize)),
        _ => Err(Error::Argument(format!("expected {name} to be {N} positive numbers"))),
    }
}

impl<'a> Operands<'a> {
    pub fn of(call: &Call<'a>) -> Result<Self> {
        let (inputs, [output]) = call.all_host_buffers()?;
        let (batch, strides) = (call.integers("batch")?, call.integers("strides")?);
        require!(
            strides.len() == (inputs.len() + 1) * (batch.len() + 2)
                && strides.iter().all(|&stride| stride >= 0)
                && batch.iter().all(|&size| size > 0),
            "{strides:?} are not the strides of {} stacks of {batch:?} matrices",
            inputs.len() + 1
        );
        let strides = strides.chunks_exact(batch.len() + 2);
        Ok(Self { inputs: inputs.into_iter(), output, batch, strides })
    }

    /// The next operand, whose matrices have these sizes.
    pub fn take(&mut self, sizes: [usize; 2]) -> Result<Stack<'a>> {
        let Input { shape, bytes } =
            self.inputs.next().ok_or_else(|| Error::Argument("expected more operands".into()))?;
        Ok(Stack { bytes, layout: self.layout(&shape, sizes)? })
    }

    /// The operands that are left, which are a formula's, and the result.
    pub fn finish(
        mut self,
        sizes: [usize; 2],
        result_sizes: [usize; 2],
    ) -> Result<(Vec<Stack<'a>>, Results<'a>)> {
        let rest = (0..self.inputs.len()).map(|_| self.take(sizes)).collect::<Result<_>>()?;
        let shape = self.output.shape.clone();
        let layout = self.layout(&shape, result_sizes)?;
        require!(
            layout.number.size() > 1 && layout.fills(shape.count()),
            "the strides {:?} do not fill {shape} with rows of floats",
            layout.strides
        );
        Ok((rest, Results { start: self.output.bytes.as_mut_ptr(), layout, memory: PhantomData }))
    }

    fn layout(&mut self, shape: &Shape, sizes: [usize; 2]) -> Result<Layout<'a>> {
        let strides = self.strides.next().expect("their number was checked");
        let layout = Layout { number: Number::of(shape)?, batch: self.batch, sizes, strides };
        let reach = |last: u128, (size, stride): (usize, usize)| {
            last.saturating_add((size as u128 - 1) * stride as u128)
        };
        require!(
            layout.axes().fold(0, reach) < shape.count() as u128,
            "matrices of {sizes:?} with the strides {strides:?} do not fit in {shape}"
        );
        Ok(layout)
    }
}

struct Layout<'a> {
    number: Number,
    batch: &'a [i64],
    sizes: [usize; 2],
    strides: &'a [i64],
}

impl Layout<'_> {
    /// The size and the stride of each.
    fn axes(&self) -> impl Iterator<Item = (usize, usize)> {
        let sizes = self.batch.iter().map(|&size| size as usize).chain(self.sizes);
        sizes.zip(self.strides.iter().map(|&stride| stride as usize))
    }

    /// Whether it reaches each of so many elements once, and those of a row one after another.
    fn fills(&self, count: usize) -> bool {
        let mut axes: SmallVec<[_; 8]> = self.axes().filter(|&(size, _)| size > 1).collect();
        axes.sort_unstable_by_key(|&(_, stride)| stride);
        let next = |covered: usize, &(size, stride)| (stride == covered).then(|| covered * size);
        axes.iter().try_fold(1, next) == Some(count)
            && (self.sizes[1] == 1 || self.matrix_strides()[1] == 1)
    }

    fn matrix_strides(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.strides[self.batch.len() + axis] as usize)
    }

    /// In bytes.
    fn offset(&self, mut index: usize) -> usize {
        let mut offset = 0;
        for (&size, &stride) in self.batch.iter().zip(self.strides).rev() {
            offset += index % size as usize * stride as usize;
            index /= size as usize;
        }
        offset * self.number.size()
    }
}

pub struct Stack<'a> {
    /// The whole operand.
    pub bytes: &'a [u8],
    layout: Layout<'a>,
}

impl<'a> Stack<'a> {
    pub fn matrix(&self, index: usize) -> Matrix<'a> {
        let Layout { number, sizes, .. } = self.layout;
        let bytes = &self.bytes[self.layout.offset(index)..];
        Matrix::new(bytes, number, sizes, self.layout.matrix_strides())
    }
}

/// The result, of which each task takes a part.
pub struct Results<'a> {
    start: *mut u8,
    layout: Layout<'a>,
    memory: PhantomData<&'a mut [u8]>,
}

// SAFETY: only `part` reaches the memory, and its callers keep out of each other's way.
unsafe impl Sync for Results<'_> {}

impl Results<'_> {
    /// The number of matrices.
    pub fn count(&self) -> usize {
        self.layout.batch.iter().product::<i64>() as usize
    }

    /// For kernels that take no stacks.
    pub fn single(self) -> Result<Self> {
        require!(self.count() == 1, "expected no batch");
        Ok(self)
    }

    /// # Safety
    ///
    /// No other part that is in use may overlap this one.
    pub unsafe fn part(
        &self,
        index: usize,
        rows: &Range<usize>,
        columns: &Range<usize>,
    ) -> MatrixMut<'_> {
        let (Layout { number, sizes, .. }, [stride, _]) =
            (&self.layout, self.layout.matrix_strides());
        assert!(rows.start < rows.end && rows.end <= sizes[0]);
        assert!(columns.start < columns.end && columns.end <= sizes[1]);
        let offset =
            self.layout.offset(index) + (rows.start * stride + columns.start) * number.size();
        // SAFETY: `finish` has checked that the layout reaches each element of the result once.
        unsafe {
            MatrixMut::new(self.start.add(offset), *number, [rows.len(), columns.len()], stride)
        }
    }
}
