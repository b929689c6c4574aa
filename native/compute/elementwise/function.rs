//! An operation whose types are settled, so that it can be applied to one run of elements after another.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use smallvec::SmallVec;

use crate::dtype::{DType, with_type};
use crate::error::{Result, require};
use crate::shape::{Input, Output};
use crate::simd::Instructions;

/// The bytes of each operand. They are aligned, and have as many elements as the result.
pub type Runs<'a> = [&'a [u8]; 3];

type Apply = dyn Fn(Instructions, Runs, &mut [u8]) + Sync;

pub struct Function {
    pub(crate) operands: SmallVec<[DType; 3]>,
    pub result: DType,
    pub(crate) apply: Box<Apply>,
}

/// How many copies stand for an operand of one element.
const SPREAD: usize = 1024;

impl Function {
    pub(super) fn new(
        operands: &[DType],
        result: DType,
        apply: impl Fn(Instructions, Runs, &mut [u8]) + Sync + 'static,
    ) -> Self {
        Self { operands: SmallVec::from_slice(operands), result, apply: Box::new(apply) }
    }

    /// Here and below, `each` must be inlined.
    pub(super) fn unary<T: Pod, Out: Pod>(
        [operand, result]: [DType; 2],
        each: impl Fn(T) -> Out + Sync + Copy + 'static,
    ) -> Self {
        Self::new(&[operand], result, move |instructions, [x, ..], out| {
            let all = cast_slice_mut(out).iter_mut().zip(cast_slice(x));
            instructions.widest(
                #[inline(always)]
                move || {
                    for (out, &x) in all {
                        *out = each(x);
                    }
                },
            );
        })
    }

    pub(super) fn binary<T: Pod, Out: Pod>(
        [operand, result]: [DType; 2],
        each: impl Fn(T, T) -> Out + Sync + Copy + 'static,
    ) -> Self {
        Self::new(&[operand; 2], result, move |instructions, [x, y, _], out| {
            let all = cast_slice_mut(out).iter_mut().zip(cast_slice(x)).zip(cast_slice(y));
            instructions.widest(
                #[inline(always)]
                move || {
                    for ((out, &x), &y) in all {
                        *out = each(x, y);
                    }
                },
            );
        })
    }

    /// Its operands are a byte that is zero for false, what to take if true, and what if false.
    pub fn select(dtype: DType) -> Result<Self> {
        fn select<T: Pod>(instructions: Instructions, [truths, x, y]: Runs, out: &mut [u8]) {
            let choices = cast_slice::<_, T>(x).iter().zip(cast_slice(y)).zip(truths);
            let all = cast_slice_mut(out).iter_mut().zip(choices);
            instructions.widest(
                #[inline(always)]
                move || {
                    for (out, ((&x, &y), &truth)) in all {
                        *out = std::hint::select_unpredictable(truth != 0, x, y);
                    }
                },
            );
        }
        with_type!(dtype, T in bits => Ok(Self::new(&[DType::U8, dtype, dtype], dtype, select::<T>)))
    }

    pub fn arity(&self) -> usize {
        self.operands.len()
    }

    /// On whole tensors. An operand of one element stands for as many as the result has.
    pub fn run(&self, inputs: &[Input], out: Output) -> Result<()> {
        let count = out.shape.count();
        let dtypes = inputs.iter().map(|x| x.shape.dtype().as_byte_of_truth());
        require!(
            dtypes.eq(self.operands.iter().copied())
                && inputs.iter().all(|x| [1, count].contains(&x.shape.count()))
                && out.shape.dtype() == self.result,
            "the operands do not make {}",
            out.shape
        );
        let mut spread: [Vec<u64>; 3] = Default::default();
        for (copies, x) in spread.iter_mut().zip(inputs).filter(|(_, x)| x.shape.count() < count) {
            copies.resize((count.min(SPREAD) * x.bytes.len()).div_ceil(8), 0);
            let bytes = cast_slice_mut::<_, u8>(copies).iter_mut();
            bytes.zip(x.bytes.iter().cycle()).for_each(|(to, &byte)| *to = byte);
        }
        for (index, out) in out.bytes.chunks_mut(SPREAD * self.result.size()).enumerate() {
            let length = SPREAD.min(count - index * SPREAD);
            let mut runs = Runs::default();
            for ((run, x), copies) in runs.iter_mut().zip(inputs).zip(&spread) {
                let size = x.shape.dtype().size();
                let rest = match &copies[..] {
                    [] => &x.bytes[index * SPREAD * size..],
                    copies => cast_slice(copies),
                };
                *run = &rest[..length * size];
            }
            (self.apply)(Instructions::best(), runs, out);
        }
        Ok(())
    }
}
