//! Conversions between types. The floats of 16 bits go to and from f32 only.

use half::{bf16, f16};
use num_traits::AsPrimitive;

use super::Array;
use super::array::{indices, with_type};
use super::number::Number;
use crate::error::Result;
use crate::pjrt::Element;

/// A float beyond an integer type's range wraps around, unless it is to `saturate`.
pub fn convert(x: &Array, to: &'static Element, saturate: bool) -> Result<Array> {
    match [x.element, to].map(|element| (element.kind, element.bits)) {
        [("f", 16), ("f", 32)] => each(x, to, f16::to_f32),
        [("bf", 16), ("f", 32)] => each(x, to, bf16::to_f32),
        [("f", 32), ("f", 16)] => each(x, to, f16::from_f32),
        [("f", 32), ("bf", 16)] => each(x, to, bf16::from_f32),
        [("f", 64), ("s" | "u", _)] if !saturate => with_type!(to, To => each(x, to, wrap::<To>)),
        [("f", 32), ("s" | "u", _)] if !saturate => {
            with_type!(to, To => each(x, to, |x: f32| wrap::<To>(x.into())))
        }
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

/// Only an infinity saturates, and NaN is 0.
fn wrap<To: Number>(x: f64) -> To
where
    f64: AsPrimitive<To>,
    i64: AsPrimitive<To>,
{
    const TURN: f64 = (1_u128 << 64) as f64;
    if x.abs() < TURN / 2.0 {
        (x as i64).as_()
    } else if x.is_finite() {
        ((x - (x / TURN).trunc() * TURN) as i128 as i64).as_()
    } else {
        x.as_()
    }
}
