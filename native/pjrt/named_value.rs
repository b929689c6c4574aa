//! The name and value pairs in which PJRT takes options and reports properties.

use super::raw::{array, sized, string};
use super::sys;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Bool(bool),
    Int(i64),
    Float(f32),
    String(String),
    Ints(Vec<i64>),
}

/// The result points into `name` and `value`, and must not outlive them.
pub(super) fn to_raw(name: &str, value: &Value) -> sys::PJRT_NamedValue {
    type Payload = sys::PJRT_NamedValue__bindgen_ty_1;
    let (type_, payload, value_size) = match value {
        &Value::Bool(bool_value) => (sys::PJRT_NamedValue_kBool, Payload { bool_value }, 1),
        &Value::Int(int64_value) => (sys::PJRT_NamedValue_kInt64, Payload { int64_value }, 1),
        &Value::Float(float_value) => (sys::PJRT_NamedValue_kFloat, Payload { float_value }, 1),
        Value::String(text) => {
            let payload = Payload { string_value: text.as_ptr().cast() };
            (sys::PJRT_NamedValue_kString, payload, text.len())
        }
        Value::Ints(list) => {
            let payload = Payload { int64_array_value: list.as_ptr() };
            (sys::PJRT_NamedValue_kInt64List, payload, list.len())
        }
    };
    sized!(PJRT_NamedValue {
        name: name.as_ptr().cast(),
        name_size: name.len(),
        type_,
        __bindgen_anon_1: payload,
        value_size,
    })
}

/// Copies the pairs, leaving out those of a type newer than our header.
///
/// # Safety
///
/// `pairs` must point to `count` well-formed values.
pub(super) unsafe fn from_raw(
    pairs: *const sys::PJRT_NamedValue,
    count: usize,
) -> Vec<(String, Value)> {
    // SAFETY: `type_` says which member of the union is set, and `value_size` how long it is.
    let copy = |pair: &sys::PJRT_NamedValue| unsafe {
        let payload = pair.__bindgen_anon_1;
        let size = pair.value_size;
        let value = match pair.type_ {
            sys::PJRT_NamedValue_kBool => Value::Bool(payload.bool_value),
            sys::PJRT_NamedValue_kInt64 => Value::Int(payload.int64_value),
            sys::PJRT_NamedValue_kFloat => Value::Float(payload.float_value),
            sys::PJRT_NamedValue_kString => Value::String(string(payload.string_value, size)),
            sys::PJRT_NamedValue_kInt64List => {
                Value::Ints(array(payload.int64_array_value, size).to_vec())
            }
            _ => return None,
        };
        Some((string(pair.name, pair.name_size), value))
    };
    // SAFETY: the caller vouches for the array.
    unsafe { array(pairs, count) }.iter().filter_map(copy).collect()
}
