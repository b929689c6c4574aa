//! What a handler is given: operands, results and attributes.

use std::marker::PhantomData;

use super::abi;
use crate::error::{Error, Result};
use crate::pjrt::{Element, Shape, array};

/// XLA's `PrimitiveType` of `i64`.
const S64: i32 = 5;

pub struct Call<'a> {
    pub(super) frame: &'a abi::Frame,
}

/// An operand or result: dense, row-major, and aligned for its elements.
pub struct Tensor<'a> {
    pub shape: Shape,
    pub data: *mut u8,
    call: PhantomData<&'a ()>,
}

impl<'a> Call<'a> {
    pub fn operands(&self) -> Result<Vec<Tensor<'a>>> {
        tensors(&self.frame.operands.body)
    }

    pub fn results(&self) -> Result<Vec<Tensor<'a>>> {
        tensors(&self.frame.results.body)
    }

    /// The attribute `name`, which must be an `array<i64>`.
    pub fn integers(&self, name: &str) -> Result<&'a [i64]> {
        let list = &self.frame.attributes.body;
        // SAFETY: the three arrays have `count` entries, and a kind says what its item points to.
        let lookup = |index: usize| unsafe {
            let key = &**list.names.add(index);
            let found = array(key.bytes, key.len) == name.as_bytes();
            let item = (found && *list.kinds.add(index) == abi::ARRAY_ATTRIBUTE)
                .then(|| &*(*list.items.add(index)).cast::<abi::Array>())?;
            (item.primitive == S64).then(|| array(item.data.cast(), item.len))
        };
        let missing = || Error::Argument(format!("expected an array<i64> attribute named {name}"));
        (0..list.count).find_map(lookup).ok_or_else(missing)
    }
}

fn tensors(list: &abi::Tensors) -> Result<Vec<Tensor<'_>>> {
    // SAFETY: the list points to `count` tensors, each with `rank` dimensions.
    let convert = |&item: &*const abi::Versioned<abi::Tensor>| unsafe {
        let tensor = &(*item).body;
        let element = Element::from_primitive(tensor.primitive)
            .ok_or_else(|| Error::Argument("an element type is not supported".into()))?;
        let shape = Shape::new(element, array(tensor.dims, tensor.rank))?;
        Ok(Tensor { shape, data: tensor.data, call: PhantomData })
    };
    // SAFETY: as above.
    unsafe { array(list.items, list.count) }.iter().map(convert).collect()
}
