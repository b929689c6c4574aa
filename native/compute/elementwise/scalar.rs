//! The functions that take more than an instruction. Those of floats are computed in f64.

use std::f64::consts::{FRAC_2_SQRT_PI, PI};

use num_traits::PrimInt;

use crate::number::Number;

/// The system's own, which XLA and Erlang's `:math` call too. Another library differs in the last digit.
pub mod c {
    macro_rules! functions {
        ($($name:ident($($argument:ident),*)),*) => {
            mod raw {
                // SAFETY: these are the C standard's signatures, and each takes any number.
                unsafe extern "C" {
                    $(pub safe fn $name($($argument: f64),*) -> f64;)*
                }
            }
            $(pub fn $name($($argument: f64),*) -> f64 { raw::$name($($argument),*) })*
        };
    }
    functions! {
        exp(x), expm1(x), log(x), log1p(x), sin(x), cos(x), tan(x), asin(x), acos(x), atan(x),
        sinh(x), cosh(x), tanh(x), asinh(x), acosh(x), atanh(x), erf(x), erfc(x), pow(x, y), atan2(y, x)
    }
}

pub fn named(name: &str) -> Option<fn(f64) -> f64> {
    Some(match name {
        "exp" => c::exp,
        "expm1" => c::expm1,
        "log" => c::log,
        // Where it can be used, `log` rounds better.
        "log1p" => |x| if x != 0.0 && 1.0 + x - 1.0 == x { c::log(1.0 + x) } else { c::log1p(x) },
        "sin" => c::sin,
        "cos" => c::cos,
        "tan" => c::tan,
        "asin" => c::asin,
        "acos" => c::acos,
        "atan" => c::atan,
        "sinh" => c::sinh,
        "cosh" => c::cosh,
        "tanh" => c::tanh,
        "asinh" => c::asinh,
        "acosh" => c::acosh,
        "atanh" => c::atanh,
        "erf" => c::erf,
        "erfc" => c::erfc,
        // This one is rounded correctly, and glibc's is not.
        "cbrt" => libm::cbrt,
        "erf_inv" => erf_inv,
        "rsqrt" => |x| 1.0 / x.sqrt(),
        "sigmoid" => |x| 1.0 / (1.0 + c::exp(-x)),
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
    let logarithm = c::log1p(-size) + c::log1p(size);
    let middle = 2.0 / (PI * A) + logarithm / 2.0;
    let mut root = ((middle * middle - logarithm / A).sqrt() - middle).sqrt();
    for _ in 0..3 {
        let excess = if size < 0.5 { c::erf(root) - size } else { 1.0 - size - c::erfc(root) };
        let step = excess / (FRAC_2_SQRT_PI * c::exp(-root * root));
        root -= step / (1.0 + root * step);
    }
    root.copysign(x)
}

/// It wraps around. With a negative exponent it is the exact power, rounded towards zero.
pub fn integer_power<T: Number + PrimInt>(mut base: T, mut exponent: T) -> T {
    let zero = T::zero();
    let one = T::one();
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
