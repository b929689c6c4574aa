//! Arithmetic on each lane alone, which several vectors can also do in step.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Sub};

/// Adding this leaves the nearest integer in the lowest bits.
pub const ROUND: f32 = 12_582_912.0;

/// Lanes of f32, or of any 32 bits.
pub trait Lanes:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
{
    type Mask: Copy;

    /// These bits in every lane.
    fn bits(self, bits: u32) -> Self;

    /// `self * factor + term`, rounded once where the processor can.
    fn mul_add(self, factor: Self, term: Self) -> Self;
    fn sqrt(self) -> Self;

    fn less(self, other: Self) -> Self::Mask;
    fn at_most(self, other: Self) -> Self::Mask;
    fn equals(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, on_true: Self, on_false: Self) -> Self;

    /// `other` unless `self` is less, so also if they are equal or either is NaN.
    #[inline(always)]
    fn lesser(self, other: Self) -> Self {
        Self::select(self.less(other), self, other)
    }

    fn add_integers(self, other: Self) -> Self;
    fn shift_left(self, count: u32) -> Self;
    fn shift_right(self, count: u32) -> Self;
    fn integers_to_floats(self) -> Self;

    #[inline(always)]
    fn splat(self, value: f32) -> Self {
        self.bits(value.to_bits())
    }

    #[inline(always)]
    fn rounded_to_bf16(self) -> Self {
        let half_to_even = self.bits(0x7FFF).add_integers(self.shift_right(16) & self.bits(1));
        let rounded = self.add_integers(half_to_even);
        Self::select(self.equals(self), rounded, self.splat(f32::NAN)) & self.bits(0xFFFF_0000)
    }
}

/// As in IEEE 754. The two orders differ only for zeros and NaN, and the bits of both make the right one.
#[inline(always)]
pub fn minimum<V: Lanes>(x: V, y: V) -> V {
    x.lesser(y) | y.lesser(x)
}

/// Vectors that take each step together. In a polynomial each instruction waits for the one before,
/// and the processor does not look far enough ahead to start on the next vector meanwhile.
#[derive(Clone, Copy)]
pub struct Unrolled<V, const N: usize>(pub [V; N]);

/// An array of what the expression gives for each index. The compiler does not always inline
/// `from_fn` or `map`, and what it leaves outside runs without the vector's instructions.
macro_rules! each {
    ($index:ident => $value:expr) => {{
        let $index = 0;
        let mut all = [$value; N];
        for $index in 1..N {
            all[$index] = $value;
        }
        all
    }};
}

impl<V: Lanes, const N: usize> Unrolled<V, N> {
    #[inline(always)]
    pub fn map(self, function: impl Fn(V) -> V) -> Self {
        Self(each!(i => function(self.0[i])))
    }
}

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        impl<V: Lanes, const N: usize> $name for Unrolled<V, N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(each!(i => self.0[i].$method(other.0[i])))
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div, BitAnd bitand, BitOr bitor, BitXor bitxor);

macro_rules! methods {
    ($($name:ident($($parameters:tt)*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name($($parameters)*) -> $result {
            $body
        }
    )*};
}

impl<V: Lanes, const N: usize> Lanes for Unrolled<V, N> {
    type Mask = [V::Mask; N];

    methods! {
        bits(self, bits: u32) -> Self = Self([self.0[0].bits(bits); N]);
        mul_add(self, factor: Self, term: Self) -> Self =
            Self(each!(i => self.0[i].mul_add(factor.0[i], term.0[i])));
        sqrt(self) -> Self = Self(each!(i => self.0[i].sqrt()));
        less(self, other: Self) -> Self::Mask = each!(i => self.0[i].less(other.0[i]));
        at_most(self, other: Self) -> Self::Mask = each!(i => self.0[i].at_most(other.0[i]));
        equals(self, other: Self) -> Self::Mask = each!(i => self.0[i].equals(other.0[i]));
        select(mask: Self::Mask, on_true: Self, on_false: Self) -> Self =
            Self(each!(i => V::select(mask[i], on_true.0[i], on_false.0[i])));
        lesser(self, other: Self) -> Self = Self(each!(i => self.0[i].lesser(other.0[i])));
        add_integers(self, other: Self) -> Self =
            Self(each!(i => self.0[i].add_integers(other.0[i])));
        shift_left(self, count: u32) -> Self = Self(each!(i => self.0[i].shift_left(count)));
        shift_right(self, count: u32) -> Self = Self(each!(i => self.0[i].shift_right(count)));
        integers_to_floats(self) -> Self = Self(each!(i => self.0[i].integers_to_floats()));
    }
}
