//! Cumulative sums, products, minima and maxima along any axis.

use std::ops::{Add, Mul};

use bytemuck::Pod;

use super::threads::Threads;
use super::{vectorised, with_number};
use crate::error::{Error, Result, require};
use crate::pjrt::ffi::{Call, Handler, Input, Output};

/// Fewer elements are done before another thread has woken up.
const MIN_TASK: usize = 1 << 16;

trait Number: Pod + Send + Sync {
    /// What is carried along. In f32, the error of a running sum would grow with its length.
    type Wide: Copy + PartialOrd;

    fn widen(self) -> Self::Wide;
    fn narrow(wide: Self::Wide) -> Self;
    fn add(a: Self::Wide, b: Self::Wide) -> Self::Wide;
    fn multiply(a: Self::Wide, b: Self::Wide) -> Self::Wide;
}

macro_rules! number {
    ($($type:ty as $wide:ty),*; $add:ident, $multiply:ident) => {$(
        impl Number for $type {
            type Wide = $wide;

            fn widen(self) -> $wide { self as $wide }
            fn narrow(wide: $wide) -> Self { wide as Self }
            fn add(a: $wide, b: $wide) -> $wide { a.$add(b) }
            fn multiply(a: $wide, b: $wide) -> $wide { a.$multiply(b) }
        }
    )*};
}

number!(f32 as f64, f64 as f64; add, mul);
number!(i32 as i32, i64 as i64, u32 as u32, u64 as u64; wrapping_add, wrapping_mul);

pub struct Scan;

impl Handler for Scan {
    const NAME: &str = "exla_scan";

    fn call(call: &Call) -> Result<()> {
        let ([x], [out]) = call.host_buffers()?;
        require!(x.shape == out.shape, "cannot scan {} into {}", x.shape, out.shape);
        with_number!(x.shape, scan(call, &x, out))
    }
}

#[allow(clippy::eq_op, reason = "only NaN differs from itself")]
fn scan<T: Number>(call: &Call, x: &Input, out: Output) -> Result<()> {
    match call.string("operation")? {
        b"sum" => scan_by::<T>(call, x, out, T::add),
        b"product" => scan_by::<T>(call, x, out, T::multiply),
        b"min" => scan_by::<T>(call, x, out, |a, b| if b < a || b != b { b } else { a }),
        b"max" => scan_by::<T>(call, x, out, |a, b| if b > a || b != b { b } else { a }),
        other => Err(Error::Argument(format!("there is no scan by {}", other.escape_ascii()))),
    }
}

fn scan_by<T: Number>(
    call: &Call,
    x: &Input,
    out: Output,
    combine: impl Fn(T::Wide, T::Wide) -> T::Wide + Copy + Sync,
) -> Result<()> {
    let (axis, reverse) = (call.integer("axis")?, call.flag("reverse"));
    let Some([length, rest @ ..]) = x.shape.dims().get(axis as usize..) else {
        return Err(Error::Argument(format!("{} has no axis {axis}", x.shape)));
    };
    let (count, inner) = (x.shape.count(), rest.iter().product::<i64>() as usize);
    if count == 0 {
        return Ok(());
    }
    let (threads, block) = (Threads::of(call), *length as usize * inner);
    let step = (count / block).div_ceil(threads.parts(count, MIN_TASK)) * block;
    let groups = x.elements::<T>()?.chunks(step).zip(out.elements::<T>()?.chunks_mut(step));
    threads.each(groups, |(x, out)| {
        for (x, out) in x.chunks(block).zip(out.chunks_mut(block)) {
            if inner == 1 && reverse {
                along_elements(x.iter().zip(out).rev(), combine);
            } else if inner == 1 {
                along_elements(x.iter().zip(out), combine);
            } else if reverse {
                along_rows(x.chunks(inner).zip(out.chunks_mut(inner)).rev(), combine);
            } else {
                along_rows(x.chunks(inner).zip(out.chunks_mut(inner)), combine);
            }
        }
    });
    Ok(())
}

fn along_elements<'a, T: Number>(
    mut elements: impl Iterator<Item = (&'a T, &'a mut T)>,
    combine: impl Fn(T::Wide, T::Wide) -> T::Wide,
) {
    let Some((&first, out)) = elements.next() else { return };
    *out = first;
    elements.fold(first.widen(), |total, (x, out)| {
        let total = combine(total, x.widen());
        *out = T::narrow(total);
        total
    });
}

fn along_rows<'a, T: Number>(
    mut rows: impl Iterator<Item = (&'a [T], &'a mut [T])>,
    combine: impl Fn(T::Wide, T::Wide) -> T::Wide,
) {
    let Some((first, out)) = rows.next() else { return };
    out.copy_from_slice(first);
    let mut totals: Vec<_> = first.iter().map(|x| x.widen()).collect();
    vectorised(
        #[inline(always)]
        || {
            for (row, out) in rows {
                for ((total, x), out) in totals.iter_mut().zip(row).zip(out) {
                    *total = combine(*total, x.widen());
                    *out = T::narrow(*total);
                }
            }
        },
    );
}
