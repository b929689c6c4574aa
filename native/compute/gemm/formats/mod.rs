//! The formats of weights, and the table of their microkernels.

pub mod bf16;
pub mod exact;
pub mod int4;
pub mod int8;

use super::format::Format;
use super::microkernel::Microkernel;
#[cfg(target_arch = "x86_64")]
use crate::simd::{Avx2, Avx512, BF16, VNNI};
use crate::simd::{Portable, Vector};

pub static TABLE: &[&[Microkernel]] = &[
    #[cfg(target_arch = "x86_64")]
    &[Microkernel::new::<Avx512<BF16>, bf16::Bf16Pairs, 6, 2>()],
    #[cfg(target_arch = "x86_64")]
    &[
        Microkernel::new::<Avx512<VNNI>, int8::Int8Quads, 6, 1>(),
        Microkernel::new::<Avx512<VNNI>, int8::Int8, 6, 2>(),
        Microkernel::new::<Avx512<VNNI>, int4::Int4, 6, 1>(),
        Microkernel::new::<Avx2<VNNI>, int8::Int8Quads, 6, 1>(),
        Microkernel::new::<Avx2<VNNI>, int4::Int4, 4, 1>(),
    ],
    #[cfg(target_arch = "aarch64")]
    &[
        Microkernel::new::<Portable<true>, int8::Int8Quads, 6, 2>(),
        Microkernel::new::<Portable<true>, int4::Int4, 5, 2>(),
    ],
    &everywhere::<exact::F32, 6>(),
    &everywhere::<exact::F16, 6>(),
    &everywhere::<exact::S8, 6>(),
    &everywhere::<bf16::Bf16, 6>(),
    &everywhere::<int8::Int8, 6>(),
    // Without an instruction for bytes it is no faster than the one above, so only quantized tensors take it.
    &everywhere::<int8::Int8Quads, 4>(),
    &everywhere::<int4::Int4, 4>(),
];

/// With the widest tile that each processor has registers for. Bytes that are widened leave fewer for rows.
const fn everywhere<F: Format, const ROWS: usize>()
-> [Microkernel; if cfg!(target_arch = "x86_64") { 3 } else { 1 }] {
    [
        #[cfg(target_arch = "x86_64")]
        Microkernel::new::<Avx512, F, ROWS, 2>(),
        #[cfg(target_arch = "x86_64")]
        Microkernel::new::<Avx2, F, ROWS, 1>(),
        Microkernel::new::<Portable, F, ROWS, { <Portable>::REGISTERS / 16 }>(),
    ]
}
