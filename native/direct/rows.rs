//! Reductions, scans and sorts of each run of `length` elements.

use std::cmp::Ordering;

use super::Array;
use super::array::{indices, unknown, with_type};
use super::number::Number;
use crate::error::Result;
use crate::kernels::order::Keyed;

/// Evaluates an expression with `$combine` as the operation of that name.
macro_rules! with_monoid {
    ($name:expr, $element:expr, $T:ident, $combine:ident => $any:expr) => {
        with_type!($element, $T => match $name {
            "sum" => { let $combine = $T::plus; $any }
            "product" => { let $combine = $T::times; $any }
            "max" => { let $combine = $T::greater_of; $any }
            "min" => { let $combine = $T::lesser_of; $any }
            _ => Err(unknown($name, $element)),
        })
    };
}

pub fn reduce(name: &str, x: &Array, length: usize) -> Result<Array> {
    with_monoid!(name, x.element, T, combine => {
        Array::collect(x.element, x.values().chunks_exact(length).map(|row| fold(row, combine)))
    })
}

/// By halves, so that the rounding error of a sum grows only with the logarithm of its length.
fn fold<T: Copy>(row: &[T], combine: impl Fn(T, T) -> T + Copy) -> T {
    if row.len() <= 64 {
        return row[1..].iter().copied().fold(row[0], combine);
    }
    let (front, back) = row.split_at(row.len() / 2);
    combine(fold(front, combine), fold(back, combine))
}

pub fn scan(name: &str, x: Array, length: usize) -> Result<Array> {
    let element = x.element;
    with_monoid!(name, element, T, combine => x.update::<T>(|all| {
        for row in all.chunks_exact_mut(length) {
            (1..length).for_each(|index| row[index] = combine(row[index - 1], row[index]));
        }
    }))
}

/// Where the greatest or the least element is: the first of equal ones, or the `last`.
pub fn position(x: &Array, length: usize, greatest: bool, last: bool) -> Result<Array> {
    let better = if greatest { Ordering::Greater } else { Ordering::Less };
    with_type!(x.element, T => {
        let rows = x.values::<T>().chunks_exact(length);
        Array::collect(indices(), rows.map(|row| search(row, better, last)))
    })
}

/// The last NaN wins over everything.
fn search<T: Number>(row: &[T], better: Ordering, last: bool) -> i64 {
    let wins = |x: T, best: T| match x.partial_cmp(&best) {
        Some(Ordering::Equal) => last,
        Some(order) => order == better,
        None => x.is_unordered(),
    };
    (1..row.len()).fold(0, |best, index| if wins(row[index], row[best]) { index } else { best })
        as i64
}

/// NaN is greater than any number, both zeros are equal, and ties keep their order.
pub fn argsort(x: &Array, length: usize, descending: bool) -> Result<Array> {
    // One sort serves every type, which keeps the library small.
    let keys: Vec<u64> = with_type!(
        x.element,
        T => Ok(x.values::<T>().iter().map(|&x| (i128::from(x) - i128::from(T::MIN)) as u64).collect()),
        Ok(x.values::<T>().iter().map(|&x| float_key(x)).collect())
    )?;
    let flip = if descending { u64::MAX } else { 0 };
    Array::new::<i64>(indices(), keys.len(), |out| {
        for (order, keys) in out.chunks_exact_mut(length).zip(keys.chunks_exact(length)) {
            order.iter_mut().zip(0..).for_each(|(slot, index)| *slot = index);
            order.sort_by_key(|&index| keys[index as usize] ^ flip);
        }
    })
}

fn float_key<T: Keyed<Key: Into<u64>>>(x: T) -> u64 {
    x.key().into()
}
