//! The formats of weights, each of which has a row in `table.rs`.

pub mod bf16;
pub mod exact;
pub mod int4;
pub mod int8;
