//! The operations of one or two operands, under Nx's names.

use std::borrow::Cow;

use bytemuck::Pod;
use num_traits::{AsPrimitive, Float, PrimInt};

use super::functions;
use crate::dtype::{DType, with_type};
use crate::error::{Error, Result, require};
use crate::number::{Number, flushed};
use crate::reduce::{Bits, Extreme, Fold, with_extreme};
use crate::shape::{Input, Output};

/// A comparison gives 1 or 0 in u8.
pub fn result_type(name: &str, operands: DType) -> DType {
    match name {
        "equal" | "not_equal" | "less" | "less_equal" | "greater" | "greater_equal" => DType::U8,
        _ => operands,
    }
}

/// An operation on one operand is given it twice.
pub fn map(name: &str, x: &Input, y: &Input, out: Output) -> Result<()> {
    let dtype = x.shape.dtype();
    require!(
        y.shape.dtype() == dtype && out.shape.dtype() == result_type(name, dtype),
        "{name} of {} and {} is not {}",
        x.shape,
        y.shape,
        out.shape
    );
    match name {
        "max" => with_extreme!(dtype, Fold::Max, extreme(x, y, out)),
        "min" => with_extreme!(dtype, Fold::Min, extreme(x, y, out)),
        _ => with_type!(dtype,
            T in floats => float::<T>(name, Pair::new(x, y, out)?),
            T in integers => integer::<T>(name, Pair::new(x, y, out)?)
        ),
    }
}

/// `predicate` has a byte for each element.
pub fn select(predicate: &Input, on_true: &Input, on_false: &Input, out: Output) -> Result<()> {
    let count = out.shape.count();
    let predicate = spread::<u8>(predicate, count)?;
    with_type!(out.shape.dtype(), T in bits => {
        let on_true = spread::<T>(on_true, count)?;
        let on_false = spread::<T>(on_false, count)?;
        let all = predicate.iter().zip(&*on_true).zip(&*on_false);
        fill(out, all.map(|((&truth, &x), &y)| if truth != 0 { x } else { y }))
    })
}

fn extreme<B: Bits>(extreme: Extreme<B>, x: &Input, y: &Input, out: Output) -> Result<()> {
    Pair::<B>::new(x, y, out)?.binary(|x, y| extreme.of([x, y]))
}

fn any<T: Number>(name: &str, pair: Pair<T>) -> Result<()> {
    match name {
        "add" => pair.binary(T::plus),
        "subtract" => pair.binary(T::minus),
        "multiply" => pair.binary(T::times),
        "remainder" => pair.binary(T::remainder),
        "equal" => pair.compare(|x, y| x == y),
        "not_equal" => pair.compare(|x, y| x != y),
        "less" => pair.compare(|x, y| x < y),
        "less_equal" => pair.compare(|x, y| x <= y),
        "greater" => pair.compare(|x, y| x > y),
        "greater_equal" => pair.compare(|x, y| x >= y),
        _ => Err(Error::Argument(format!("cannot compute {name} in {}", T::DTYPE))),
    }
}

fn integer<T: Number + PrimInt>(name: &str, pair: Pair<T>) -> Result<()>
where
    u32: AsPrimitive<T>,
{
    let zero = T::zero();
    let one = T::one();
    let bits = 8 * size_of::<T>();
    let shift = |amount: T| amount.to_usize().filter(|&amount| amount < bits);
    // Only the least number over -1 overflows.
    let quotient = |x: T, y: T| if y == zero { !zero } else { x.checked_div(&y).unwrap_or(x) };
    match name {
        "quotient" => pair.binary(quotient),
        "pow" => pair.binary(functions::integer_power),
        "bitwise_and" => pair.binary(|x, y| x & y),
        "bitwise_or" => pair.binary(|x, y| x | y),
        "bitwise_xor" => pair.binary(|x, y| x ^ y),
        "left_shift" => pair.binary(|x, y| shift(y).map_or(zero, |y| x << y)),
        "right_shift" => pair.binary(|x, y| shift(y).map_or(x >> (bits - 1) >> 1, |y| x >> y)),
        "bitwise_not" => pair.unary(|x| !x),
        "population_count" => pair.unary(|x| x.count_ones().as_()),
        "count_leading_zeros" => pair.unary(|x| x.leading_zeros().as_()),
        "negate" => pair.unary(|x| zero.minus(x)),
        "abs" => pair.unary(|x| if x < zero { zero.minus(x) } else { x }),
        "sign" => pair.unary(|x| if x < zero { !zero } else { x.min(one) }),
        _ => any(name, pair),
    }
}

fn float<T: Number + Float + Into<f64>>(name: &str, pair: Pair<T>) -> Result<()>
where
    f64: AsPrimitive<T>,
{
    let wide = |x: T| flushed(x).into();
    let sign = |x: T| if x.is_zero() { x } else { x.signum() };
    match name {
        "divide" => pair.binary(|x, y| x / y),
        "pow" => pair.binary(|x, y| functions::c::pow(wide(x), wide(y)).as_()),
        "atan2" => pair.binary(|x, y| functions::c::atan2(wide(x), wide(y)).as_()),
        "negate" => pair.unary(|x| -x),
        "abs" => pair.unary(T::abs),
        "sqrt" => pair.unary(T::sqrt),
        "sign" => pair.unary(|x| sign(flushed(x))),
        "floor" => pair.unary(|x| flushed(x).floor()),
        "ceil" => pair.unary(|x| flushed(x).ceil()),
        "round" => pair.unary(|x| flushed(x).round()),
        _ => match functions::named(name) {
            Some(function) => pair.unary(|x| function(wide(x)).as_()),
            None => any(name, pair),
        },
    }
}

struct Pair<'a, T: Pod> {
    x: Cow<'a, [T]>,
    y: Cow<'a, [T]>,
    out: Output<'a>,
}

impl<'a, T: Pod> Pair<'a, T> {
    fn new(x: &Input<'a>, y: &Input<'a>, out: Output<'a>) -> Result<Self> {
        let count = out.shape.count();
        Ok(Self { x: spread(x, count)?, y: spread(y, count)?, out })
    }

    fn unary(self, operation: impl Fn(T) -> T) -> Result<()> {
        fill(self.out, self.x.iter().map(|&x| operation(x)))
    }

    fn binary<Out: Pod>(self, operation: impl Fn(T, T) -> Out) -> Result<()> {
        fill(self.out, self.x.iter().zip(&*self.y).map(|(&x, &y)| operation(x, y)))
    }

    fn compare(self, holds: impl Fn(T, T) -> bool) -> Result<()> {
        self.binary(|x, y| u8::from(holds(x, y)))
    }
}

fn spread<'a, T: Pod>(x: &Input<'a>, count: usize) -> Result<Cow<'a, [T]>> {
    Ok(match x.elements()? {
        &[only] if count > 1 => vec![only; count].into(),
        values => values.into(),
    })
}

pub(super) fn fill<T: Pod>(out: Output, values: impl ExactSizeIterator<Item = T>) -> Result<()> {
    let out = out.elements()?;
    require!(out.len() == values.len(), "{} elements are not {}", values.len(), out.len());
    out.iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
    Ok(())
}
