//! The ways of combining elements. Every type is compared as a signed integer of its width, since
//! a processor's own maximum of floats drops NaN, and takes the two zeros for one.

use std::marker::PhantomData;
use std::ops::{BitAnd, BitXor};

use bytemuck::Pod;

use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::number::Number;

/// A NaN wins a maximum or a minimum, and 0.0 is greater than -0.0. Integers wrap around.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    Sum,
    Product,
    Max,
    Min,
}

impl Fold {
    pub fn named(name: &[u8]) -> Result<Self> {
        match name {
            b"sum" => Ok(Self::Sum),
            b"product" => Ok(Self::Product),
            b"max" => Ok(Self::Max),
            b"min" => Ok(Self::Min),
            other => Err(Error::Argument(format!("cannot fold by {}", other.escape_ascii()))),
        }
    }
}

/// Elements are lifted, combined in any order, and lowered again.
pub trait Monoid: Copy + Sync {
    type Item: Pod + Send + Sync;

    fn identity(self) -> Self::Item;
    fn lift(self, x: Self::Item) -> Self::Item;
    fn combine(a: Self::Item, b: Self::Item) -> Self::Item;
    fn lower(self, total: Self::Item) -> Self::Item;

    #[inline(always)]
    fn absorb(self, totals: &mut [Self::Item], row: &[Self::Item]) {
        for (total, &x) in totals.iter_mut().zip(row) {
            *total = Self::combine(*total, self.lift(x));
        }
    }

    #[inline(always)]
    fn lower_all(self, totals: &mut [Self::Item]) {
        for total in totals {
            *total = self.lower(*total);
        }
    }
}

/// The sum, or else the product.
#[derive(Clone, Copy, Default)]
pub struct Arithmetic<T, const SUM: bool>(PhantomData<T>);

impl<T: Number, const SUM: bool> Monoid for Arithmetic<T, SUM> {
    type Item = T;

    #[inline(always)]
    fn identity(self) -> T {
        if SUM { T::zero() } else { T::one() }
    }

    #[inline(always)]
    fn lift(self, x: T) -> T {
        x
    }

    #[inline(always)]
    fn combine(a: T, b: T) -> T {
        if SUM { a.plus(b) } else { a.times(b) }
    }

    #[inline(always)]
    fn lower(self, total: T) -> T {
        total
    }
}

pub trait Bits: Number + Ord + BitAnd<Output = Self> + BitXor<Output = Self> {
    const MIN: Self;
    const MAX: Self;

    fn truncate(bits: i64) -> Self;
    /// The sign bit, in every bit.
    fn sign(self) -> Self;
}

macro_rules! bits {
    ($($type:ty),*) => {$(
        impl Bits for $type {
            const MIN: Self = Self::MIN;
            const MAX: Self = Self::MAX;

            fn truncate(bits: i64) -> Self { bits as Self }
            fn sign(self) -> Self { self >> (Self::BITS - 1) }
        }
    )*};
}

bits!(i8, i16, i32, i64);

/// The maximum or the minimum. An element is lifted to an integer, of which the largest wins.
#[derive(Clone, Copy)]
pub struct Extreme<B> {
    /// Reverses the order for a minimum, and centres that of unsigned integers.
    flip: B,
    /// What the least NaN is lifted to, or else the largest integer.
    ceiling: B,
    // The rest are bits of a float, and zero for an integer.
    magnitude: B,
    mantissa: B,
    nan: B,
    /// XLA takes any smaller magnitude for zero.
    least: B,
}

impl<B: Bits> Extreme<B> {
    #[inline(always)]
    pub fn new(dtype: DType, fold: Fold) -> Result<Self> {
        let zero = B::zeroed();
        let flip = match fold {
            Fold::Max => zero,
            Fold::Min => B::truncate(-1),
            _ => return Err(Error::Argument("expected a maximum or a minimum".into())),
        };
        let signed =
            Self { flip, ceiling: B::MAX, magnitude: zero, mantissa: zero, nan: zero, least: zero };
        let float = |digits: u32, least: i64| Self {
            flip,
            ceiling: B::MAX.minus(B::truncate((2 << digits) - 3)),
            magnitude: B::MAX,
            mantissa: B::truncate((1 << digits) - 1),
            nan: B::MAX & B::truncate(-1 << (digits - 1)),
            least: B::truncate(least),
        };
        match dtype {
            DType::S8 | DType::S16 | DType::S32 | DType::S64 => Ok(signed),
            DType::U8 | DType::U16 | DType::U32 | DType::U64 => {
                Ok(Self { flip: flip ^ B::MIN, ..signed })
            }
            DType::F16 => Ok(float(10, 1)),
            DType::Bf16 => Ok(float(7, 1 << 7)),
            DType::F32 => Ok(float(23, 1 << 23)),
            DType::F64 => Ok(float(52, 1 << 52)),
            other => Err(other.unsupported()),
        }
    }

    /// Of some elements, in any type that is as wide.
    #[inline(always)]
    pub fn of<T: Pod, const N: usize>(self, elements: [T; N]) -> T {
        let mut total = self.identity();
        for x in elements {
            total = Self::combine(total, self.lift(bytemuck::cast(x)));
        }
        bytemuck::cast(self.lower(total))
    }

    /// As `lift`, but all zeros are equal, and so are all NaN.
    #[inline(always)]
    pub fn rank(self, x: B) -> B {
        self.lift(if x & self.magnitude < self.least { B::zeroed() } else { x }).min(self.ceiling)
    }

    #[inline(always)]
    pub fn is_nan(self, lifted: B) -> bool {
        (lifted >= self.ceiling) & (self.nan != B::zeroed())
    }

    /// From sign and magnitude to two's complement, or back.
    #[inline(always)]
    fn mirror(self, x: B) -> B {
        x ^ (x.sign() & self.magnitude)
    }
}

impl<B: Bits> Monoid for Extreme<B> {
    type Item = B;

    #[inline(always)]
    fn identity(self) -> B {
        B::MIN
    }

    /// There are NaN beyond both infinities. The subtraction wraps the low ones around to the top.
    #[inline(always)]
    fn lift(self, x: B) -> B {
        (self.mirror(x) ^ self.flip).minus(self.mantissa)
    }

    #[inline(always)]
    fn combine(a: B, b: B) -> B {
        a.max(b)
    }

    #[inline(always)]
    fn lower(self, lifted: B) -> B {
        let x = self.mirror(lifted.plus(self.mantissa) ^ self.flip);
        let flushed = if x & self.magnitude < self.least { x & B::MIN } else { x };
        if self.is_nan(lifted) { self.nan } else { flushed }
    }
}

/// Calls a function with the `Extreme` of a type, before its other arguments.
macro_rules! with_extreme {
    ($dtype:expr, $fold:expr, $function:ident($($argument:expr),*)) => {
        $crate::dtype::with_type!($dtype.as_bits(), B in [i8, i16, i32, i64] => {
            $function($crate::reduce::Extreme::<B>::new($dtype, $fold)?, $($argument),*)
        })
    };
}
pub(crate) use with_extreme;

#[cfg(test)]
mod tests {
    use half::f16;

    use super::{Extreme, Fold, Monoid};
    use crate::dtype::DType;

    #[test]
    fn every_f16_is_ranked_as_it_compares_and_is_lowered_again() {
        for (fold, sign) in [(Fold::Max, 1.0), (Fold::Min, -1.0)] {
            let extreme = Extreme::<i16>::new(DType::F16, fold).unwrap();
            let value = |bits: i16| sign * f16::from_bits(bits as u16).to_f32();
            let mut all: Vec<_> = (i16::MIN..=i16::MAX).collect();
            all.sort_by_key(|&bits| extreme.lift(bits));
            for pair in all.windows(2) {
                let [a, b] = [pair[0], pair[1]].map(value);
                let tie = extreme.rank(pair[0]) == extreme.rank(pair[1]);
                assert!(a <= b || b.is_nan());
                assert_eq!(tie, a == b || a.is_nan());
                let lowered = extreme.lower(extreme.lift(pair[0]));
                assert_eq!(lowered, if a.is_nan() { 0x7e00 } else { pair[0] });
            }
        }
    }
}
