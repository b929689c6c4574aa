//! Convolutions, and the gradients of their kernels.
//!
//! Every tensor has its channels last. [`dense`] is a product with weights, and has two spatial axes.
//! The others take any number, in f32 and f64.

mod dense;
mod depthwise;
mod direct;
mod geometry;
mod gradient;
mod image;
mod lanes;
mod overlap;
mod products;

pub use dense::{Dense, dense};
pub use depthwise::{depthwise, depthwise_gradient};
pub use geometry::Sliding;
pub use gradient::kernel_gradient;
pub use image::Image;
pub use overlap::overlap_add;
