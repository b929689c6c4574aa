//! The instructions of AArch64 that the compiler does not find in plain Rust.

use std::arch::aarch64::{uint8x16_t, vqtbl1q_u8};
use std::arch::asm;
use std::mem::transmute;

#[target_feature(enable = "dotprod")]
pub fn with_dot_products<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// Adds the four products of each lane's signed bytes to the lane's i32.
#[inline]
#[target_feature(enable = "dotprod")]
pub fn add_dot_products(sums: [f32; 4], x: [f32; 4], y: [f32; 4]) -> [f32; 4] {
    // SAFETY: any 16 bytes are a vector, and the instruction touches only its registers.
    // Its intrinsic is not stable.
    unsafe {
        let [mut sums, x, y] = transmute::<[[f32; 4]; 3], [uint8x16_t; 3]>([sums, x, y]);
        asm!(
            "sdot {sums:v}.4s, {x:v}.16b, {y:v}.16b",
            sums = inout(vreg) sums,
            x = in(vreg) x,
            y = in(vreg) y,
            options(pure, nomem, nostack, preserves_flags),
        );
        transmute::<uint8x16_t, [f32; 4]>(sums)
    }
}

#[inline(always)]
pub fn look_up(table: [u8; 16], indices: [u8; 16]) -> [u8; 16] {
    // SAFETY: any 16 bytes are a vector, and every AArch64 has the instruction.
    unsafe {
        let [table, indices] = transmute::<[[u8; 16]; 2], [uint8x16_t; 2]>([table, indices]);
        transmute::<uint8x16_t, [u8; 16]>(vqtbl1q_u8(table, indices))
    }
}
