//! Softmax of f32 along the last axis. XLA takes four passes over memory for it, and this one.

use super::sums::RUN;
use super::threads::Threads;
use super::{unsupported, vectorised};
use crate::error::{Result, require};
use crate::pjrt::ffi::{Call, Handler};

/// Fewer elements are done before another thread has woken up.
const MIN_TASK: usize = 1 << 15;
/// How many partial results a reduction keeps, so that it can use vectors.
const LANES: usize = 16;

pub struct Softmax;

impl Handler for Softmax {
    const NAME: &str = "exla_softmax";

    fn call(call: &Call) -> Result<()> {
        let ([x], [out]) = call.host_buffers()?;
        require!(x.shape == out.shape, "the softmax of {} is not {}", x.shape, out.shape);
        let (element, count) = (x.shape.element(), x.shape.count());
        let (("f", 32), Some(&width @ 1..)) = ((element.kind, element.bits), x.shape.dims().last())
        else {
            return Err(unsupported(&x.shape));
        };
        let (threads, width) = (Threads::of(call), width as usize);
        let step = (count / width).div_ceil(threads.tasks(count, MIN_TASK)).max(1) * width;
        let groups = x.elements::<f32>()?.chunks(step).zip(out.elements::<f32>()?.chunks_mut(step));
        threads.each(groups, |(x, out)| {
            vectorised(
                #[inline(always)]
                || {
                    for (x, out) in x.chunks(width).zip(out.chunks_mut(width)) {
                        softmax(x, out);
                    }
                },
            );
        });
        Ok(())
    }
}

/// A NaN is passed over by the maximum, and reaches the whole row through the sum.
#[inline(always)]
fn softmax(row: &[f32], out: &mut [f32]) {
    let largest = fold(row, f32::NEG_INFINITY, |a, b| if b > a { b } else { a });
    for (out, x) in out.iter_mut().zip(row) {
        *out = exp_of_negative(x - largest);
    }
    let mut sum = 0.0;
    for run in out.chunks(RUN * LANES) {
        sum += f64::from(fold(run, 0.0, |a, b| a + b));
    }
    let scale = (sum as f32).recip();
    for out in out {
        *out *= scale;
    }
}

#[inline(always)]
fn fold(row: &[f32], identity: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let mut totals = [identity; LANES];
    let (vectors, rest) = row.as_chunks::<LANES>();
    for vector in vectors {
        totals = std::array::from_fn(|lane| combine(totals[lane], vector[lane]));
    }
    totals.iter().chain(rest).fold(identity, |total, &x| combine(total, x))
}

/// `2^n * e^r`, where `r` is within half of ln 2. Subnormal results are zero, as they are in XLA.
#[inline(always)]
fn exp_of_negative(x: f32) -> f32 {
    /// Adding this leaves the nearest integer in the lowest bits.
    const ROUND: f32 = 12_582_912.0;
    const LN_2: (f32, f32) = (355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32);
    const TAYLOR: [f32; 7] = [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0];

    let shifted = x.mul_add(std::f32::consts::LOG2_E, ROUND);
    let n = shifted - ROUND;
    let r = n.mul_add(-LN_2.1, n.mul_add(-LN_2.0, x));
    let series =
        TAYLOR.iter().fold(1.0 / 5040.0, |sum, factorial| r.mul_add(sum, factorial.recip()));
    let power = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    if x < -87.3 { 0.0 } else { series * power }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_exponential_is_within_two_units_in_the_last_place() {
        for x in (0..870_000).map(|step| step as f32 * -1e-4) {
            let error = f64::from(super::exp_of_negative(x)) / f64::from(x).exp() - 1.0;
            assert!(error.abs() < 2.0 * f64::from(f32::EPSILON), "{x}");
        }
    }
}
