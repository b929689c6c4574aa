//! What the tests have in common.

use half::{bf16, f16};

use crate::{Context, DType, Input, Instructions, Layout, Output, Shape, ThreadPool, View};

/// Runs each task on one of three threads of its own, so that work is cut up as on a larger machine.
pub struct ThreeThreads;

impl ThreadPool for ThreeThreads {
    fn size(&self) -> usize {
        3
    }

    fn for_each(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        std::thread::scope(|scope| {
            for first in 0..3 {
                scope.spawn(move || (first..count).step_by(3).for_each(task));
            }
        });
    }
}

/// Calls `test` for each set of instructions that this processor has.
pub fn with_each_context(mut test: impl FnMut(Context)) {
    for instructions in Instructions::all() {
        Context::enter(&ThreeThreads, instructions, None, &mut test);
    }
}

/// From -1 to 1, and the same for the same seed.
pub fn noise(seed: usize, count: usize) -> Vec<f64> {
    let next = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    let states = std::iter::successors(Some(seed as u64), next).skip(3).take(count);
    states.map(|state| (state >> 40) as f64 / f64::from(1 << 23) - 1.0).collect()
}

pub struct Tensor {
    shape: Shape,
    words: Vec<u64>,
}

macro_rules! conversions {
    ($($dtype:pat => $type:ty, $from:expr;)*) => {
        impl Tensor {
            /// The values are rounded to the type.
            pub fn new(dtype: DType, sizes: &[usize], values: &[f64]) -> Self {
                let shape = Shape::new(dtype, bytemuck::cast_slice(sizes)).unwrap();
                assert_eq!(values.len(), shape.count());
                let mut tensor = Self { words: vec![0; shape.bytes().div_ceil(8)], shape };
                match dtype {
                    $($dtype => {
                        let elements = tensor.output().elements::<$type>().unwrap();
                        elements.iter_mut().zip(values).for_each(|(to, &x)| *to = $from(x));
                    })*
                    other => panic!("no test has {other}"),
                }
                tensor
            }

            pub fn values(&self) -> Vec<f64> {
                match self.shape.dtype() {
                    $($dtype => self.input().elements::<$type>().unwrap().iter().map(|&x| x.into()).collect(),)*
                    other => panic!("no test has {other}"),
                }
            }
        }
    };
}

conversions! {
    DType::F64 => f64, |x| x;
    DType::F32 => f32, |x| x as f32;
    DType::F16 => f16, f16::from_f64;
    DType::Bf16 => bf16, bf16::from_f64;
    DType::S8 => i8, |x| x as i8;
    DType::S32 => i32, |x| x as i32;
    DType::U8 | DType::Pred => u8, |x| x as u8;
}

impl Tensor {
    /// Of values that no test expects.
    pub fn unwritten(dtype: DType, sizes: &[usize]) -> Self {
        Self::new(dtype, sizes, &vec![12_345.0; sizes.iter().product()])
    }

    pub fn input(&self) -> Input<'_> {
        let bytes = &bytemuck::cast_slice(&self.words)[..self.shape.bytes()];
        Input { shape: self.shape.clone(), bytes }
    }

    pub fn output(&mut self) -> Output<'_> {
        let bytes = &mut bytemuck::cast_slice_mut(&mut self.words)[..self.shape.bytes()];
        Output { shape: self.shape.clone(), bytes }
    }

    pub fn layout(&self) -> Layout {
        Layout::dense(bytemuck::cast_slice(self.shape.dims()))
    }

    pub fn view(&self) -> View<'_> {
        View::new(self.input(), self.layout()).unwrap()
    }
}

/// Each value must be within its own tolerance of the expected one, or like it be NaN.
#[track_caller]
pub fn assert_near(found: &[f64], expected: &[(f64, f64)], case: &str) {
    assert_eq!(found.len(), expected.len(), "{case}");
    for (index, (&found, &(expected, tolerance))) in found.iter().zip(expected).enumerate() {
        let agrees = found == expected
            || (found - expected).abs() <= tolerance
            || (found.is_nan() && expected.is_nan());
        assert!(agrees, "{case}: element {index} is {found}, not within {tolerance} of {expected}");
    }
}
