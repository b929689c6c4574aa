//! The ways of combining elements. Every type is compared as a signed integer of its width, since
//! a processor's own maximum of floats drops NaN, and takes the two zeros for one.

use std::marker::PhantomData;
use std::ops::{Add, BitAnd, BitXor};

use bytemuck::Pod;

use crate::error::{Error, Result};
use crate::kernels::unsupported;
use crate::pjrt::Shape;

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
    fn total(self, row: &[Self::Item]) -> Self::Item {
        let mut total = self.identity();
        for &x in row {
            total = Self::combine(total, self.lift(x));
        }
        self.lower(total)
    }

    #[inline(always)]
    fn lower_all(self, totals: &mut [Self::Item]) {
        for total in totals {
            *total = self.lower(*total);
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Sum<T>(PhantomData<T>);

impl<T: Pod + Send + Sync + Add<Output = T>> Monoid for Sum<T> {
    type Item = T;

    fn identity(self) -> T {
        T::zeroed()
    }

    fn lift(self, x: T) -> T {
        x
    }

    fn combine(a: T, b: T) -> T {
        a + b
    }

    fn lower(self, total: T) -> T {
        total
    }
}

pub trait Bits: Pod + Send + Sync + Ord + BitAnd<Output = Self> + BitXor<Output = Self> {
    const MIN: Self;
    const MAX: Self;

    fn truncate(bits: i64) -> Self;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    /// The sign bit, in every bit.
    fn sign(self) -> Self;
}

macro_rules! bits {
    ($($type:ty),*) => {$(
        impl Bits for $type {
            const MIN: Self = Self::MIN;
            const MAX: Self = Self::MAX;

            fn truncate(bits: i64) -> Self { bits as Self }
            fn plus(self, other: Self) -> Self { self.wrapping_add(other) }
            fn minus(self, other: Self) -> Self { self.wrapping_sub(other) }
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
    pub fn new(shape: &Shape, operation: &[u8]) -> Result<Self> {
        let (element, zero) = (shape.element(), B::zeroed());
        let flip = match operation {
            b"max" => zero,
            b"min" => B::truncate(-1),
            other => {
                return Err(Error::Argument(format!("cannot fold by {}", other.escape_ascii())));
            }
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
        match (element.kind, element.bits) {
            ("s", _) => Ok(signed),
            ("u", _) => Ok(Self { flip: flip ^ B::MIN, ..signed }),
            ("f", 16) => Ok(float(10, 1)),
            ("bf", 16) => Ok(float(7, 1 << 7)),
            ("f", 32) => Ok(float(23, 1 << 23)),
            ("f", 64) => Ok(float(52, 1 << 52)),
            _ => Err(unsupported(shape)),
        }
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

/// Calls a function with the `Extreme` of a shape's elements, before its other arguments.
macro_rules! with_extreme {
    ($shape:expr, $operation:expr, $function:ident($($argument:expr),*)) => {{
        use $crate::kernels::fold::monoid::Extreme;
        match $shape.element().bits {
            8 => $function(Extreme::<i8>::new(&$shape, $operation)?, $($argument),*),
            16 => $function(Extreme::<i16>::new(&$shape, $operation)?, $($argument),*),
            32 => $function(Extreme::<i32>::new(&$shape, $operation)?, $($argument),*),
            64 => $function(Extreme::<i64>::new(&$shape, $operation)?, $($argument),*),
            _ => Err($crate::kernels::unsupported(&$shape)),
        }
    }};
}
pub(super) use with_extreme;

/// Likewise with any monoid.
macro_rules! with_monoid {
    ($shape:expr, $operation:expr, $function:ident($($argument:expr),*)) => {{
        use $crate::kernels::fold::monoid::{Sum, with_extreme};
        match ($operation, $shape.element().kind, $shape.element().bits) {
            (b"sum", "f", 32) => $function(Sum::<f32>::default(), $($argument),*),
            (b"sum", "f", 64) => $function(Sum::<f64>::default(), $($argument),*),
            (b"sum", ..) => Err($crate::kernels::unsupported(&$shape)),
            (operation, ..) => with_extreme!($shape, operation, $function($($argument),*)),
        }
    }};
}
pub(super) use with_monoid;

#[cfg(test)]
mod tests {
    use half::f16;

    use super::{Extreme, Monoid};
    use crate::pjrt::{Element, Shape};

    #[test]
    fn every_f16_is_ranked_as_it_compares_and_is_lowered_again() {
        let shape = Shape::new(Element::from_primitive(10).unwrap(), &[]).unwrap();
        for (operation, sign) in [(b"max", 1.0), (b"min", -1.0)] {
            let extreme = Extreme::<i16>::new(&shape, operation).unwrap();
            let value = |bits: i16| sign * f16::from_bits(bits as u16).to_f32();
            let mut all: Vec<_> = (i16::MIN..=i16::MAX).collect();
            all.sort_by_key(|&bits| extreme.lift(bits));
            for pair in all.windows(2) {
                let (a, b) = (value(pair[0]), value(pair[1]));
                let tie = extreme.rank(pair[0]) == extreme.rank(pair[1]);
                assert!(a <= b || b.is_nan());
                assert_eq!(tie, a == b || a.is_nan());
                let lowered = extreme.lower(extreme.lift(pair[0]));
                assert_eq!(lowered, if a.is_nan() { 0x7e00 } else { pair[0] });
            }
        }
    }
}
