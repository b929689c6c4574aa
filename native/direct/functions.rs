//! The functions that take more than an instruction. Those of floats are computed in f64.

use std::f64::consts::{FRAC_2_SQRT_PI, PI};

use num_traits::PrimInt;

use super::number::Number;

pub fn named(name: &str) -> Option<fn(f64) -> f64> {
    Some(match name {
        "exp" => libm::exp,
        "expm1" => libm::expm1,
        "log" => libm::log,
        "log1p" => libm::log1p,
        "sin" => libm::sin,
        "cos" => libm::cos,
        "tan" => libm::tan,
        "asin" => libm::asin,
        "acos" => libm::acos,
        "atan" => libm::atan,
        "sinh" => libm::sinh,
        "cosh" => libm::cosh,
        "tanh" => libm::tanh,
        "asinh" => libm::asinh,
        "acosh" => |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) },
        "atanh" => libm::atanh,
        "cbrt" => libm::cbrt,
        "erf" => libm::erf,
        "erfc" => libm::erfc,
        "erf_inv" => erf_inv,
        "rsqrt" => |x| 1.0 / x.sqrt(),
        "sigmoid" => |x| 1.0 / (1.0 + libm::exp(-x)),
        _ => return None,
    })
}

/// Winitzki's estimate is within 0.2%, and each of Halley's steps triples the right digits.
fn erf_inv(x: f64) -> f64 {
    const A: f64 = 0.147;
    let size = x.abs();
    if size < 1e-9 {
        return x / FRAC_2_SQRT_PI;
    }
    if size == 1.0 {
        return x * f64::INFINITY;
    }
    let logarithm = libm::log1p(-size) + libm::log1p(size);
    let middle = 2.0 / (PI * A) + logarithm / 2.0;
    let mut root = ((middle * middle - logarithm / A).sqrt() - middle).sqrt();
    for _ in 0..3 {
        let excess =
            if size < 0.5 { libm::erf(root) - size } else { 1.0 - size - libm::erfc(root) };
        let step = excess / (FRAC_2_SQRT_PI * libm::exp(-root * root));
        root -= step / (1.0 + root * step);
    }
    root.copysign(x)
}

/// It wraps around. With a negative exponent it is the exact power, rounded towards zero.
pub fn integer_power<T: Number + PrimInt>(mut base: T, mut exponent: T) -> T {
    let (zero, one) = (T::zero(), T::one());
    if exponent < zero {
        let is_unit = base == one || base == !zero;
        return if is_unit { integer_power(base, exponent & one) } else { zero };
    }
    let mut power = one;
    while exponent != zero {
        if exponent & one == one {
            power = power.times(base);
        }
        (base, exponent) = (base.times(base), exponent >> 1);
    }
    power
}
