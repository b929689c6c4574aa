//! Discrete Fourier transforms along the middle one of three axes, by RustFFT.

mod batch;
mod long;
mod plan;
mod strips;

use rustfft::num_complex::Complex;

use crate::context::{Context, Threads};
use crate::dtype::{DType, Element};
use crate::error::{Error, Result, require};
use crate::layout::Layout;
use crate::memory::Charge;
use crate::shape::{Input, Output};
use crate::view::ViewMut;
use batch::{Batch, Finish};
pub use plan::Transform;
use plan::{Kind, LONGEST, MIN_TASK, Plan, Real, plan};
use strips::Strips;

/// Shorter rows are transformed several at a time.
const LEAST_BATCH: usize = 1 << 10;

/// The operand is real or complex, and a complex result may have only the first frequencies. A real
/// result is the inverse of a symmetric spectrum, of which the operand is the first half.
pub fn fourier(context: Context, how: Transform, x: &Input, out: Output) -> Result<()> {
    use DType::{C64, C128, F32, F64};
    use faer::{c32, c64};

    let complex = Kind::Complex(how.direction());
    let threads = context.threads;
    match [x.shape.dtype(), out.shape.dtype()] {
        [C64, C64] => transform::<f32, c32, c32>(threads, how, complex, x, out),
        [F32, C64] => transform::<f32, f32, c32>(threads, how, Kind::FromReal, x, out),
        [C64, F32] if how.inverse => transform::<f32, c32, f32>(threads, how, Kind::ToReal, x, out),
        [C128, C128] => transform::<f64, c64, c64>(threads, how, complex, x, out),
        [F64, C128] => transform::<f64, f64, c64>(threads, how, Kind::FromReal, x, out),
        [C128, F64] if how.inverse => {
            transform::<f64, c64, f64>(threads, how, Kind::ToReal, x, out)
        }
        _ => Err(Error::Argument(format!("cannot transform {} to {}", x.shape, out.shape))),
    }
}

/// Of complex signals that are given as matrices, whose sides multiply to the length.
pub fn long_fourier(context: Context, how: Transform, x: &Input, out: Output) -> Result<()> {
    match out.shape.dtype() {
        DType::C64 => long::transform::<f32>(context.threads, how, x, out),
        DType::C128 => long::transform::<f64>(context.threads, how, x, out),
        other => Err(other.unsupported()),
    }
}

fn transform<T: Real, From: Element, To: Element>(
    threads: Threads,
    how: Transform,
    kind: Kind,
    x: &Input,
    out: Output,
) -> Result<()>
where
    Complex<T>: Element,
{
    let [outer, given, inner] = x.shape.sizes()?;
    let sizes @ [_, bins, _] = out.shape.sizes()?;
    let length = how.length;
    require!(
        sizes == [outer, bins, inner] && (bins..=LONGEST).contains(&length),
        "cannot transform {} to {}, with a length of {length}",
        x.shape,
        out.shape,
    );
    let plan: &Plan<T> = &plan(length, kind);
    let points: &[From] = x.elements()?;
    let used = given.min(length);
    let tasks = threads.tasks(outer * inner * length, MIN_TASK);
    let charge = |width: usize| {
        let at_once = tasks.min(threads.count()).min(outer * inner);
        Charge::of(at_once * Batch::<T>::bytes(length, width))
    };
    let fill_up = |signals: &mut [From]| {
        signals.chunks_mut(length).for_each(|signal| signal[used..].fill(From::zeroed()));
    };

    if inner == 1 {
        let width = (LEAST_BATCH / length).clamp(1, outer);
        let share = outer.div_ceil(tasks);
        let _charge = charge(width)?;
        let outs = out.elements::<To>()?.chunks_mut(share * bins);
        threads.each(points.chunks(share * given).zip(outs), |(points, out)| {
            let mut batch = Batch::new(plan, length, width);
            for (points, out) in points.chunks(width * given).zip(out.chunks_mut(width * bins)) {
                let count = points.len() / given;
                let signals = batch.signals(count);
                copy_rows(points, given, signals, length);
                fill_up(signals);
                copy_rows(batch.transform(count, bins, Finish::of(how)), length, out, bins);
            }
        });
        return Ok(());
    }
    let strips = Strips::new(threads, outer, inner);
    let _charge = charge(strips.width)?;
    let out = ViewMut::new(out, Layout::dense(&sizes))?;
    threads.each(strips.shares(tasks), |share| {
        let mut batch = Batch::new(plan, length, strips.width);
        for (matrix, columns) in share {
            let signals = batch.signals(columns.len());
            let rows = points[matrix * given * inner..].chunks(inner).take(used);
            for (index, row) in rows.enumerate() {
                strips::read_row(&row[columns.clone()], index, signals, length);
            }
            fill_up(signals);
            let results = batch.transform::<To>(columns.len(), bins, Finish::of(how));
            // SAFETY: each strip is written once.
            strips::write(results, length, unsafe { out.part(matrix, &(0..bins), &columns) });
        }
    });
    Ok(())
}

/// As much of each row as both have.
fn copy_rows<T: Copy>(from: &[T], width: usize, to: &mut [T], to_width: usize) {
    if width == to_width {
        return to.copy_from_slice(from);
    }
    let both = width.min(to_width);
    for (from, to) in from.chunks(width).zip(to.chunks_mut(to_width)) {
        to[..both].copy_from_slice(&from[..both]);
    }
}
