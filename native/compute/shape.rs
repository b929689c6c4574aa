//! Dense, row-major tensors: their shapes, and their memory as an operand or a result.

use std::fmt;

use bytemuck::Pod;
use smallvec::SmallVec;

use crate::dtype::DType;
use crate::error::{Error, Result, require};

/// A type and dimensions whose size in bits fits an `i64`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    dtype: DType,
    dims: SmallVec<[i64; 4]>,
}

impl Shape {
    /// A small eager operation makes several, mostly of a rank that is known when this is inlined.
    #[inline(always)]
    pub fn new(dtype: DType, dims: &[i64]) -> Result<Self> {
        // A zero does not excuse the other dimensions: strides multiply them too.
        let grow =
            |bits: i64, &dim: &i64| if dim < 0 { None } else { bits.checked_mul(dim.max(1)) };
        match dims.iter().try_fold(dtype.bits().max(8) as i64, grow) {
            Some(_) => Ok(Self { dtype, dims: SmallVec::from_slice(dims) }),
            None => Err(Self::impossible(dtype, dims)),
        }
    }

    #[cold]
    fn impossible(dtype: DType, dims: &[i64]) -> Error {
        let shape = Self { dtype, dims: dims.into() };
        Error::Argument(format!("{shape} has a negative or overflowing size"))
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline]
    pub fn dims(&self) -> &[i64] {
        &self.dims
    }

    /// The dimensions, of which there must be `RANK`, and none of them zero.
    pub fn sizes<const RANK: usize>(&self) -> Result<[usize; RANK]> {
        match <[i64; RANK]>::try_from(self.dims()) {
            Ok(dims) if self.count() > 0 => Ok(dims.map(|dim| dim as usize)),
            _ => {
                Err(Error::Argument(format!("expected {RANK} axes that are not empty, got {self}")))
            }
        }
    }

    #[inline]
    pub fn count(&self) -> usize {
        if self.dtype == DType::Token { 0 } else { self.dims.iter().product::<i64>() as usize }
    }

    /// The size of the data, in which elements of less than a byte are packed.
    #[inline]
    pub fn bytes(&self) -> usize {
        (self.count() * self.dtype.bits()).div_ceil(8)
    }

    /// The size of the data with at least a byte for each element.
    #[inline]
    pub fn unpacked_bytes(&self) -> usize {
        self.count() * self.dtype.bits().div_ceil(8)
    }

    #[inline]
    pub fn check_size(&self, data: &[u8]) -> Result<()> {
        let expected = self.bytes();
        let found = data.len();
        require!(expected == found, "{self} takes {expected} bytes, but the data has {found}");
        Ok(())
    }

    fn misaligned(&self) -> Error {
        Error::Argument(format!("{self} is not aligned"))
    }
}

/// Written as Nx writes it: `f32[2][3]`.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.dtype.fmt(f)?;
        self.dims.iter().try_for_each(|dim| write!(f, "[{dim}]"))
    }
}

pub struct Input<'a> {
    pub shape: Shape,
    pub bytes: &'a [u8],
}

/// What it holds at first is arbitrary, unless an operation says that it works in place.
pub struct Output<'a> {
    pub shape: Shape,
    pub bytes: &'a mut [u8],
}

impl<'a> Input<'a> {
    pub fn elements<T: Pod>(&self) -> Result<&'a [T]> {
        self.shape.check_size(self.bytes)?;
        bytemuck::try_cast_slice(self.bytes).map_err(|_| self.shape.misaligned())
    }
}

impl<'a> Output<'a> {
    pub fn elements<T: Pod>(self) -> Result<&'a mut [T]> {
        self.shape.check_size(self.bytes)?;
        bytemuck::try_cast_slice_mut(self.bytes).map_err(|_| self.shape.misaligned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(kind: &str, bits: usize, dims: &[i64]) -> Result<Shape> {
        Shape::new(DType::named(kind, bits).unwrap(), dims)
    }

    #[test]
    fn sizes() -> Result<()> {
        let sizes = |shape: Shape| (shape.count(), shape.bytes(), shape.unpacked_bytes());
        assert_eq!(sizes(shape("f", 32, &[2, 3])?), (6, 24, 24));
        assert_eq!(sizes(shape("c", 128, &[])?), (1, 16, 16));
        assert_eq!(sizes(shape("u", 2, &[5])?), (5, 2, 5));
        assert_eq!(sizes(shape("token", 0, &[])?), (0, 0, 0));
        Ok(())
    }

    #[test]
    fn impossible_sizes_are_refused() {
        for dims in [&[-1][..], &[1 << 32, 1 << 32], &[0, 1 << 40, 1 << 40], &[i64::MAX]] {
            assert!(shape("u", 4, dims).is_err(), "{dims:?}");
        }
    }
}
