//! Functions of each lane. The polynomials have the highest power first, and most are minimax fits.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use crate::simd::{Lanes, ROUND, minimum};

/// Its product with an exponent is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;

#[inline(always)]
fn polynomial<V: Lanes, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = x.splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, x.splat(coefficient));
    }
    sum
}

#[inline(always)]
pub fn abs<V: Lanes>(x: V) -> V {
    x & x.bits(0x7FFF_FFFF)
}

#[inline(always)]
fn with_sign_of<V: Lanes>(x: V, magnitude: V) -> V {
    magnitude | (x & x.splat(-0.0))
}

/// As in IEEE 754: NaN if either is, and 0 is more than -0.
#[inline(always)]
pub fn maximum<V: Lanes>(x: V, y: V) -> V {
    let sign = x.splat(-0.0);
    minimum(x ^ sign, y ^ sign) ^ sign
}

/// `2^n * e^r`, where `r` is within half of ln 2. The result must be a normal number.
#[inline(always)]
fn exp_in_range<V: Lanes>(x: V) -> V {
    const SERIES: [f32; 7] =
        [0.001_381_457_4, 0.008_368_74, 0.041_668_39, 0.166_665_21, 0.499_999_94, 1.0, 1.0];

    let shifted = x.mul_add(x.splat(LOG2_E), x.splat(ROUND));
    let n = shifted - x.splat(ROUND);
    let r = n.mul_add(x.splat(-LN_2_LOW), n.mul_add(x.splat(-LN_2_HIGH), x));
    polynomial(r, SERIES).add_integers(shifted.shift_left(23))
}

/// Subnormal results are zero, as they are in XLA.
#[inline(always)]
pub fn exp<V: Lanes>(x: V) -> V {
    let above = x + x.splat(f32::INFINITY);
    let value = V::select(x.at_most(x.splat(88.722_83)), exp_in_range(x), above);
    V::select(x.less(x.splat(-87.336_54)), x.splat(0.0), value)
}

/// Of `2^n * (1 + f)`, where the second factor is within √2 of 1. Its logarithm is
/// `2 atanh(f / (2 + f))`, arranged so that only small terms are rounded. Subnormals count as zero.
#[inline(always)]
pub fn log<V: Lanes>(x: V) -> V {
    const LEAST: u32 = FRAC_1_SQRT_2.to_bits();
    const SERIES: [f32; 4] = [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0];

    let moved = x.add_integers(x.bits(1f32.to_bits() - LEAST));
    let n = moved.shift_right(23).integers_to_floats() - x.splat(127.0);
    let f = (moved & x.bits(0x007F_FFFF)).add_integers(x.bits(LEAST)) - x.splat(1.0);
    let s = f / (x.splat(2.0) + f);
    let half_square = x.splat(0.5) * f * f;
    let tail = polynomial(s * s, SERIES).mul_add(s * s, half_square);
    let small = s.mul_add(tail, n * x.splat(LN_2_LOW)) - half_square;
    let value = n.mul_add(x.splat(LN_2_HIGH), small + f);

    let value = V::select(x.less(x.splat(f32::INFINITY)), value, x);
    let value = V::select(x.less(x.splat(0.0)), x.splat(f32::NAN), value);
    V::select(abs(x).less(x.splat(f32::MIN_POSITIVE)), x.splat(f32::NEG_INFINITY), value)
}

#[inline(always)]
pub fn logistic<V: Lanes>(x: V) -> V {
    let (one, power) = (x.splat(1.0), exp(x | x.splat(-0.0)));
    V::select(x.less(x.splat(0.0)), power, one) / (one + power)
}

#[inline(always)]
pub fn tanh<V: Lanes>(x: V) -> V {
    const NEAR_ZERO: [f32; 5] =
        [-0.005_704_908_6, 0.020_639_021, -0.053_739_697, 0.133_314_42, -0.333_332_8];

    let one = x.splat(1.0);
    let size = abs(x);
    let square = x * x;
    let near = (polynomial(square, NEAR_ZERO) * square).mul_add(size, size);
    let far = one - x.splat(2.0) / (exp(size + size) + one);
    with_sign_of(x, V::select(x.splat(0.625).less(size), far, near))
}

#[inline(always)]
pub fn erf<V: Lanes>(x: V) -> V {
    const NEAR_ZERO: [f32; 6] = [
        -0.000_599_077_8,
        0.004_993_165_4,
        -0.026_766_606,
        0.112_818_16,
        -0.376_124_95,
        0.128_379_15,
    ];
    /// The logarithm of the complement. From 4 on, that is too small to change 1.
    const FAR: [f32; 7] = [
        0.000_139_821,
        -0.002_488_498_6,
        0.020_024_598,
        -0.099_423_53,
        -0.642_213_5,
        -1.124_765_5,
        -0.000_878_741_2,
    ];

    let size = x.splat(4.0).lesser(abs(x));
    let near = polynomial(x * x, NEAR_ZERO).mul_add(size, size);
    let far = x.splat(1.0) - exp_in_range(polynomial(size, FAR));
    with_sign_of(x, V::select(x.splat(0.921_875).less(size), far, near))
}

/// In the way of Giles: over `x`, it is a polynomial of `w = -log(1 - x²)`, or in the tails of the root of that.
#[inline(always)]
pub fn erf_inv<V: Lanes>(x: V) -> V {
    const MIDDLE: [f32; 11] = [
        3.6570436e-10,
        -8.748171e-09,
        1.7572964e-08,
        4.6554607e-07,
        -3.4321226e-06,
        -4.9602936e-06,
        2.1827723e-04,
        -0.0012527475,
        -0.004177335,
        0.2466403,
        1.5014094,
    ];
    const TAILS: [f32; 11] = [
        -2.8630944e-05,
        1.6091391e-04,
        -2.7949194e-04,
        -1.2077727e-04,
        0.0014765969,
        -0.0035665852,
        0.0056872806,
        -0.0076428917,
        0.009445339,
        1.0016752,
        2.8329768,
    ];

    let one = x.splat(1.0);
    let w = x.splat(0.0) - log((one - x) * (one + x));
    let middle = polynomial(w - x.splat(2.5), MIDDLE);
    let tails = polynomial(w.sqrt() - x.splat(3.0), TAILS);
    let factor = V::select(w.less(x.splat(5.0)), middle, tails);
    x * V::select(abs(x).equals(one), x.splat(f32::INFINITY), factor)
}

#[cfg(test)]
mod tests {
    use super::{erf, exp, log, logistic, tanh};
    use crate::simd::{Instructions, MOST_LANES, Vector, Work};

    /// The largest error of `exp`, `logistic`, `tanh`, `erf` and `log`, in units of the last place.
    struct Errors;

    impl Work for Errors {
        type Output = [f64; 5];

        #[inline(always)]
        fn run<V: Vector>(self, zero: V) -> [f64; 5] {
            let all = (0..=u32::MAX).step_by(1021).map(f32::from_bits).filter(|x| x.is_normal());
            let mut samples: Vec<f32> = all.collect();
            samples.resize(samples.len().next_multiple_of(V::LANES), 1.0);
            let exact: [fn(f64) -> f64; 5] =
                [f64::exp, |x| 1.0 / (1.0 + (-x).exp()), f64::tanh, libm::erf, f64::ln];

            let (mut worst, mut lanes) = ([0.0; 5], [0.0; MOST_LANES]);
            for samples in samples.chunks_exact(V::LANES) {
                // SAFETY: there is a sample for each lane.
                let x = unsafe { zero.load(samples.as_ptr()) };
                let found = [exp(x), logistic(x), tanh(x), erf(x), log(x)];
                for ((worst, found), exact) in worst.iter_mut().zip(found).zip(exact) {
                    // SAFETY: no vector is longer.
                    unsafe { found.store(lanes.as_mut_ptr()) };
                    for lane in 0..V::LANES {
                        *worst = ulps(lanes[lane], exact(samples[lane].into())).max(*worst);
                    }
                }
            }
            worst
        }
    }

    fn ulps(found: f32, exact: f64) -> f64 {
        let rounded = (exact as f32).abs();
        match found {
            _ if found == exact as f32 || (found == 0.0 && rounded.is_subnormal()) => 0.0,
            _ if exact.is_nan() => {
                if found.is_nan() {
                    0.0
                } else {
                    f64::INFINITY
                }
            }
            _ if !found.is_finite() => f64::INFINITY,
            _ => (f64::from(found) - exact).abs() / f64::from(rounded - rounded.next_down()),
        }
    }

    #[test]
    fn functions_are_within_the_bounds_of_the_manual() {
        for instructions in Instructions::all() {
            let errors = instructions.run(Errors);
            let within =
                errors.iter().zip([5.5, 2.2, 4.8, 4.7, 1.1]).all(|(&error, most)| error <= most);
            assert!(within, "{instructions:?}: {errors:?}");
        }
    }
}
