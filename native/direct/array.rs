//! Elements of one type, which are either a buffer's or a step's own.

use exla_compute::{DType, Input, Output, Shape};

use crate::error::Result;
use crate::runtime::{AlignedBytes, HostBytes};

pub struct Array {
    pub dtype: DType,
    pub bytes: HostBytes,
}

impl Array {
    /// `fill` must write every element.
    #[inline(always)]
    pub(super) fn new(
        dtype: DType,
        sizes: &[usize],
        fill: impl FnOnce(Output) -> exla_compute::Result<()>,
    ) -> Result<Self> {
        let shape = shape(dtype, sizes)?;
        let mut bytes = AlignedBytes::new(shape.bytes())?;
        fill(Output { shape, bytes: &mut bytes })?;
        Ok(Self { dtype, bytes: HostBytes::Own(bytes) })
    }

    /// Changes the elements, or a copy of them if they are a buffer's.
    pub(super) fn update(
        self,
        change: impl FnOnce(Output) -> exla_compute::Result<()>,
    ) -> Result<Self> {
        let shape = shape(self.dtype, &[self.len()])?;
        let mut bytes = self.bytes.into_own()?;
        change(Output { shape, bytes: &mut bytes })?;
        Ok(Self { dtype: self.dtype, bytes: HostBytes::Own(bytes) })
    }

    #[inline(always)]
    pub fn flat(&self) -> Result<Input<'_>> {
        self.shaped(&[self.len()])
    }

    #[inline(always)]
    pub(super) fn shaped(&self, sizes: &[usize]) -> Result<Input<'_>> {
        Ok(Input { shape: shape(self.dtype, sizes)?, bytes: &self.bytes })
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len() * 8 / self.dtype.bits()
    }
}

#[inline(always)]
fn shape(dtype: DType, sizes: &[usize]) -> Result<Shape> {
    Ok(Shape::new(dtype, bytemuck::cast_slice(sizes))?)
}
