//! Vectors of either type of number, with loads and stores that are checked.

use std::ops::AddAssign;

use bytemuck::Pod;
use faer::traits::RealField;

use crate::simd::{Instructions, Vector, Work};

pub trait Float: Pod + RealField + AddAssign {
    const ZERO: Self;
    const ONE: Self;

    fn run(instructions: Instructions, task: impl Task<Self>);
}

/// Work that is written for any vector of `T`. Its `run` must be inlined.
pub trait Task<T> {
    fn run(self, zero: impl Lanes<T>);
}

pub trait Lanes<T>: Copy {
    const COUNT: usize;

    fn filled(self, element: T) -> Self;
    fn read(self, from: &[T]) -> Self;
    fn write(self, to: &mut [T]);
    fn plus_product(self, a: Self, b: Self) -> Self;
}

impl<V: Vector> Lanes<f32> for V {
    const COUNT: usize = V::LANES;

    #[inline(always)]
    fn filled(self, element: f32) -> Self {
        self.splat(element)
    }

    #[inline(always)]
    fn read(self, from: &[f32]) -> Self {
        // SAFETY: the slice has a vector's elements.
        unsafe { self.load(from[..V::LANES].as_ptr()) }
    }

    #[inline(always)]
    fn write(self, to: &mut [f32]) {
        // SAFETY: the slice has a vector's elements.
        unsafe { self.store(to[..V::LANES].as_mut_ptr()) }
    }

    #[inline(always)]
    fn plus_product(self, a: Self, b: Self) -> Self {
        a.mul_add(b, self)
    }
}

impl Lanes<f64> for [f64; 4] {
    const COUNT: usize = 4;

    #[inline(always)]
    fn filled(self, element: f64) -> Self {
        [element; 4]
    }

    #[inline(always)]
    fn read(self, from: &[f64]) -> Self {
        [from[0], from[1], from[2], from[3]]
    }

    #[inline(always)]
    fn write(self, to: &mut [f64]) {
        to[..4].copy_from_slice(&self);
    }

    #[inline(always)]
    fn plus_product(self, a: Self, b: Self) -> Self {
        [0, 1, 2, 3].map(|lane| self[lane] + a[lane] * b[lane])
    }
}

macro_rules! float {
    ($type:ty, $wrapper:ident, |$vector:pat_param| $zero:expr) => {
        struct $wrapper<T>(T);

        impl<T: Task<$type>> Work for $wrapper<T> {
            type Output = ();

            #[inline(always)]
            fn run<V: Vector>(self, $vector: V) {
                self.0.run($zero);
            }
        }

        impl Float for $type {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;

            fn run(instructions: Instructions, task: impl Task<Self>) {
                instructions.run($wrapper(task));
            }
        }
    };
}
float!(f32, Singles, |zero| zero);
float!(f64, Doubles, |_| [0.0; 4]);
