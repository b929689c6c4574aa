//! Cumulative sums, products, minima and maxima along any axis.

use std::hint::black_box;

use bytemuck::Pod;

use super::monoid::{Bits, Extreme, Fold, Monoid, with_extreme};
use crate::context::{Context, Threads};
use crate::dtype::with_type;
use crate::error::{Error, Result, require};
use crate::number::Number;
use crate::shape::{Input, Output};
use crate::simd::vectorised;

/// Fewer elements are done before another thread has woken up.
const MIN_TASK: usize = 1 << 16;
/// Fewer are taken one after another, with the total in a register, in strips of so many rows.
const FEW_COLUMNS: usize = 8;
const STRIP: usize = 128;

pub fn scan(
    context: Context,
    fold: Fold,
    axis: usize,
    reverse: bool,
    x: &Input,
    out: Output,
) -> Result<()> {
    require!(x.shape == out.shape, "cannot scan {} into {}", x.shape, out.shape);
    let Some([length, rest @ ..]) = x.shape.dims().get(axis..) else {
        return Err(Error::Argument(format!("{} has no axis {axis}", x.shape)));
    };
    let inner = rest.iter().product::<i64>() as usize;
    let scan = Scan { threads: context.threads, length: *length as usize, inner, reverse };
    let dtype = x.shape.dtype();
    match fold {
        Fold::Sum => {
            with_type!(dtype, T in numbers => scan.run::<T, _, false>(x, out, T::widen, Number::plus, T::narrow))
        }
        Fold::Product => {
            with_type!(dtype, T in numbers => scan.run::<T, _, false>(x, out, T::widen, Number::times, T::narrow))
        }
        Fold::Max | Fold::Min => with_extreme!(dtype, fold, extremes(scan, x, out)),
    }
}

fn extremes<B: Bits>(extreme: Extreme<B>, scan: Scan, x: &Input, out: Output) -> Result<()> {
    let lift = move |x| extreme.lift(x);
    scan.run::<B, B, true>(x, out, lift, Extreme::combine, move |total| extreme.lower(total))
}

#[derive(Clone, Copy)]
struct Scan<'a> {
    threads: Threads<'a>,
    length: usize,
    /// How many elements lie after the axis.
    inner: usize,
    reverse: bool,
}

impl Scan<'_> {
    /// A total that is `STEADY` changes only with an element that exceeds it, which is seldom.
    fn run<T: Pod + Send + Sync, Total: Copy + PartialOrd, const STEADY: bool>(
        self,
        x: &Input,
        out: Output,
        lift: impl Fn(T) -> Total + Copy + Sync,
        combine: impl Fn(Total, Total) -> Total + Copy + Sync,
        lower: impl Fn(Total) -> T + Copy + Sync,
    ) -> Result<()> {
        let Self { threads, length, inner, reverse } = self;
        let count = x.shape.count();
        if count == 0 {
            return Ok(());
        }
        let advance = move |total: &mut Total, x: &T, out: &mut T| {
            *total = combine(*total, lift(*x));
            *out = lower(*total);
        };
        let advance_one = move |(total, lowered): &mut (Total, T), x: T| {
            if !STEADY || lift(x) > *total {
                *total = combine(*total, lift(x));
                *lowered = lower(*total);
                if STEADY {
                    // Or else the compiler computes both ways, and chooses afterwards.
                    black_box(());
                }
            }
            *lowered
        };
        let start = move |x: T| (lift(x), lower(lift(x)));
        let block = length * inner;
        let step = (count / block).div_ceil(threads.parts(count, MIN_TASK)) * block;
        let groups = x.elements::<T>()?.chunks(step).zip(out.elements::<T>()?.chunks_mut(step));
        threads.each(groups, |(x, out)| {
            for (x, out) in x.chunks(block).zip(out.chunks_mut(block)) {
                if inner == 1 && reverse {
                    along_elements(x.iter().zip(out).rev(), start, advance_one);
                } else if inner == 1 {
                    along_elements(x.iter().zip(out), start, advance_one);
                } else if inner < FEW_COLUMNS && length > STRIP {
                    down_columns(x, out, inner, reverse, lift, advance);
                } else if reverse {
                    along_rows(x.chunks(inner).zip(out.chunks_mut(inner)).rev(), lift, advance);
                } else {
                    along_rows(x.chunks(inner).zip(out.chunks_mut(inner)), lift, advance);
                }
            }
        });
        Ok(())
    }
}

fn along_elements<'a, T: Pod, State>(
    mut elements: impl Iterator<Item = (&'a T, &'a mut T)>,
    start: impl Fn(T) -> State,
    advance: impl Fn(&mut State, T) -> T,
) {
    let Some((&first, out)) = elements.next() else { return };
    *out = first;
    let mut state = start(first);
    for (&x, out) in elements {
        *out = advance(&mut state, x);
    }
}

fn down_columns<T: Pod, Total: Copy>(
    mut x: &[T],
    mut out: &mut [T],
    inner: usize,
    reverse: bool,
    lift: impl Fn(T) -> Total,
    advance: impl Fn(&mut Total, &T, &mut T),
) {
    let mut take = |rows: usize| {
        let count = x.len().min(rows * inner);
        let from = x.len() - count;
        match reverse {
            _ if count == 0 => None,
            true => x.split_off(from..).zip(out.split_off_mut(from..)),
            false => x.split_off(..count).zip(out.split_off_mut(..count)),
        }
    };
    let Some((first, out)) = take(1) else { return };
    out.copy_from_slice(first);
    let mut totals: Vec<_> = first.iter().copied().map(lift).collect();
    while let Some((x, out)) = take(STRIP) {
        for (column, kept) in totals.iter_mut().enumerate() {
            let mut total = *kept;
            let rows = x.chunks_exact(inner).zip(out.chunks_exact_mut(inner));
            let each =
                |(x, out): (&[T], &mut [T])| advance(&mut total, &x[column], &mut out[column]);
            if reverse {
                rows.rev().for_each(each)
            } else {
                rows.for_each(each)
            }
            *kept = total;
        }
    }
}

fn along_rows<'a, T: Pod, Total>(
    mut rows: impl Iterator<Item = (&'a [T], &'a mut [T])>,
    lift: impl Fn(T) -> Total,
    advance: impl Fn(&mut Total, &T, &mut T),
) {
    let Some((first, out)) = rows.next() else { return };
    out.copy_from_slice(first);
    let mut totals: Vec<_> = first.iter().copied().map(lift).collect();
    vectorised(
        #[inline(always)]
        || {
            for (row, out) in rows {
                for ((total, x), out) in totals.iter_mut().zip(row).zip(out) {
                    advance(total, x, out);
                }
            }
        },
    );
}
