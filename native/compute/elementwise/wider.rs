//! Numbers with digits to spare, in which a function is worked out before it is rounded once.

use std::ops::{Add, Div, Mul, Neg};

/// f64 for a result of f32, and a [`DoubleDouble`] for one of f64. Nothing here branches, so the
/// compiler makes vectors of it.
pub trait Wider:
    Copy + Add<Output = Self> + Mul<Output = Self> + Div<Output = Self> + Neg<Output = Self>
{
    const FOR_F64: bool;

    /// `low` is far smaller.
    fn new(high: f64, low: f64) -> Self;
    /// The first digits.
    fn high(self) -> f64;
    fn rounded(self) -> f64;
    /// The sum with a number that is no larger, unless `self` is zero.
    fn plus_smaller(self, other: Self) -> Self;
    /// After a sum whose terms may have cancelled.
    fn normalised(self) -> Self;
    /// By a power of two, by its negation, or by zero.
    fn scaled(self, factor: f64) -> Self;
    fn select(condition: bool, on_true: Self, on_false: Self) -> Self;

    #[inline(always)]
    fn of(x: f64) -> Self {
        // Unlike 0.0, this leaves every sum as it is, so the compiler drops it.
        Self::new(x, -0.0)
    }
}

macro_rules! inlined {
    ($(fn $name:ident($($parameters:tt)*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name($($parameters)*) -> $result $body
    )*};
}

impl Wider for f64 {
    const FOR_F64: bool = false;

    inlined! {
        fn new(high: f64, _low: f64) -> Self { high }
        fn high(self) -> f64 { self }
        fn rounded(self) -> f64 { self }
        fn plus_smaller(self, other: Self) -> Self { self + other }
        fn normalised(self) -> Self { self }
        fn scaled(self, factor: f64) -> Self { self * factor }
        fn select(condition: bool, on_true: Self, on_false: Self) -> Self {
            std::hint::select_unpredictable(condition, on_true, on_false)
        }
    }
}

/// The sum of its two parts. The algorithms are Dekker's and Knuth's, without their last step of
/// normalising, which a few operations in a row can do without.
#[derive(Clone, Copy)]
pub struct DoubleDouble {
    high: f64,
    low: f64,
}

impl Wider for DoubleDouble {
    const FOR_F64: bool = true;

    inlined! {
        fn new(high: f64, low: f64) -> Self { Self { high, low } }
        fn high(self) -> f64 { self.high }
        fn rounded(self) -> f64 { self.high + self.low }
        fn plus_smaller(self, other: Self) -> Self {
            let high = self.high + other.high;
            Self { high, low: (self.high - high + other.high) + (self.low + other.low) }
        }
        fn normalised(self) -> Self { Self::of(self.high).plus_smaller(Self::of(self.low)) }
        fn scaled(self, factor: f64) -> Self { Self::new(self.high * factor, self.low * factor) }
        fn select(condition: bool, on_true: Self, on_false: Self) -> Self {
            let high = f64::select(condition, on_true.high, on_false.high);
            Self { high, low: f64::select(condition, on_true.low, on_false.low) }
        }
    }
}

impl Add for DoubleDouble {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let high = self.high + other.high;
        let added = high - self.high;
        let lost = (self.high - (high - added)) + (other.high - added);
        Self { high, low: lost + (self.low + other.low) }
    }
}

impl Neg for DoubleDouble {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self { high: -self.high, low: -self.low }
    }
}

impl Mul for DoubleDouble {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        let high = self.high * other.high;
        let lost = self.high.mul_add(other.high, -high);
        Self { high, low: self.high.mul_add(other.low, self.low.mul_add(other.high, lost)) }
    }
}

impl Div for DoubleDouble {
    type Output = Self;

    #[inline(always)]
    fn div(self, other: Self) -> Self {
        let reciprocal = other.high.recip();
        let high = self.high * reciprocal;
        let rest = high.mul_add(-other.high, self.high) + high.mul_add(-other.low, self.low);
        Self { high, low: rest * reciprocal }
    }
}
