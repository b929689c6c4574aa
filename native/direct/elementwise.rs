//! The element-wise operations, under Nx's names. An operand of one element stands for as many
//! as the others have.

use std::borrow::Cow;

use bytemuck::Pod;
use num_traits::{AsPrimitive, Float, PrimInt};

use super::array::{truths, unknown, with_type, with_width};
use super::number::{Number, flushed};
use super::{Array, functions};
use crate::error::{Result, require};
use crate::pjrt::Element;

/// Applies an operation to one or two operands of one type.
pub fn map(name: &str, operands: &[Array]) -> Result<Array> {
    let (x, y) = (&operands[0], &operands[operands.len() - 1]);
    require!(x.element == y.element, "the operands of {name} have different types");
    with_type!(x.element, T => integer::<T>(name, Pair::new(x, y)), float::<T>(name, Pair::new(x, y)))
}

pub fn select(predicate: &Array, on_true: &Array, on_false: &Array) -> Result<Array> {
    let count = predicate.len().max(on_true.len()).max(on_false.len());
    let predicate = spread::<u8>(predicate, count);
    with_width!(on_true.element, T => {
        let choices = [on_true, on_false].map(|choice| spread::<T>(choice, count));
        let all = predicate.iter().zip(&*choices[0]).zip(&*choices[1]);
        Array::collect(on_true.element, all.map(|((&truth, &x), &y)| if truth != 0 { x } else { y }))
    })
}

fn any<T: Number>(name: &str, pair: Pair<T>) -> Result<Array> {
    match name {
        "add" => pair.binary(T::plus),
        "subtract" => pair.binary(T::minus),
        "multiply" => pair.binary(T::times),
        "remainder" => pair.binary(T::remainder),
        "max" => pair.binary(T::greater_of),
        "min" => pair.binary(T::lesser_of),
        "equal" => pair.compare(|x, y| x == y),
        "not_equal" => pair.compare(|x, y| x != y),
        "less" => pair.compare(|x, y| x < y),
        "less_equal" => pair.compare(|x, y| x <= y),
        "greater" => pair.compare(|x, y| x > y),
        "greater_equal" => pair.compare(|x, y| x >= y),
        _ => Err(unknown(name, pair.element)),
    }
}

fn integer<T: Number + PrimInt>(name: &str, pair: Pair<T>) -> Result<Array>
where
    u32: AsPrimitive<T>,
{
    let (zero, one, bits) = (T::zero(), T::one(), 8 * size_of::<T>());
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

fn float<T: Number + Float + Into<f64>>(name: &str, pair: Pair<T>) -> Result<Array>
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

/// The operands. An operation on one has it twice.
struct Pair<'a, T: Pod> {
    element: &'static Element,
    x: Cow<'a, [T]>,
    y: Cow<'a, [T]>,
}

impl<'a, T: Pod> Pair<'a, T> {
    fn new(x: &'a Array, y: &'a Array) -> Self {
        let count = x.len().max(y.len());
        Self { element: x.element, x: spread(x, count), y: spread(y, count) }
    }

    fn unary(&self, operation: impl Fn(T) -> T) -> Result<Array> {
        Array::collect(self.element, self.x.iter().map(|&x| operation(x)))
    }

    fn binary(&self, operation: impl Fn(T, T) -> T) -> Result<Array> {
        Array::collect(self.element, self.x.iter().zip(&*self.y).map(|(&x, &y)| operation(x, y)))
    }

    fn compare(&self, holds: impl Fn(T, T) -> bool) -> Result<Array> {
        Array::collect(truths(), self.x.iter().zip(&*self.y).map(|(&x, &y)| u8::from(holds(x, y))))
    }
}

fn spread<T: Pod>(x: &Array, count: usize) -> Cow<'_, [T]> {
    match x.values() {
        &[only] if count > 1 => vec![only; count].into(),
        values => values.into(),
    }
}
