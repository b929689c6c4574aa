//! Elements of one type, which are either a buffer's or a step's own.

use bytemuck::Pod;

use crate::error::{Error, Result};
use crate::pjrt::Element;
use crate::runtime::{AlignedBytes, HostBytes};

pub struct Array {
    pub element: &'static Element,
    pub bytes: HostBytes,
}

impl Array {
    /// `fill` must write every element.
    pub(super) fn new<T: Pod>(
        element: &'static Element,
        count: usize,
        fill: impl FnOnce(&mut [T]),
    ) -> Result<Self> {
        let mut bytes = AlignedBytes::new(count * size_of::<T>())?;
        fill(bytemuck::cast_slice_mut(&mut bytes));
        Ok(Self { element, bytes: HostBytes::Own(bytes) })
    }

    pub(super) fn collect<T: Pod>(
        element: &'static Element,
        values: impl ExactSizeIterator<Item = T>,
    ) -> Result<Self> {
        Self::new(element, values.len(), |out| {
            out.iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
        })
    }

    /// Changes the elements, or a copy of them if they are a buffer's.
    pub(super) fn update<T: Pod>(self, change: impl FnOnce(&mut [T])) -> Result<Self> {
        let mut bytes = self.bytes.into_own()?;
        change(bytemuck::cast_slice_mut(&mut bytes));
        Ok(Self { element: self.element, bytes: HostBytes::Own(bytes) })
    }

    pub(super) fn values<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(&self.bytes)
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len() * 8 / self.element.bits
    }
}

/// The type of a comparison's results.
pub(super) fn truths() -> &'static Element {
    Element::named("u", 8).expect("a known type")
}

/// The type of every index.
pub(super) fn indices() -> &'static Element {
    Element::named("s", 64).expect("a known type")
}

pub(super) fn unknown(step: &str, element: &Element) -> Error {
    Error::Argument(format!("cannot compute {step} directly in {}{}", element.kind, element.bits))
}

/// Evaluates an expression with `$T` as the Rust type of an element: the first for an integer,
/// and the second, if there is one, for a float.
macro_rules! with_type {
    ($element:expr, $T:ident => $any:expr) => {
        $crate::direct::array::with_type!($element, $T => $any, $any)
    };
    ($element:expr, $T:ident => $integer:expr, $float:expr) => {
        match ($element.kind, $element.bits) {
            ("f", 32) => { type $T = f32; $float }
            ("f", 64) => { type $T = f64; $float }
            ("s", 8) => { type $T = i8; $integer }
            ("s", 16) => { type $T = i16; $integer }
            ("s", 32) => { type $T = i32; $integer }
            ("s", 64) => { type $T = i64; $integer }
            ("u", 8) => { type $T = u8; $integer }
            ("u", 16) => { type $T = u16; $integer }
            ("u", 32) => { type $T = u32; $integer }
            ("u", 64) => { type $T = u64; $integer }
            _ => Err($crate::direct::array::unknown("arithmetic", $element)),
        }
    };
}
pub(super) use with_type;

/// Evaluates an expression with `$T` as a type of an element's size, for steps that only move them.
macro_rules! with_width {
    ($element:expr, $T:ident => $any:expr) => {
        match $element.bits {
            8 => {
                type $T = u8;
                $any
            }
            16 => {
                type $T = u16;
                $any
            }
            32 => {
                type $T = u32;
                $any
            }
            64 => {
                type $T = u64;
                $any
            }
            128 => {
                type $T = [u64; 2];
                $any
            }
            _ => Err($crate::direct::array::unknown("a movement", $element)),
        }
    };
}
pub(super) use with_width;
