//! Conversions between types. The floats of 16 bits go to and from f32 only.

use half::{bf16, f16};
use num_traits::AsPrimitive;

use super::Array;
use super::array::{indices, with_type};
use crate::error::Result;
use crate::pjrt::Element;

/// A float that an integer type cannot hold becomes the nearest that it can, and NaN 0.
pub fn convert(x: &Array, to: &'static Element) -> Result<Array> {
    match [x.element, to].map(|element| (element.kind, element.bits)) {
        [("f", 16), ("f", 32)] => each(x, to, f16::to_f32),
        [("bf", 16), ("f", 32)] => each(x, to, bf16::to_f32),
        [("f", 32), ("f", 16)] => each(x, to, f16::from_f32),
        [("f", 32), ("bf", 16)] => each(x, to, bf16::from_f32),
        _ => with_type!(x.element, From => with_type!(to, To => {
            each(x, to, <From as AsPrimitive<To>>::as_)
        })),
    }
}

/// The indices from 0 up to `count`.
pub fn iota(count: usize) -> Result<Array> {
    Array::collect(indices(), (0..count).map(|index| index as i64))
}

fn each<From: bytemuck::Pod, To: bytemuck::Pod>(
    x: &Array,
    to: &'static Element,
    cast: impl Fn(From) -> To,
) -> Result<Array> {
    Array::collect(to, x.values().iter().map(|&value| cast(value)))
}
