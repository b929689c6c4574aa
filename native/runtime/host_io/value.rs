//! A value on its way into or out of a running program.

use std::ops::Deref;

use super::Access;
use crate::error::{Code, Result};
use crate::pjrt::Shape;
use crate::pjrt::ffi::Tensor;
use crate::runtime::cleanup::Deferred;
use crate::runtime::memory::{AlignedBytes, Contents};

const SMALL: usize = 4096;

pub struct Incoming {
    pub(super) shape: Shape,
    data: Box<dyn Deref<Target = [u8]> + Send>,
}

impl Incoming {
    pub fn new(shape: Shape, data: impl Deref<Target = [u8]> + Send + 'static) -> Result<Self> {
        shape.check_size(&data)?;
        Ok(Self { shape, data: Box::new(data) })
    }

    /// # Safety
    ///
    /// `results` must be those of a call whose operands nothing is borrowing.
    pub unsafe fn deliver(
        values: &[Self],
        access: &Access,
        results: &mut [Tensor],
        operation: &'static str,
    ) -> Result<()> {
        let expected = || results.iter().map(|result| &result.shape);
        let found = || values.iter().map(|value| &value.shape);
        if !expected().eq(found()) {
            let expected = list(expected());
            let found = list(found());
            let message = format!("the program expects ({expected}), but was given ({found})");
            return Err(Code::INVALID_ARGUMENT.error(operation, message));
        }
        for (value, result) in values.iter().zip(results) {
            // SAFETY: the caller vouches for the results, and one is borrowed at a time.
            unsafe { access.write(result, &value.data) }?;
        }
        Ok(())
    }
}

fn list<'a>(shapes: impl Iterator<Item = &'a Shape>) -> String {
    shapes.map(Shape::to_string).collect::<Vec<_>>().join(", ")
}

pub struct Outgoing {
    pub shape: Shape,
    pub data: Contents,
}

impl Outgoing {
    pub fn copy_of(operand: &Tensor, access: &Access) -> Result<Self> {
        let len = operand.shape.bytes();
        let data = if len < SMALL {
            let mut copy = vec![0; len];
            access.read(operand, &mut copy)?;
            Contents::Small(copy)
        } else {
            let mut copy = AlignedBytes::new(len)?;
            access.read(operand, &mut copy)?;
            Contents::Copied(Deferred::new(copy), len)
        };
        Ok(Self { shape: operand.shape.clone(), data })
    }
}
