//! The numbers by which PJRT and XLA know each type.

use exla_compute::{DType, Shape};

use super::sys;

/// With its `PJRT_Buffer_Type`, and XLA's `PrimitiveType`, which HLO protos and the FFI use.
const TYPES: [(DType, sys::PJRT_Buffer_Type, i32); 22] = [
    (DType::F32, sys::PJRT_Buffer_Type_F32, 11),
    (DType::F64, sys::PJRT_Buffer_Type_F64, 12),
    (DType::F16, sys::PJRT_Buffer_Type_F16, 10),
    (DType::F8E5M2, sys::PJRT_Buffer_Type_F8E5M2, 19),
    (DType::F8E4M3Fn, sys::PJRT_Buffer_Type_F8E4M3FN, 20),
    (DType::Bf16, sys::PJRT_Buffer_Type_BF16, 16),
    (DType::S2, sys::PJRT_Buffer_Type_S2, 26),
    (DType::S4, sys::PJRT_Buffer_Type_S4, 21),
    (DType::S8, sys::PJRT_Buffer_Type_S8, 2),
    (DType::S16, sys::PJRT_Buffer_Type_S16, 3),
    (DType::S32, sys::PJRT_Buffer_Type_S32, 4),
    (DType::S64, sys::PJRT_Buffer_Type_S64, 5),
    (DType::U2, sys::PJRT_Buffer_Type_U2, 27),
    (DType::U4, sys::PJRT_Buffer_Type_U4, 22),
    (DType::U8, sys::PJRT_Buffer_Type_U8, 6),
    (DType::U16, sys::PJRT_Buffer_Type_U16, 7),
    (DType::U32, sys::PJRT_Buffer_Type_U32, 8),
    (DType::U64, sys::PJRT_Buffer_Type_U64, 9),
    (DType::C64, sys::PJRT_Buffer_Type_C64, 15),
    (DType::C128, sys::PJRT_Buffer_Type_C128, 18),
    (DType::Pred, sys::PJRT_Buffer_Type_PRED, 1),
    // Plugins take an empty array of booleans where a program takes a token.
    (DType::Token, sys::PJRT_Buffer_Type_PRED, 17),
];

pub fn from_primitive(primitive: i32) -> Option<DType> {
    TYPES.iter().find(|&&(_, _, known)| known == primitive).map(|&(dtype, ..)| dtype)
}

pub fn buffer_type(shape: &Shape) -> sys::PJRT_Buffer_Type {
    TYPES.iter().find(|&&(dtype, ..)| dtype == shape.dtype()).expect("every type is listed").1
}

/// The dimensions of the buffer that stands for this shape.
pub fn buffer_dims(shape: &Shape) -> &[i64] {
    if shape.dtype() == DType::Token { &[0] } else { shape.dims() }
}
