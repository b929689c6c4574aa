//! Convolutions, and the gradients of their kernels.
//!
//! Every tensor has its channels last. [`dense`] is a product with weights, and has two spatial axes.
//! The others take any number, in f32 and f64.

mod dense;
mod depthwise;
mod geometry;
mod gradient;
mod lanes;
mod overlap;
mod products;

pub use dense::{Dense, Image, dense};
pub use depthwise::{depthwise, depthwise_gradient};
pub use geometry::Sliding;
pub use gradient::kernel_gradient;
pub use overlap::overlap_add;
