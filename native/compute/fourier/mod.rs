//! Discrete Fourier transforms along the middle one of three axes, by RustFFT.

use std::any::Any;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use num_traits::{Float, Zero};
use parking_lot::Mutex;
use realfft::{RealFftPlanner, RealToComplex};
use rustfft::num_complex::Complex;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};

use crate::context::{Context, Threads};
use crate::dtype::{Element, with_type};
use crate::error::{Result, require};
use crate::layout::Layout;
use crate::memory::Charge;
use crate::shape::{Input, Output};
use crate::simd::vectorised;
use crate::view::ViewMut;

/// Fewer points are transformed before another thread has joined in.
const MIN_TASK: usize = 1 << 13;
/// Columns are copied so many at a time, which share their lines of the cache.
const STRIP: usize = 16;
/// The points of all the plans that are kept. A plan takes as long to make as ten transforms.
const MOST_KEPT: usize = 1 << 19;

type Key = (usize, Kind);

static PLANS: Mutex<VecDeque<(Key, Arc<dyn Any + Send + Sync>)>> = Mutex::new(VecDeque::new());

#[derive(Clone, Copy)]
pub struct Transform {
    /// The operand is cut off at this, or filled up with zeros.
    pub length: usize,
    pub inverse: bool,
    /// A part of a result that is no larger becomes zero.
    pub eps: f64,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Real,
    Complex(FftDirection),
}

enum Plan<T> {
    Real(Arc<dyn RealToComplex<T>>),
    Complex(Arc<dyn Fft<T>>),
}

trait Real: FftNum + Float + Element {}
impl<T: FftNum + Float + Element> Real for T {}

/// The operand is real or complex. The result may have only the first frequencies.
pub fn fourier(context: Context, transform: Transform, x: &Input, out: Output) -> Result<()> {
    with_type!(out.shape.dtype(),
        _T in [[f32; 2]] => fourier_in::<f32>(context.threads, transform, x, out),
        _T in [[f64; 2]] => fourier_in::<f64>(context.threads, transform, x, out)
    )
}

fn fourier_in<T: Real>(threads: Threads, transform: Transform, x: &Input, out: Output) -> Result<()>
where
    Complex<T>: Element,
{
    let [outer, given, inner] = x.shape.sizes()?;
    let sizes @ [_, bins, _] = out.shape.sizes()?;
    let is_real = x.shape.dtype() == T::DTYPE;
    require!(
        sizes == [outer, bins, inner]
            && (bins..=MOST_KEPT).contains(&transform.length)
            && (is_real || x.shape.dtype() == out.shape.dtype()),
        "cannot transform {} to {}, with a length of {}",
        x.shape,
        out.shape,
        transform.length
    );
    let direction = if transform.inverse { FftDirection::Inverse } else { FftDirection::Forward };
    let plan =
        plan::<T>((transform.length, if is_real { Kind::Real } else { Kind::Complex(direction) }));
    let parts: &[T] = x.elements()?;
    let out = ViewMut::new(out, Layout::dense(&sizes))?;

    let width = inner.min(STRIP);
    let across = inner.div_ceil(width);
    let strips = outer * across;
    let share = strips.div_ceil(threads.tasks(outer * inner * transform.length, MIN_TASK));
    let each = (width + 8) * transform.length * size_of::<Complex<T>>();
    let _charge = Charge::of(strips.min(threads.count()) * each)?;
    threads.for_each(strips.div_ceil(share), |task| {
        let mut room = Room::new(&plan, transform, width);
        for strip in task * share..strips.min((task + 1) * share) {
            let (matrix, first) = (strip / across, strip % across * width);
            let columns = first..inner.min(first + width);
            let size = parts.len() / outer;
            room.transform(&parts[matrix * size..][..size], [given, inner], &columns);
            // SAFETY: each strip is written once.
            let mut out = unsafe { out.part(matrix, &(0..bins), &columns) };
            if inner == 1 {
                out.elements().copy_from_slice(&room.spectra[..bins]);
                continue;
            }
            for bin in 0..bins {
                let points = room.spectra[bin..].iter().step_by(transform.length);
                out.row(bin).iter_mut().zip(points).for_each(|(to, &point)| *to = point);
            }
        }
    });
    Ok(())
}

fn plan<T: Real>(key @ (length, kind): Key) -> Arc<Plan<T>> {
    let kept = |(known, plan): &(Key, Arc<dyn Any + Send + Sync>)| {
        (*known == key).then(|| plan.clone().downcast().ok())?
    };
    if let Some(plan) = PLANS.lock().iter().find_map(kept) {
        return plan;
    }
    let plan = Arc::new(match kind {
        Kind::Real => Plan::Real(RealFftPlanner::new().plan_fft_forward(length)),
        Kind::Complex(direction) => Plan::Complex(FftPlanner::new().plan_fft(length, direction)),
    });
    let mut plans = PLANS.lock();
    plans.push_back((key, plan.clone()));
    while plans.iter().map(|((length, _), _)| length).sum::<usize>() > MOST_KEPT {
        plans.pop_front();
    }
    plan
}

/// What one task works in. It has a row for each column of a strip.
struct Room<'a, T> {
    plan: &'a Plan<T>,
    transform: Transform,
    signals: Vec<T>,
    spectra: Vec<Complex<T>>,
    scratch: Vec<Complex<T>>,
}

impl<'a, T: Real> Room<'a, T>
where
    Complex<T>: Pod,
{
    fn new(plan: &'a Plan<T>, transform: Transform, width: usize) -> Self {
        let all = width * transform.length;
        let (signals, scratch) = match plan {
            Plan::Real(real) => (all, real.get_scratch_len()),
            Plan::Complex(complex) => (0, complex.get_inplace_scratch_len()),
        };
        let zeros = |count| vec![Complex::zero(); count];
        Self {
            plan,
            transform,
            signals: vec![T::zero(); signals],
            spectra: zeros(all),
            scratch: zeros(scratch),
        }
    }

    fn transform(&mut self, matrix: &[T], sizes: [usize; 2], columns: &Range<usize>) {
        let Transform { length, inverse, eps } = self.transform;
        let spectra = &mut self.spectra[..columns.len() * length];
        match self.plan {
            Plan::Complex(complex) => {
                read_columns(bytemuck::cast_slice(matrix), sizes, columns, length, spectra);
                complex.process_with_scratch(spectra, &mut self.scratch);
            }
            Plan::Real(real) => {
                read_columns(matrix, sizes, columns, length, &mut self.signals);
                for (signal, spectrum) in
                    self.signals.chunks_mut(length).zip(spectra.chunks_mut(length))
                {
                    let (own, mirrored) = spectrum.split_at_mut(length / 2 + 1);
                    real.process_with_scratch(signal, own, &mut self.scratch).expect("it has room");
                    mirrored.iter_mut().rev().zip(&own[1..]).for_each(|(to, x)| *to = x.conj());
                    if inverse {
                        spectrum.iter_mut().for_each(|x| *x = x.conj());
                    }
                }
            }
        }
        let number = |x: f64| T::from(x).expect("a float");
        let (scale, eps) = (number(if inverse { 1.0 / length as f64 } else { 1.0 }), number(eps));
        vectorised(
            #[inline(always)]
            || {
                for part in bytemuck::cast_slice_mut::<_, T>(spectra) {
                    *part =
                        if Float::abs(*part * scale) <= eps { T::zero() } else { *part * scale };
                }
            },
        );
    }
}

/// Makes a row of `length` elements of each column.
fn read_columns<T: Pod>(
    matrix: &[T],
    [rows, inner]: [usize; 2],
    columns: &Range<usize>,
    length: usize,
    out: &mut [T],
) {
    let rows = rows.min(length);
    if inner == 1 {
        out[..rows].copy_from_slice(&matrix[..rows]);
    } else {
        for (index, row) in matrix.chunks(inner).take(rows).enumerate() {
            let places = out[index..].iter_mut().step_by(length);
            places.zip(&row[columns.clone()]).for_each(|(to, &x)| *to = x);
        }
    }
    out.chunks_mut(length).for_each(|row| row[rows..].fill(T::zeroed()));
}
