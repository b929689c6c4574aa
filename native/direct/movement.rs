//! Reading and writing elements by a layout, at fixed places or at indices.

use bytemuck::Pod;

use super::array::{with_type, with_width};
use super::number::Number;
use super::{Array, Axes, Layout};
use crate::error::Result;

pub fn view(x: &Array, start: isize, layout: &Layout) -> Result<Array> {
    with_width!(x.element, T => {
        Array::new::<T>(x.element, layout.count(), |out| layout.read(start, x.values(), out))
    })
}

pub fn write(target: Array, piece: &Array, start: isize, layout: &Layout) -> Result<Array> {
    with_width!(piece.element, T => {
        target.update::<T>(|out| layout.write(start, out, piece.values(), |_old, new| new))
    })
}

/// Parts of an array that have one layout. Each begins at its origin, moved on by its indices.
pub struct Windows {
    pub start: isize,
    pub origins: Layout,
    /// For each window, one along each of the `indexed` axes.
    pub indices: Array,
    pub indexed: Axes,
    pub window: Layout,
    /// Whether an index out of range stands for the nearest, rather than for no window.
    pub clamp: bool,
}

impl Windows {
    fn starts(&self) -> impl Iterator<Item = Option<isize>> {
        let rows = self.indices.values::<i64>().chunks_exact(self.indexed.len());
        self.origins.offsets(self.start).into_iter().zip(rows).map(|(origin, row)| {
            row.iter().zip(&self.indexed).try_fold(origin, |start, (&index, &(size, stride))| {
                let nearest = index.clamp(0, size as i64 - 1);
                (self.clamp || nearest == index).then_some(start + nearest as isize * stride)
            })
        })
    }

    fn write<T: Pod>(&self, target: &mut [T], updates: &[T], combine: impl Fn(T, T) -> T) {
        for (start, update) in self.starts().zip(updates.chunks_exact(self.window.count())) {
            if let Some(start) = start {
                self.window.write(start, target, update, &combine);
            }
        }
    }
}

pub fn gather(x: &Array, windows: &Windows) -> Result<Array> {
    let size = windows.window.count();
    with_width!(x.element, T => Array::new::<T>(x.element, windows.origins.count() * size, |out| {
        let source = x.values();
        for (start, part) in windows.starts().zip(out.chunks_exact_mut(size)) {
            windows.window.read(start.expect("a read is clamped"), source, part);
        }
    }))
}

/// Writes the windows in order, or adds to them.
pub fn scatter(target: Array, updates: &Array, windows: &Windows, add: bool) -> Result<Array> {
    if add {
        with_type!(updates.element, T => {
            target.update(|out| windows.write(out, updates.values(), T::plus))
        })
    } else {
        with_width!(updates.element, T => {
            target.update::<T>(|out| windows.write(out, updates.values(), |_old, new| new))
        })
    }
}
