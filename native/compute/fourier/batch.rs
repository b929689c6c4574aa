//! A few signals that one task transforms together.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_traits::{Float, Zero};
use rustfft::num_complex::Complex;

use super::plan::{Plan, Real, Transform};
use crate::simd::vectorised;

/// Each signal and each result is a row of `length` points, which are real or complex as the plan has them.
pub struct Batch<'a, T> {
    plan: &'a Plan<T>,
    length: usize,
    reals: Vec<T>,
    spectra: Vec<Complex<T>>,
    scratch: Vec<Complex<T>>,
}

impl<'a, T: Real> Batch<'a, T>
where
    Complex<T>: Pod,
{
    /// About what a batch of so many signals takes, with what its plan needs.
    pub fn bytes(length: usize, count: usize) -> usize {
        (count + 8) * length * size_of::<Complex<T>>()
    }

    pub fn new(plan: &'a Plan<T>, length: usize, count: usize) -> Self {
        let (reals, scratch) = match plan {
            Plan::FromReal(plan) => (count * length, plan.get_scratch_len()),
            Plan::ToReal(plan) => (count * length, plan.get_scratch_len()),
            Plan::Complex(plan) => (0, plan.get_inplace_scratch_len()),
        };
        let [spectra, scratch] = [count * length, scratch].map(|all| vec![Complex::zero(); all]);
        Self { plan, length, reals: vec![T::zero(); reals], spectra, scratch }
    }

    /// Room for the first `count` signals.
    pub fn signals<Point: Pod>(&mut self, count: usize) -> &mut [Point] {
        let all = match self.plan {
            Plan::FromReal(_) => cast_slice_mut(&mut self.reals),
            _ => cast_slice_mut(&mut self.spectra),
        };
        &mut all[..count * self.length]
    }

    /// The results of the first `count` signals. Of a spectrum, only the first `bins` are computed.
    pub fn transform<Point: Pod>(&mut self, count: usize, bins: usize, how: Finish) -> &[Point] {
        let length = self.length;
        let own = length / 2 + 1;
        let spectra = &mut self.spectra[..count * length];
        let results: &mut [T] = match self.plan {
            Plan::Complex(plan) => {
                plan.process_with_scratch(spectra, &mut self.scratch);
                cast_slice_mut(spectra)
            }
            Plan::FromReal(plan) => {
                for (signal, all) in self.reals.chunks_mut(length).zip(spectra.chunks_mut(length)) {
                    let (own, mirrored) = all.split_at_mut(own);
                    plan.process_with_scratch(signal, own, &mut self.scratch).expect("it has room");
                    if bins > own.len() {
                        mirrored.iter_mut().rev().zip(&own[1..]).for_each(|(to, x)| *to = x.conj());
                    }
                    if how.inverse {
                        all.iter_mut().for_each(|x| *x = x.conj());
                    }
                }
                cast_slice_mut(spectra)
            }
            Plan::ToReal(plan) => {
                for (signal, all) in self.reals.chunks_mut(length).zip(spectra.chunks_mut(length)) {
                    // These frequencies are their own mirror images, so only their real parts count.
                    all[0].im = T::zero();
                    all[length / 2 * (1 - length % 2)].im = T::zero();
                    let own = &mut all[..own];
                    plan.process_with_scratch(own, signal, &mut self.scratch).expect("it has room");
                }
                &mut self.reals[..count * length]
            }
        };
        how.apply(results);
        cast_slice(results)
    }
}

/// What is done to each part of a result.
#[derive(Clone, Copy)]
pub struct Finish {
    inverse: bool,
    scale: f64,
    eps: f64,
}

impl Finish {
    pub const NOTHING: Self = Self { inverse: false, scale: 1.0, eps: 0.0 };

    pub fn of(Transform { length, inverse, eps }: Transform) -> Self {
        Self { inverse, scale: if inverse { 1.0 / length as f64 } else { 1.0 }, eps }
    }

    fn apply<T: Real>(self, parts: &mut [T]) {
        let [scale, eps] = [self.scale, self.eps].map(|x| T::from(x).expect("a float"));
        vectorised(
            #[inline(always)]
            || {
                for part in parts {
                    let scaled = *part * scale;
                    *part = if Float::abs(scaled) <= eps { T::zero() } else { scaled };
                }
            },
        );
    }
}
