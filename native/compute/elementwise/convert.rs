//! Conversions between types. The floats of 16 bits go to and from f32 only.

use bytemuck::cast_slice_mut;
use half::bf16;
use num_traits::AsPrimitive;

use super::function::Function;
use crate::dtype::{DType, with_type};
use crate::error::Result;
use crate::matrix::{Matrix, MatrixMut};
use crate::shape::Output;
use crate::simd::{Vector, Work};

impl Function {
    /// A float that an integer type cannot hold becomes the nearest that it can, and NaN 0.
    pub fn conversion(from: DType, to: DType) -> Result<Self> {
        let types = [from, to];
        match types {
            [DType::F16, DType::F32] | [DType::F32, DType::F16] => {
                Ok(Self::new(&[from], to, move |instructions, [x, ..], out| {
                    instructions.run(Halves { x: Matrix::of_row(x, from), out });
                }))
            }
            [DType::Bf16, DType::F32] => Ok(Self::unary(types, bf16::to_f32)),
            [DType::F32, DType::Bf16] => Ok(Self::unary(types, bf16::from_f32)),
            [DType::F32, DType::S32] => Ok(Self::unary(types, saturated)),
            _ => with_type!(from, From in numbers => with_type!(to, To in numbers => {
                Ok(Self::unary(types, <From as AsPrimitive<To>>::as_))
            })),
        }
    }
}

/// From f16 or to it, for which the compiler finds no instructions by itself.
struct Halves<'a> {
    x: Matrix<'a>,
    out: &'a mut [u8],
}

impl Work for Halves<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector>(self, zero: V) {
        if self.x.dtype() == DType::F16 {
            return self.x.read_row(zero, 0, cast_slice_mut(self.out));
        }
        let floats = self.x.row(0).expect("it is one row");
        MatrixMut::of_row(self.out, DType::F16).write_row(zero, 0, floats);
    }
}

/// The same as `as`, for which the compiler uses no vectors.
#[inline(always)]
fn saturated(x: f32) -> i32 {
    const LIMIT: f32 = 2_147_483_648.0;
    let fits = x.abs() < LIMIT;
    let beyond = i32::from(x >= LIMIT) * i32::MAX + i32::from(x <= -LIMIT) * i32::MIN;
    // SAFETY: what is converted is finite, and within the range of i32.
    beyond | unsafe { (if fits { x } else { 0.0 }).to_int_unchecked::<i32>() }
}

/// The index of each element, in s64.
pub fn iota(out: Output) -> Result<()> {
    out.elements::<i64>()?.iter_mut().zip(0..).for_each(|(slot, index)| *slot = index);
    Ok(())
}
