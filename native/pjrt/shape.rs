//! Element types and array shapes.

use std::fmt;

use smallvec::SmallVec;

use super::sys;
use crate::error::{Error, Result, require};
use crate::limits::RANK;

#[derive(Debug, PartialEq, Eq)]
pub struct Element {
    /// The atom in the Elixir type `{kind, bits}`.
    pub kind: &'static str,
    pub bits: usize,
    pub(super) pjrt: sys::PJRT_Buffer_Type,
    /// XLA's `PrimitiveType`, which HLO protos and the FFI use.
    primitive: i32,
}

const fn element(kind: &'static str, bits: usize, pjrt: u32, primitive: i32) -> Element {
    Element { kind, bits, pjrt, primitive }
}

static ELEMENTS: [Element; 22] = [
    element("f", 32, sys::PJRT_Buffer_Type_F32, 11),
    element("f", 64, sys::PJRT_Buffer_Type_F64, 12),
    element("f", 16, sys::PJRT_Buffer_Type_F16, 10),
    element("f", 8, sys::PJRT_Buffer_Type_F8E5M2, 19),
    element("f8_e4m3fn", 8, sys::PJRT_Buffer_Type_F8E4M3FN, 20),
    element("bf", 16, sys::PJRT_Buffer_Type_BF16, 16),
    element("s", 2, sys::PJRT_Buffer_Type_S2, 26),
    element("s", 4, sys::PJRT_Buffer_Type_S4, 21),
    element("s", 8, sys::PJRT_Buffer_Type_S8, 2),
    element("s", 16, sys::PJRT_Buffer_Type_S16, 3),
    element("s", 32, sys::PJRT_Buffer_Type_S32, 4),
    element("s", 64, sys::PJRT_Buffer_Type_S64, 5),
    element("u", 2, sys::PJRT_Buffer_Type_U2, 27),
    element("u", 4, sys::PJRT_Buffer_Type_U4, 22),
    element("u", 8, sys::PJRT_Buffer_Type_U8, 6),
    element("u", 16, sys::PJRT_Buffer_Type_U16, 7),
    element("u", 32, sys::PJRT_Buffer_Type_U32, 8),
    element("u", 64, sys::PJRT_Buffer_Type_U64, 9),
    element("c", 64, sys::PJRT_Buffer_Type_C64, 15),
    element("c", 128, sys::PJRT_Buffer_Type_C128, 18),
    element("pred", 8, sys::PJRT_Buffer_Type_PRED, 1),
    // Plugins take an empty array of booleans where a program takes a token.
    element("token", 0, sys::PJRT_Buffer_Type_PRED, 17),
];

impl Element {
    pub fn named(kind: &str, bits: usize) -> Option<&'static Self> {
        ELEMENTS.iter().find(|element| element.kind == kind && element.bits == bits)
    }

    pub fn from_primitive(primitive: i32) -> Option<&'static Self> {
        ELEMENTS.iter().find(|element| element.primitive == primitive)
    }

    pub fn is_token(&self) -> bool {
        self.bits == 0
    }

    /// Whether several elements share a byte.
    pub fn is_packed(&self) -> bool {
        matches!(self.bits, 2 | 4)
    }
}

/// An element type and dimensions whose size in bits fits an `i64`. XLA aborts on any other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    element: &'static Element,
    dims: SmallVec<[i64; 4]>,
}

impl Shape {
    pub fn new(element: &'static Element, dims: &[i64]) -> Result<Self> {
        require!(dims.len() <= RANK, "a tensor has over {RANK} dimensions");
        let shape = Self { element, dims: SmallVec::from_slice(dims) };
        // A zero does not excuse the other dimensions: XLA multiplies them too.
        let grow =
            |bits: i64, &dim: &i64| if dim < 0 { None } else { bits.checked_mul(dim.max(1)) };
        match dims.iter().try_fold(element.bits.max(8) as i64, grow) {
            Some(_) => Ok(shape),
            None => Err(Error::Argument(format!("{shape} has a negative or overflowing size"))),
        }
    }

    pub fn element(&self) -> &'static Element {
        self.element
    }

    pub fn dims(&self) -> &[i64] {
        &self.dims
    }

    /// The dimensions of the buffer that stands for this shape.
    pub(super) fn buffer_dims(&self) -> &[i64] {
        if self.element.is_token() { &[0] } else { &self.dims }
    }

    pub fn count(&self) -> usize {
        self.buffer_dims().iter().product::<i64>() as usize
    }

    /// The size of the data in Elixir and on the device, where sub-byte elements are packed.
    pub fn bytes(&self) -> usize {
        (self.count() * self.element.bits).div_ceil(8)
    }

    pub fn check_size(&self, data: &[u8]) -> Result<()> {
        let (expected, found) = (self.bytes(), data.len());
        require!(expected == found, "{self} takes {expected} bytes, but the data has {found}");
        Ok(())
    }

    /// The size of the data as PJRT transfers it, with at least a byte for each element.
    pub fn unpacked_bytes(&self) -> usize {
        self.count() * self.element.bits.div_ceil(8)
    }
}

/// Written as Nx writes it: `f32[2][3]`.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.element.kind {
            kind @ ("pred" | "token" | "f8_e4m3fn") => f.write_str(kind)?,
            kind => write!(f, "{kind}{}", self.element.bits)?,
        }
        self.dims.iter().try_for_each(|dim| write!(f, "[{dim}]"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(kind: &str, bits: usize, dims: &[i64]) -> Result<Shape> {
        Shape::new(Element::named(kind, bits).unwrap(), dims)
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
