//! The operations of one or two operands, under Nx's names.

use num_traits::{AsPrimitive, Float, PrimInt};

use super::function::Function;
use super::{complex, scalar};
use crate::dtype::{DType, with_type};
use crate::error::{Error, Result};
use crate::number::{Number, flushed};
use crate::reduce::{Bits, Extreme, Fold, with_extreme};

impl Function {
    /// A comparison gives 1 or 0 in u8.
    pub fn named(name: &str, dtype: DType) -> Result<Self> {
        match (name, dtype) {
            (_, DType::C64) | ("complex", DType::F32) => complex::named::<f32>(name),
            (_, DType::C128) | ("complex", DType::F64) => complex::named::<f64>(name),
            ("max", _) => with_extreme!(dtype, Fold::Max, extreme(dtype)),
            ("min", _) => with_extreme!(dtype, Fold::Min, extreme(dtype)),
            _ => {
                with_type!(dtype, T in floats => float::<T>(name), T in integers => integer::<T>(name))
            }
        }
    }
}

fn extreme<B: Bits>(extreme: Extreme<B>, dtype: DType) -> Result<Function> {
    Ok(Function::binary([dtype; 2], move |x: B, y: B| extreme.of([x, y])))
}

fn unary<T: Number>(each: impl Fn(T) -> T + Sync + Copy + 'static) -> Result<Function> {
    Ok(Function::unary([T::DTYPE; 2], each))
}

fn binary<T: Number>(each: impl Fn(T, T) -> T + Sync + Copy + 'static) -> Result<Function> {
    Ok(Function::binary([T::DTYPE; 2], each))
}

fn compare<T: Number>(holds: impl Fn(T, T) -> bool + Sync + Copy + 'static) -> Result<Function> {
    Ok(Function::binary([T::DTYPE, DType::U8], move |x, y| u8::from(holds(x, y))))
}

fn any<T: Number>(name: &str) -> Result<Function> {
    match name {
        "add" => binary(T::plus),
        "subtract" => binary(T::minus),
        "multiply" => binary(T::times),
        "remainder" => binary(T::remainder),
        "equal" => compare::<T>(|x, y| x == y),
        "not_equal" => compare::<T>(|x, y| x != y),
        "less" => compare::<T>(|x, y| x < y),
        "less_equal" => compare::<T>(|x, y| x <= y),
        "greater" => compare::<T>(|x, y| x > y),
        "greater_equal" => compare::<T>(|x, y| x >= y),
        _ => Err(Error::Argument(format!("cannot compute {name} in {}", T::DTYPE))),
    }
}

fn integer<T: Number + PrimInt + AsPrimitive<f64> + AsPrimitive<usize>>(
    name: &str,
) -> Result<Function>
where
    u32: AsPrimitive<T>,
    i64: AsPrimitive<T>,
{
    match name {
        "quotient" => binary(quotient::<T>),
        "remainder" => binary(|x: T, y| x.minus(quotient(x, y).times(y))),
        "pow" => binary(scalar::integer_power::<T>),
        "bitwise_and" => binary(|x: T, y| x & y),
        "bitwise_or" => binary(|x: T, y| x | y),
        "bitwise_xor" => binary(|x: T, y| x ^ y),
        "left_shift" => binary(|x: T, y| shift(y).map_or(T::zero(), |y| x << y)),
        "right_shift" => {
            binary(|x: T, y| shift(y).map_or(x >> (8 * size_of::<T>() - 1) >> 1, |y| x >> y))
        }
        "logical_not" => unary(|x: T| x ^ T::one()),
        "bitwise_not" => unary(|x: T| !x),
        "population_count" => unary(|x: T| x.count_ones().as_()),
        "count_leading_zeros" => unary(|x: T| x.leading_zeros().as_()),
        "negate" => unary(|x| T::zero().minus(x)),
        "abs" => unary(|x: T| if x < T::zero() { T::zero().minus(x) } else { x }),
        "sign" => unary(|x: T| if x < T::zero() { !T::zero() } else { x.min(T::one()) }),
        _ => any::<T>(name),
    }
}

/// A negative amount is too large, too.
#[inline(always)]
fn shift<T: AsPrimitive<usize>>(amount: T) -> Option<usize> {
    Some(amount.as_()).filter(|&amount| amount < 8 * size_of::<T>())
}

/// Over zero it has all bits set. The least number over -1 wraps around.
#[inline(always)]
fn quotient<T: PrimInt + AsPrimitive<f64>>(x: T, y: T) -> T
where
    i64: AsPrimitive<T>,
{
    if size_of::<T>() > 4 {
        return if y.is_zero() { !y } else { x.checked_div(&y).unwrap_or(x) };
    }
    // Vectors divide only floats, and in f64 such a quotient never rounds up to a whole number.
    let divisor = if y.is_zero() { 1.0 } else { y.as_() };
    // SAFETY: the quotient is finite, and its size is below 2³².
    let whole: T = unsafe { (x.as_() / divisor).to_int_unchecked::<i64>() }.as_();
    if y.is_zero() { !y } else { whole }
}

fn float<T: Number + Float + Into<f64>>(name: &str) -> Result<Function>
where
    f64: AsPrimitive<T>,
{
    let wide = |x: T| flushed(x).into();
    let sign = |x: T| if x.is_zero() { x } else { x.signum() };
    match name {
        "divide" => binary(|x: T, y| x / y),
        "pow" => binary(move |x, y| scalar::c::pow(wide(x), wide(y)).as_()),
        "atan2" => binary(move |x, y| scalar::c::atan2(wide(x), wide(y)).as_()),
        "negate" => unary(|x: T| -x),
        "abs" => unary(T::abs),
        "sqrt" => unary(T::sqrt),
        "sign" => unary(move |x| sign(flushed(x))),
        "floor" => unary(|x: T| flushed(x).floor()),
        "ceil" => unary(|x: T| flushed(x).ceil()),
        "round" => unary(|x: T| flushed(x).round()),
        _ => match scalar::named(name) {
            Some(function) => unary(move |x| function(wide(x)).as_()),
            None => any::<T>(name),
        },
    }
}
