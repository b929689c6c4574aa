//! Weights as they are, which are widened in registers.

use bytemuck::cast_slice_mut;
use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::dtype::DType;
use crate::gemm::format::{Format, Traits};
use crate::gemm::pack::{nearest, widen, widened};
use crate::matrix::Matrix;
use crate::simd::Vector;

pub struct F32;

impl Format for F32 {
    const TRAITS: Traits = Traits::floats(&[DType::F32], 32);

    #[inline(always)]
    fn pack<V: Vector>(zero: V, columns: Matrix, panel: &mut [u8]) {
        widen(zero, columns, cast_slice_mut(panel));
    }

    #[inline(always)]
    unsafe fn load<V: Vector>(zero: V, step: *const u8) -> [V; 2] {
        // SAFETY: a step has two vectors' worth of columns.
        unsafe { [zero.load(step.cast()), zero.load(step.cast::<f32>().add(V::LANES))] }
    }
}

pub struct F16;

impl Format for F16 {
    const TRAITS: Traits = Traits::floats(&[DType::F16], 16);

    #[inline(always)]
    fn pack<V: Vector>(zero: V, columns: Matrix, panel: &mut [u8]) {
        let halves: &mut [f16] = cast_slice_mut(panel);
        halves.convert_from_f32_slice(&widened(zero, columns)[..halves.len()]);
    }

    #[inline(always)]
    unsafe fn load<V: Vector>(zero: V, step: *const u8) -> [V; 2] {
        // SAFETY: a step has two vectors' worth of columns.
        unsafe { [zero.load_f16(step.cast()), zero.load_f16(step.cast::<u16>().add(V::LANES))] }
    }
}

pub struct S8;

impl Format for S8 {
    const TRAITS: Traits = Traits::floats(&[DType::S8], 8);

    #[inline(always)]
    fn pack<V: Vector>(zero: V, columns: Matrix, panel: &mut [u8]) {
        for (byte, &x) in panel.iter_mut().zip(widened(zero, columns).iter()) {
            *byte = nearest(x) as u8;
        }
    }

    #[inline(always)]
    unsafe fn load<V: Vector>(zero: V, step: *const u8) -> [V; 2] {
        // SAFETY: a step has two vectors' worth of columns.
        unsafe { [zero.load_i8(step.cast()), zero.load_i8(step.add(V::LANES).cast())] }
    }
}
