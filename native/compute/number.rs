//! The arithmetic that integers and floats have in common, as XLA defines it.

use num_traits::Num;

use crate::dtype::Element;

pub trait Number: Element + Num + PartialOrd {
    /// What a running sum or product is carried in. In f32, its error would grow with its length.
    type Wide: Number;

    fn widen(self) -> Self::Wide;
    fn narrow(wide: Self::Wide) -> Self;

    /// An integer wraps around, here and below.
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;

    /// With the sign of `self`. An integer over zero leaves itself, and a float may leave a subnormal.
    fn remainder(self, other: Self) -> Self;
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Number for $integer {
            type Wide = Self;

            fn widen(self) -> Self { self }
            fn narrow(wide: Self) -> Self { wide }
            fn plus(self, other: Self) -> Self { self.wrapping_add(other) }
            fn minus(self, other: Self) -> Self { self.wrapping_sub(other) }
            fn times(self, other: Self) -> Self { self.wrapping_mul(other) }
            fn remainder(self, other: Self) -> Self {
                if other == 0 { self } else { self.wrapping_rem(other) }
            }
        }
    )*};
}
integers!(i8, i16, i32, i64, u8, u16, u32, u64);

macro_rules! floats {
    ($($float:ty),*) => {$(
        impl Number for $float {
            type Wide = f64;

            fn widen(self) -> f64 { self.into() }
            fn narrow(wide: f64) -> Self { wide as Self }
            fn plus(self, other: Self) -> Self { self + other }
            fn minus(self, other: Self) -> Self { self - other }
            fn times(self, other: Self) -> Self { self * other }

            // `%` takes a step for each bit by which the exponents differ.
            fn remainder(self, other: Self) -> Self {
                libm::Libm::<$float>::fmod(self, flushed(other))
            }
        }
    )*};
}
floats!(f32, f64);

/// For code that reads a float's bits, which the processor does not flush.
pub fn flushed<T: num_traits::Float>(x: T) -> T {
    if x.abs() < T::min_positive_value() { T::zero().copysign(x) } else { x }
}
