//! The parts of convolutions that are not a dense product over a window, for f32 and f64.
//!
//! Every tensor has its channels last, and any number of spatial axes before them.

mod depthwise;
mod geometry;
mod gradient;
mod lanes;
mod overlap;
mod products;

pub use depthwise::{Depthwise, DepthwiseGradient};
pub use gradient::KernelGradient;
pub use overlap::OverlapAdd;

/// The most pixels that one task adds to a kernel's gradient, so that its error stays small.
const LONGEST_PART: usize = 1 << 15;

/// Calls a function that is generic over the one floating-point type of all these tensors.
macro_rules! with_float {
    ($function:ident($($argument:expr),*), $first:ident, $($other:ident),*) => {{
        let element = $first.shape.element();
        $($crate::error::require!(
            $other.shape.element() == element,
            "{} and {} differ in type",
            $first.shape,
            $other.shape
        );)*
        match (element.kind, element.bits) {
            ("f", 32) => $function::<f32>($($argument,)* $first.elements()?, $($other.elements()?),*),
            ("f", 64) => $function::<f64>($($argument,)* $first.elements()?, $($other.elements()?),*),
            _ => return Err($crate::kernels::unsupported(&$first.shape)),
        }
        Ok(())
    }};
}
use with_float;
