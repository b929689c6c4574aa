//! Functions by their Taylor series, for where glibc's vectors are too far off, or too slow.
//!
//! Each is worked out in a [`Wider`] number, and so is all but rounded correctly. It gives NaN for an
//! argument that it does not cover, such as an infinity, and its caller then asks the C library.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, LN_2, LOG2_E};

use super::wider::Wider;

/// What is left of each constant once it has been rounded to f64, and then again.
pub const HALF_PI_REST: [f64; 2] = [6.123_233_995_736_766e-17, -1.497_384_904_859_169_8e-33];
pub const LN_2_REST: f64 = 2.319_046_813_846_299_6e-17;
const ATAN_HALF: [f64; 2] = [0.463_647_609_000_806_1, 2.269_877_745_296_168_7e-17];

/// Adding this leaves the nearest integer in the lowest bits.
pub const ROUND: f64 = 6_755_399_441_055_744.0;
/// Beyond this, π would need more digits.
const LARGEST_ANGLE: f64 = 1e6;

pub const FACTORIALS: [f64; 21] = {
    let mut all = [1.0; 21];
    let mut n = 1;
    while n < all.len() {
        all[n] = all[n - 1] * n as f64;
        n += 1;
    }
    all
};

#[inline(always)]
pub fn log<W: Wider>(x: f64) -> f64 {
    only_if((f64::MIN_POSITIVE..=f64::MAX).contains(&x), logarithm::<W>(x).rounded())
}

#[inline(always)]
pub fn sin<W: Wider>(x: f64) -> f64 {
    let (quarters, rest) = in_quarter_turns::<W>(x.abs());
    let sine = sine(quarters, rest).rounded();
    only_if(x.abs() < LARGEST_ANGLE, sine * 1f64.copysign(x))
}

#[inline(always)]
pub fn cos<W: Wider>(x: f64) -> f64 {
    let (quarters, rest) = in_quarter_turns::<W>(x.abs());
    only_if(x.abs() < LARGEST_ANGLE, sine(quarters.wrapping_add(1), rest).rounded())
}

#[inline(always)]
pub fn tan<W: Wider>(x: f64) -> f64 {
    let (quarters, rest) = in_quarter_turns::<W>(x.abs());
    let is_odd = quarters & 1 == 1;
    let [sine, cosine] = [sine(0, rest), sine(1, rest)];
    let tangent = W::select(is_odd, -cosine, sine) / W::select(is_odd, sine, cosine);
    only_if(x.abs() < LARGEST_ANGLE, tangent.rounded() * 1f64.copysign(x))
}

#[inline(always)]
pub fn atan<W: Wider>(x: f64) -> f64 {
    angle::<W>(x.abs(), 1.0, false).copysign(x)
}

#[inline(always)]
pub fn atan2<W: Wider>(y: f64, x: f64) -> f64 {
    // No low part may underflow.
    let is_modest = |x: f64| (x == 0.0) | ((x.abs() > 1e-100) & (x.abs() < 1e100));
    let angle = angle::<W>(y.abs(), x.abs(), x < 0.0);
    only_if(is_modest(x) & is_modest(y), angle.copysign(y))
}

#[inline(always)]
pub fn cbrt<W: Wider>(x: f64) -> f64 {
    let size = x.abs();
    let rough = exponential(logarithm::<f64>(size) * (1.0 / 3.0));
    // A step of Newton's method doubles the right digits.
    let square = W::of(rough) * W::of(rough);
    let root = rough - (square * W::of(rough) + W::of(-size)).rounded() / (3.0 * square.high());
    only_if((size > 1e-250) & (size < 1e250), root.copysign(x))
}

/// With the digits of f32 only.
#[inline(always)]
pub fn pow(x: f64, y: f64) -> f64 {
    let exponent = y * logarithm::<f64>(x.abs());
    let half = 0.5 * y;
    let is_odd = half.floor() != half;
    let sign = f64::select(x > 0.0, 1.0, only_if(y.floor() == y, f64::select(is_odd, -1.0, 1.0)));
    let is_covered = (x != 0.0) & (x.abs() < f64::INFINITY) & (exponent.abs() < 700.0);
    only_if(is_covered, sign * exponential(exponent))
}

#[inline(always)]
pub fn only_if(is_covered: bool, result: f64) -> f64 {
    f64::select(is_covered, result, f64::NAN)
}

#[inline(always)]
fn reciprocal<W: Wider>(x: f64) -> W {
    W::of(1.0) / W::of(x)
}

/// The sum of `coefficient(n) * xⁿ`, with so many `terms` for f32 and for f64. Each is smaller than
/// the one before, so only the first few need the `wider` digits.
#[inline(always)]
fn series<W: Wider>(x: W, terms: [usize; 2], wider: usize, coefficient: impl Fn(usize) -> W) -> W {
    let last = terms[usize::from(W::FOR_F64)] - 1;
    let wider = if W::FOR_F64 { wider } else { 0 };
    // The even and the odd terms are two chains, of which neither waits for the other.
    let square = x.high() * x.high();
    let mut chains = [coefficient(last).rounded(), coefficient(last - 1).rounded()];
    for n in (wider..last - 1).rev() {
        chains = [chains[1], chains[0].mul_add(square, coefficient(n).rounded())];
    }
    let mut sum = W::of(chains[0].mul_add(x.high(), chains[1]));
    for n in (0..wider).rev() {
        sum = coefficient(n).plus_smaller(sum * x);
    }
    sum
}

/// Of a positive normal number, as `e log 2 + 2 atanh((m - 1) / (m + 1))` with `m` near 1.
#[inline(always)]
pub fn logarithm<W: Wider>(x: f64) -> W {
    let exponent = x.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) & (u64::MAX << 52);
    let m = f64::from_bits(x.to_bits().wrapping_sub(exponent));
    let e = f64::from((exponent >> 32) as i32 >> 20);
    let s = W::of(m - 1.0) / W::of(1.0).plus_smaller(W::of(m));
    let atanh = s * series(s * s, [7, 12], 2, |n| reciprocal((2 * n + 1) as f64));
    (W::of(e) * W::new(LN_2, LN_2_REST)).plus_smaller(atanh.scaled(2.0))
}

/// To ten digits, of a number up to 700 in size.
#[inline(always)]
fn exponential(x: f64) -> f64 {
    let shifted = x.mul_add(LOG2_E, ROUND);
    let rest = (shifted - ROUND).mul_add(-LN_2, x);
    let power = series(rest, [10, 10], 0, |n| FACTORIALS[n].recip());
    f64::from_bits(power.to_bits().wrapping_add(shifted.to_bits() << 52))
}

/// A number whose lowest bits count the nearest quarter turns, and the angle that is left.
#[inline(always)]
fn in_quarter_turns<W: Wider>(x: f64) -> (u64, W) {
    let shifted = x.mul_add(FRAC_2_PI, ROUND);
    let back = ROUND - shifted;
    // This cancels exactly.
    let rough = back.mul_add(FRAC_PI_2, x);
    let rest = W::of(rough) + W::of(back) * W::new(HALF_PI_REST[0], HALF_PI_REST[1]);
    (shifted.to_bits(), rest.normalised())
}

/// Of so many quarter turns and `x`.
#[inline(always)]
fn sine<W: Wider>(quarters: u64, x: W) -> W {
    let is_cosine = quarters & 1 == 1;
    let sum = series(
        -(x * x),
        [6, 10],
        3,
        #[inline(always)]
        |n| W::select(is_cosine, reciprocal(FACTORIALS[2 * n]), reciprocal(FACTORIALS[2 * n + 1])),
    );
    (W::select(is_cosine, W::of(1.0), x) * sum).scaled(f64::select(quarters & 2 == 0, 1.0, -1.0))
}

/// Of the point `(x, y)`, which has no negative part, or of its `mirror` image in the y-axis.
#[inline(always)]
fn angle<W: Wider>(y: f64, x: f64, mirror: bool) -> f64 {
    let is_steep = y > x;
    let [short, long] = [W::of(f64::select(is_steep, x, y)), W::of(f64::select(is_steep, y, x))];

    // The point is turned back by the nearest angle whose tangent is 0, 1/2 or 1, which cancels exactly.
    let is_middle = short.high() > 0.25 * long.high();
    let is_top = short.high() > 0.72 * long.high();
    let tangent = f64::select(is_top, 1.0, f64::select(is_middle, 0.5, 0.0));
    let half_pi = W::new(FRAC_PI_2, HALF_PI_REST[0]);
    let middle = W::select(is_middle, W::new(ATAN_HALF[0], ATAN_HALF[1]), W::of(0.0));
    let turn = W::select(is_top, half_pi.scaled(0.5), middle);
    let t = long.scaled(-tangent).plus_smaller(short) / long.plus_smaller(short.scaled(tangent));
    let atan = t * series(-(t * t), [7, 14], 2, |n| reciprocal((2 * n + 1) as f64));

    let quarters = f64::select(is_steep, 1.0, f64::select(mirror, 2.0, 0.0));
    let sign = f64::select(is_steep == mirror, 1.0, -1.0);
    half_pi.scaled(quarters).plus_smaller(turn.plus_smaller(atan).scaled(sign)).rounded()
}
