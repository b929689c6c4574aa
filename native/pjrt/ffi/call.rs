//! What a handler is given: operands, results and attributes.

use std::cell::Cell;
use std::marker::PhantomData;

use exla_compute::{DType, prefetch_near as prefetch};

use super::abi;
use crate::error::{Code, Error, Result};
use crate::pjrt::raw::array;
use crate::pjrt::{Shape, types};

/// XLA's `PrimitiveType` of `bool`, `i64` and `f64`.
const PRED: i32 = 1;
const S64: i32 = 5;
const F64: i32 = 12;

pub struct Call<'a> {
    pub(super) api: &'a abi::Api,
    pub(super) frame: &'a abi::Frame,
    /// Whether `host_buffers` has been called.
    pub(super) lent: Cell<bool>,
    /// Memory of the host that stands in for the operands, and for the results.
    pub(super) stand_ins: Option<[Vec<*mut u8>; 2]>,
}

/// An operand or result in the device's memory: dense, row-major, and aligned for its elements.
pub struct Tensor<'a> {
    pub shape: Shape,
    pub data: *mut u8,
    call: PhantomData<&'a ()>,
}

impl Tensor<'_> {
    /// # Safety
    ///
    /// The device's memory must be the host's.
    pub unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: XLA gives the handler this much memory, and leaves it alone during the call.
        unsafe { array(self.data, self.shape.bytes()) }
    }

    /// # Safety
    ///
    /// As for `bytes`. This must be a result, and nothing else may be borrowing its memory.
    pub unsafe fn bytes_mut(&mut self) -> &mut [u8] {
        match self.shape.bytes() {
            0 => &mut [],
            // SAFETY: as for `bytes`, and the caller vouches that it may be written.
            len => unsafe { std::slice::from_raw_parts_mut(self.data, len) },
        }
    }
}

impl<'a> Call<'a> {
    /// Tokens are left out, here and in the results.
    pub fn operands(&self) -> Result<Vec<Tensor<'a>>> {
        self.tensors(&self.frame.operands.body, 0)
    }

    pub fn results(&self) -> Result<Vec<Tensor<'a>>> {
        self.tensors(&self.frame.results.body, 1)
    }

    fn tensors(&self, list: &'a abi::Tensors, side: usize) -> Result<Vec<Tensor<'a>>> {
        let mut tensors = tensors(list)?;
        if let Some(stand_ins) = &self.stand_ins {
            tensors.iter_mut().zip(&stand_ins[side]).for_each(|(x, &data)| x.data = data);
        }
        Ok(tensors)
    }

    /// The same call, with this memory of the host in place of its operands and results.
    ///
    /// # Safety
    ///
    /// Each must be aligned memory of its tensor's size, which nothing else uses meanwhile.
    pub unsafe fn with_stand_ins(&self, operands: Vec<*mut u8>, results: Vec<*mut u8>) -> Self {
        Self { lent: false.into(), stand_ins: Some([operands, results]), ..*self }
    }

    /// Asks for all that describes the call at once. Weights have pushed it out of the cache since
    /// the last token, and reading it piece by piece would wait for memory at every pointer.
    pub fn prefetch(&self) {
        let attributes = &self.frame.attributes.body;
        // SAFETY: each list has `count` entries, and the kind of an attribute says what it is.
        unsafe {
            let lists = [&self.frame.operands.body, &self.frame.results.body];
            let tensors = lists.into_iter().flat_map(|list| array(list.items, list.count));
            let names = array(attributes.names, attributes.count);
            let items = array(attributes.items, attributes.count);
            prefetch(attributes.kinds);
            names.iter().for_each(|&name| prefetch(name));
            items.iter().for_each(|&item| prefetch(item));
            tensors.clone().for_each(|&tensor| prefetch(tensor));

            names.iter().for_each(|&name| prefetch((*name).bytes));
            for (&item, &kind) in items.iter().zip(array(attributes.kinds, attributes.count)) {
                if kind == abi::ARRAY_ATTRIBUTE {
                    let abi::Array { data, len, .. } = *item.cast();
                    (0..len)
                        .step_by(8)
                        .for_each(|at| prefetch(data.cast::<i64>().wrapping_add(at)));
                }
            }
            tensors.filter_map(|&x| abi::checked(x).ok()).for_each(|x| prefetch(x.body.dims));
        }
    }

    /// The attribute `name`, which must be an `array<i64>`.
    pub fn integers(&self, name: &str) -> Result<&'a [i64]> {
        self.optional_integers(name).ok_or_else(|| missing("an array<i64>", name))
    }

    pub fn optional_integers(&self, name: &str) -> Option<&'a [i64]> {
        // SAFETY: an attribute of this kind is an array, of `len` elements of its type.
        unsafe {
            let item = self.attribute::<abi::Array>(name, abi::ARRAY_ATTRIBUTE);
            item.filter(|item| item.primitive == S64).map(|item| array(item.data.cast(), item.len))
        }
    }

    /// The attribute `name`, which must be an `i64`.
    pub fn integer(&self, name: &str) -> Result<i64> {
        // SAFETY: that is the type of this primitive.
        unsafe { self.scalar(name, S64) }.ok_or_else(|| missing("an i64", name))
    }

    pub fn float(&self, name: &str) -> Option<f64> {
        // SAFETY: that is the type of this primitive.
        unsafe { self.scalar(name, F64) }
    }

    /// Whether there is an attribute `name` that is true.
    pub fn flag(&self, name: &str) -> bool {
        // SAFETY: this primitive is one byte.
        unsafe { self.scalar::<u8>(name, PRED) }.is_some_and(|byte| byte != 0)
    }

    /// # Safety
    ///
    /// A `primitive` must be a `T`.
    unsafe fn scalar<T>(&self, name: &str, primitive: i32) -> Option<T> {
        // SAFETY: an attribute of this kind points to one value of its primitive.
        unsafe {
            let item = self.attribute::<abi::Scalar>(name, abi::SCALAR_ATTRIBUTE)?;
            (item.primitive == primitive).then(|| item.data.cast::<T>().read_unaligned())
        }
    }

    /// The attribute `name`, which must be a string.
    pub fn string(&self, name: &str) -> Result<&'a [u8]> {
        self.optional_string(name).ok_or_else(|| missing("a string", name))
    }

    pub fn optional_string(&self, name: &str) -> Option<&'a [u8]> {
        // SAFETY: an attribute of this kind is a text, of `len` bytes.
        unsafe {
            let item = self.attribute::<abi::Text>(name, abi::STRING_ATTRIBUTE);
            item.map(|text| array(text.bytes, text.len))
        }
    }

    /// # Safety
    ///
    /// An attribute of this `kind` must be a `T`.
    unsafe fn attribute<T>(&self, name: &str, kind: i32) -> Option<&'a T> {
        let list = &self.frame.attributes.body;
        // SAFETY: the three arrays have `count` entries, and the caller vouches for the type.
        (0..list.count).find_map(|index| unsafe {
            let key = &**list.names.add(index);
            let found = array(key.bytes, key.len) == name.as_bytes();
            (found && *list.kinds.add(index) == kind).then(|| &*(*list.items.add(index)).cast())
        })
    }

    /// The id that the run was given when it was executed.
    pub fn launch_id(&self) -> Result<i64> {
        self.query("launch id", |api| api.launch_id)
    }

    /// The index of the plugin's device that is making the call.
    pub fn device_ordinal(&self) -> Result<usize> {
        self.query("device", |api| api.device_ordinal).map(|ordinal| ordinal as usize)
    }

    /// On a GPU, the driver's handle of the stream that the program runs on.
    pub fn stream(&self) -> Result<usize> {
        self.query("stream", |api| api.stream)
    }

    fn query<T: Default>(
        &self,
        what: &str,
        pick: fn(&abi::Api) -> Option<abi::Function<abi::Query<T>>>,
    ) -> Result<T> {
        let query = abi::Query { context: self.frame.context, answer: T::default() };
        // SAFETY: the context is valid during the call.
        let answered = unsafe { self.api.call(pick(self.api), query) };
        answered.map(|query| query.answer).ok_or_else(|| {
            Code::UNIMPLEMENTED.error("custom call", format!("the plugin gives it no {what}"))
        })
    }
}

fn missing(kind: &str, name: &str) -> Error {
    Error::Argument(format!("expected {kind} attribute named {name}"))
}

fn tensors(list: &abi::Tensors) -> Result<Vec<Tensor<'_>>> {
    // SAFETY: the list points to `count` tensors, each with `rank` dimensions.
    let convert = |&item: &*const abi::Versioned<abi::Tensor>| unsafe {
        let tensor = &abi::checked(item)?.body;
        let element = types::from_primitive(tensor.primitive)
            .ok_or_else(|| Error::Argument("an element type is not supported".into()))?;
        let shape = Shape::new(element, array(tensor.dims, tensor.rank))?;
        Ok(Tensor { shape, data: tensor.data, call: PhantomData })
    };
    // SAFETY: as above.
    let all = unsafe { array(list.items, list.count) }.iter().map(convert);
    all.filter(|item| !item.as_ref().is_ok_and(|item| item.shape.dtype() == DType::Token)).collect()
}
