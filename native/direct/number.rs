//! The arithmetic that integers and floats have in common, as XLA defines it.

use bytemuck::Pod;
use num_traits::Num;

pub trait Number: Pod + Num + PartialOrd {
    /// An integer wraps around, here and below.
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;

    /// With the sign of `self`. An integer over zero leaves itself, and a float may leave a subnormal.
    fn remainder(self, other: Self) -> Self;

    /// NaN wins over any number, here and below, and 0.0 is greater than -0.0.
    fn greater_of(self, other: Self) -> Self;
    fn lesser_of(self, other: Self) -> Self;

    fn is_unordered(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Number for $integer {
            fn plus(self, other: Self) -> Self { self.wrapping_add(other) }
            fn minus(self, other: Self) -> Self { self.wrapping_sub(other) }
            fn times(self, other: Self) -> Self { self.wrapping_mul(other) }
            fn remainder(self, other: Self) -> Self {
                if other == 0 { self } else { self.wrapping_rem(other) }
            }
            fn greater_of(self, other: Self) -> Self { self.max(other) }
            fn lesser_of(self, other: Self) -> Self { self.min(other) }
        }
    )*};
}
integers!(i8, i16, i32, i64, u8, u16, u32, u64);

macro_rules! floats {
    ($($float:ty),*) => {$(
        impl Number for $float {
            fn plus(self, other: Self) -> Self { self + other }
            fn minus(self, other: Self) -> Self { self - other }
            fn times(self, other: Self) -> Self { self * other }

            // `%` takes a step for each bit by which the exponents differ.
            fn remainder(self, other: Self) -> Self {
                libm::Libm::<$float>::fmod(self, flushed(other))
            }

            fn greater_of(self, other: Self) -> Self {
                let (x, y) = (flushed(self), flushed(other));
                if x > y || x.is_nan() || (x == y && x.is_sign_positive()) { x } else { y }
            }

            fn lesser_of(self, other: Self) -> Self {
                -(-self).greater_of(-other)
            }
        }
    )*};
}
floats!(f32, f64);

/// For code that reads a float's bits, which the processor does not flush.
pub fn flushed<T: num_traits::Float>(x: T) -> T {
    if x.abs() < T::min_positive_value() { T::zero().copysign(x) } else { x }
}
