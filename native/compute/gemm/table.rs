//! Every microkernel. The first that suits a product and the processor is taken.

use super::format::{Format, Word};
use super::formats::*;
use super::microkernel::Microkernel;
use crate::dtype::DType;
use crate::error::{Error, Result};
#[cfg(target_arch = "x86_64")]
use crate::simd::{Avx2, Avx512, BF16, VNNI};
use crate::simd::{Instructions, Portable};

pub static TABLE: &[&[Microkernel]] = &[
    #[cfg(target_arch = "x86_64")]
    &[Microkernel::new::<Avx512<BF16>, bf16::Bf16Pairs, 6, 2>()],
    #[cfg(target_arch = "x86_64")]
    &[
        Microkernel::new::<Avx512<VNNI>, int8::Int8Quads, 6, 1>(),
        Microkernel::new::<Avx512<VNNI>, int8::Int8, 6, 2>(),
        Microkernel::new::<Avx512<VNNI>, int4::Int4, 6, 1>(),
    ],
    &everywhere::<exact::F32>(),
    &everywhere::<exact::F16>(),
    &everywhere::<exact::S8>(),
    &everywhere::<bf16::Bf16>(),
    &everywhere::<int8::Int8>(),
    // Without VNNI it is no faster than the one above, so only quantized tensors take it.
    &everywhere::<int8::Int8Quads>(),
    &everywhere::<int4::Int4>(),
];

/// With the largest tile that each processor has registers for.
const fn everywhere<F: Format>() -> [Microkernel; if cfg!(target_arch = "x86_64") { 3 } else { 1 }]
{
    [
        #[cfg(target_arch = "x86_64")]
        Microkernel::new::<Avx512, F, 6, 2>(),
        #[cfg(target_arch = "x86_64")]
        Microkernel::new::<Avx2, F, 6, 1>(),
        Microkernel::new::<Portable, F, 6, { if cfg!(target_arch = "aarch64") { 2 } else { 1 } }>(),
    ]
}

/// What a product asks of its microkernel.
#[derive(Clone, Copy)]
pub struct Needs<'a> {
    pub weights: DType,
    /// The name of a format to round them to, if that is narrower.
    pub narrowed: Option<&'a [u8]>,
    /// Whether the rows on the left are whole words of bf16.
    pub bf16_words: bool,
    /// Whether they may be rounded to 8 bits.
    pub byte_words: bool,
}

impl Needs<'_> {
    /// Loses nothing, and takes f32 on the left.
    pub fn exact(weights: DType) -> Self {
        Self { weights, narrowed: None, bf16_words: false, byte_words: false }
    }
}

pub fn runnable(instructions: Instructions) -> impl Iterator<Item = &'static Microkernel> {
    TABLE.iter().copied().flatten().filter(move |kernel| instructions.include(kernel.needs))
}

pub fn choose(instructions: Instructions, needs: Needs) -> Result<&'static Microkernel> {
    let first = |suits: &dyn Fn(&Microkernel) -> bool| {
        runnable(instructions).filter(|kernel| suits(kernel)).find(|kernel| {
            match kernel.format.word {
                Word::TwoBf16 => needs.bf16_words,
                Word::FourI8 => needs.byte_words,
                Word::F32 | Word::TwoI16 => true,
            }
        })
    };
    if let Some(name) = needs.narrowed {
        let named = first(&|kernel| kernel.format.is_called(name));
        let unknown = || Error::Argument(format!("there are no {} weights", name.escape_ascii()));
        let kernel = named.ok_or_else(unknown)?;
        if kernel.format.bits < needs.weights.bits() {
            return Ok(kernel);
        }
    }
    first(&|kernel| kernel.format.holds.contains(&needs.weights))
        .ok_or_else(|| needs.weights.unsupported())
}
