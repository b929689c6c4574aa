//! Conversions between types. The floats of 16 bits go to and from f32 only.

use bytemuck::Pod;
use half::{bf16, f16};
use num_traits::AsPrimitive;

use super::map::fill;
use crate::dtype::{DType, with_type};
use crate::error::Result;
use crate::shape::{Input, Output};

/// A float that an integer type cannot hold becomes the nearest that it can, and NaN 0.
pub fn convert(x: &Input, out: Output) -> Result<()> {
    match (x.shape.dtype(), out.shape.dtype()) {
        (DType::F16, DType::F32) => each(x, out, f16::to_f32),
        (DType::Bf16, DType::F32) => each(x, out, bf16::to_f32),
        (DType::F32, DType::F16) => each(x, out, f16::from_f32),
        (DType::F32, DType::Bf16) => each(x, out, bf16::from_f32),
        (from, to) => with_type!(from, From in numbers => with_type!(to, To in numbers => {
            each(x, out, <From as AsPrimitive<To>>::as_)
        })),
    }
}

/// The index of each element, in s64.
pub fn iota(out: Output) -> Result<()> {
    let count = out.shape.count();
    fill(out, (0..count).map(|index| index as i64))
}

fn each<From: Pod, To: Pod>(x: &Input, out: Output, cast: impl Fn(From) -> To) -> Result<()> {
    fill(out, x.elements()?.iter().map(|&value| cast(value)))
}
