//! Where the windows of a pool lie, along the middle two of four axes.

use std::ops::Range;

use crate::error::{Error, Result, require};

/// Each is down and across. The padding is that before the first element.
pub struct Windows {
    pub sizes: [i64; 2],
    pub strides: [i64; 2],
    pub padding: [i64; 2],
}

/// A window along an axis of `dim` elements, before which there is `padding`.
#[derive(Clone, Copy)]
pub struct Window {
    pub dim: usize,
    pub size: usize,
    pub stride: usize,
    pub padding: usize,
}

impl Window {
    /// It must meet an element at each of its positions, and not be much larger than the axis.
    pub fn new(windows: &Windows, axis: usize, dim: usize, positions: usize) -> Result<Self> {
        let read = |name, both: [i64; 2], allowed: Range<usize>| match both[axis] as usize {
            value if allowed.contains(&value) => Ok(value),
            _ => Err(Error::Argument(format!("cannot pool {dim} with the {name} {both:?}"))),
        };
        let size = read("sizes", windows.sizes, 1..3 * dim + 1)?;
        let stride = read("strides", windows.strides, 1..3 * dim + 1)?;
        let padding = read("padding", windows.padding, 0..size)?;
        let most = (padding + dim).div_ceil(stride);
        require!(positions <= most, "a window has {most} positions, not {positions}");
        Ok(Self { dim, size, stride, padding })
    }

    /// How many elements, padding included, lie under `count` positions.
    pub fn span(self, count: usize) -> usize {
        (count - 1) * self.stride + self.size
    }

    /// The elements under `count` positions from `first` on, and how much padding comes before.
    pub fn covered(self, first: usize, count: usize) -> (Range<usize>, usize) {
        let start = first * self.stride;
        let end = (start + self.span(count) - self.padding).min(self.dim);
        (start.saturating_sub(self.padding)..end, self.padding.saturating_sub(start))
    }
}
