//! Operations that we compute faster on the host than the CPU plugin does.

mod fold;
mod fused;
mod linalg;
mod matmul;
pub mod order;
pub mod packed;
mod registry;
mod scan;
mod simd;
mod sliding;
mod softmax;
pub mod sums;
mod threads;
mod transpose;
mod update;
mod working_memory;

pub use registry::{Registrar, linear_algebra, register};

use crate::error::Error;
use crate::pjrt::Shape;

/// Runs `work`, which must be inlined, compiled for the processor's widest vectors.
#[inline(always)]
fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(work)
}

fn unsupported(shape: &Shape) -> Error {
    Error::Argument(format!("cannot compute with {shape}"))
}

/// Calls a function that is generic over the type of a shape's elements, if that is 32 or 64 bits.
macro_rules! with_number {
    ($shape:expr, $function:ident($($argument:expr),*)) => {
        match ($shape.element().kind, $shape.element().bits) {
            ("f", 32) => $function::<f32>($($argument),*),
            ("f", 64) => $function::<f64>($($argument),*),
            ("s", 32) => $function::<i32>($($argument),*),
            ("s", 64) => $function::<i64>($($argument),*),
            ("u", 32) => $function::<u32>($($argument),*),
            ("u", 64) => $function::<u64>($($argument),*),
            _ => Err($crate::kernels::unsupported(&$shape)),
        }
    };
}
use with_number;
