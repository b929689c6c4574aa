//! Reading and writing elements by a layout, at fixed places or at indices. These panic if a layout
//! reaches outside its tensor.

use bytemuck::Pod;

use crate::dtype::with_type;
use crate::error::Result;
use crate::layout::{Axes, Layout};
use crate::number::Number;
use crate::shape::{Input, Output};

pub fn read(x: &Input, start: isize, layout: &Layout, out: Output) -> Result<()> {
    with_type!(x.shape.dtype(), T in bits => {
        layout.read::<T>(start, x.elements()?, out.elements()?);
        Ok(())
    })
}

/// In place.
pub fn write(piece: &Input, start: isize, layout: &Layout, target: Output) -> Result<()> {
    with_type!(piece.shape.dtype(), T in bits => {
        layout.write::<T>(start, target.elements()?, piece.elements()?, |_old, new| new);
        Ok(())
    })
}

/// Parts of a tensor that have one layout. Each begins at its origin, moved on by its indices.
pub struct Windows<'a> {
    pub start: isize,
    pub origins: Layout,
    /// For each window, one along each of the `indexed` axes.
    pub indices: &'a [i64],
    pub indexed: Axes,
    pub window: Layout,
    /// Whether an index out of range stands for the nearest, rather than for no window.
    pub clamp: bool,
}

impl Windows<'_> {
    fn starts(&self) -> impl Iterator<Item = Option<isize>> {
        let rows = self.indices.chunks_exact(self.indexed.len());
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

pub fn gather(x: &Input, windows: &Windows, out: Output) -> Result<()> {
    with_type!(x.shape.dtype(), T in bits => {
        let source = x.elements::<T>()?;
        let parts = out.elements()?.chunks_exact_mut(windows.window.count());
        for (start, part) in windows.starts().zip(parts) {
            windows.window.read(start.expect("a read is clamped"), source, part);
        }
        Ok(())
    })
}

/// Writes the windows in order and in place, or adds to them.
pub fn scatter(updates: &Input, windows: &Windows, add: bool, target: Output) -> Result<()> {
    if add {
        with_type!(updates.shape.dtype(), T in numbers => {
            windows.write(target.elements()?, updates.elements()?, T::plus);
            Ok(())
        })
    } else {
        with_type!(updates.shape.dtype(), T in bits => {
            windows.write::<T>(target.elements()?, updates.elements()?, |_old, new| new);
            Ok(())
        })
    }
}
