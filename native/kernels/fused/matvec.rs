//! A large f32 matrix times a vector, where the matrix is not one of weights.

use super::matrix::{Matrix, Number};
use super::streaming;
use crate::error::{Error, Result, require};
use crate::kernels::simd::Instructions;
use crate::kernels::threads::Threads;
use crate::pjrt::Shape;
use crate::pjrt::ffi::{Call, Handler};

/// The attribute `axis` is the one of the matrix that is contracted.
pub struct Matvec;

impl Handler for Matvec {
    const NAME: &str = "exla_matvec";

    fn call(call: &Call) -> Result<()> {
        let ([matrix, vector], [out]) = call.host_buffers()?;
        let axis = call.integer("axis")?;
        let (&[rows @ (1..), width @ (1..)], 0..=1) = (matrix.shape.dims(), axis) else {
            return Err(Error::Argument(format!(
                "cannot contract axis {axis} of {}",
                matrix.shape
            )));
        };
        let (rows, width) = (rows as usize, width as usize);
        let (sizes, strides) =
            if axis == 0 { ([rows, width], [width, 1]) } else { ([width, rows], [1, width]) };
        let is_f32 = |shape: &&Shape| (shape.element().kind, shape.element().bits) == ("f", 32);
        require!(
            [&matrix.shape, &vector.shape, &out.shape].iter().all(is_f32)
                && [vector.shape.count(), out.shape.count()] == sizes,
            "{} times {} is not {}",
            matrix.shape,
            vector.shape,
            out.shape
        );
        streaming::multiply(
            Instructions::of(call)?,
            Threads::of(call),
            vector.elements()?,
            Matrix::new(matrix.bytes, Number::F32, sizes, strides),
            out.elements()?,
        );
        Ok(())
    }
}
