//! A product takes the first microkernel of the table that suits it and the processor.

use super::format::Word;
use super::formats::TABLE;
use super::microkernel::Microkernel;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::simd::Instructions;

/// What a product asks of its microkernel.
#[derive(Clone, Copy)]
pub struct Needs<'a> {
    pub weights: DType,
    /// The name of a format to round them to, if that is narrower.
    pub narrowed: Option<&'a [u8]>,
    /// Whether the rows on the left are bf16, or may be rounded to it.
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

/// The names of the formats that weights can be rounded to, in alphabetical order.
pub fn format_names() -> Vec<&'static str> {
    let mut names: Vec<_> = runnable(Instructions::best()).filter_map(|x| x.format.name).collect();
    names.sort_unstable();
    names.dedup();
    names
}
