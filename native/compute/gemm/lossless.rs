//! Weights in f32 that a narrower type holds exactly, as those of a model that was published in it.
//! Their copy takes half the memory and half the time to read, and gives the same bits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::context::{Context, Threads};
use crate::dtype::DType;
use crate::memory::{Form, Keep, Packed, Wanted};
use crate::simd::vectorised;
use crate::view::View;

const NARROWER: [DType; 2] = [DType::Bf16, DType::F16];
/// So many weights show that nearly any matrix needs all of f32.
const SAMPLE: usize = 16;
/// The weights that a task reads.
const CHUNK: usize = 1 << 16;
/// Fewer weights stay in the cache as they are.
const LEAST: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Fit {
    /// Their own type is needed.
    Own,
    Narrower(DType),
    /// They are not worth reading through before they are used again.
    Unknown,
}

pub fn fit(context: Context, weights: &View) -> Fit {
    let floats = bytemuck::try_cast_slice::<_, f32>(weights.bytes).unwrap_or_default();
    let is_large = weights.dtype() == DType::F32 && context.pays(floats.len(), LEAST);
    if !is_large || !NARROWER.iter().any(|&dtype| holds(dtype, &floats[..SAMPLE.min(floats.len())]))
    {
        return Fit::Own;
    }
    let first = context.remembered(weights.bytes, Form([0; 8]), Keep::WhenReused, || {
        let first = NARROWER.iter().position(|&dtype| holds_all(context.threads, dtype, floats));
        first.unwrap_or(NARROWER.len()) as u8
    });
    first.map_or(Fit::Unknown, |first| {
        NARROWER.get(usize::from(first)).map_or(Fit::Own, |&dtype| Fit::Narrower(dtype))
    })
}

/// The weights as they lie, in a type that holds them.
pub fn copy(context: Context, weights: &View, dtype: DType) -> Option<Arc<Packed>> {
    let form = Form([0, dtype as usize, 0, 0, 0, 0, 0, 1]);
    let wanted = Wanted { form, keep: Keep::AtOnce, size: weights.bytes.len() / 2 };
    context.packed_copy(weights.bytes, wanted, &mut |copy| {
        let floats: &[f32] = bytemuck::cast_slice(weights.bytes);
        context.threads.each(floats.chunks(CHUNK).zip(copy.chunks_mut(2 * CHUNK)), |(from, to)| {
            match dtype {
                DType::F16 => bytemuck::cast_slice_mut::<_, f16>(to).convert_from_f32_slice(from),
                _ => bytemuck::cast_slice_mut::<_, bf16>(to).convert_from_f32_slice(from),
            }
        });
    })
}

fn holds_all(threads: Threads, dtype: DType, floats: &[f32]) -> bool {
    let so_far = AtomicBool::new(true);
    threads.each(floats.chunks(CHUNK), |some| {
        if so_far.load(Relaxed) && !holds(dtype, some) {
            so_far.store(false, Relaxed);
        }
    });
    so_far.into_inner()
}

/// A NaN might lose its bits, so it counts as not held.
fn holds(dtype: DType, floats: &[f32]) -> bool {
    /// The step between the smallest f16.
    const TINY: f32 = 1.0 / (1 << 24) as f32;

    let is_bf16 = |x: f32| (x.to_bits() as u16 == 0) & !x.is_nan();
    let is_f16 = |x: f32| {
        let is_whole = (x / TINY).trunc() * TINY == x;
        (x.to_bits() & 0x1FFF == 0)
            & (x.abs() <= f16::MAX.to_f32_const())
            & is_whole
            & !x.is_subnormal()
    };
    vectorised(
        #[inline(always)]
        || match dtype {
            DType::F16 => floats.iter().fold(true, |all, &x| all & is_f16(x)),
            _ => floats.iter().fold(true, |all, &x| all & is_bf16(x)),
        },
    )
}
