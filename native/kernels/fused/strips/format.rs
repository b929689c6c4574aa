//! How a strip holds its numbers.

use crate::kernels::fused::matrix::Number;

/// In `Format::I8Pairs`, the integer that stands for the largest magnitude of a column, its extent.
pub const COLUMN_LEVELS: f32 = i8::MAX as f32;
/// The same for a row on the left. Activations have outliers, which would leave 8 bits too few levels.
pub const ROW_LEVELS: f32 = i16::MAX as f32;

/// A step is what a strip has for one 32-bit word of a row on the left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F32,
    /// A lane has a column of the first vector in its low half, and one of the second in its high.
    Bf16,
    F16,
    I8,
    /// A word is two bf16, and a lane has the two rows that they multiply.
    Bf16Pairs,
    /// A word is two i16, and a lane has two rows of i8. The columns' extents end the strip.
    I8Pairs,
}

impl Format {
    pub const ALL: [Self; 6] =
        [Self::F32, Self::Bf16, Self::F16, Self::I8, Self::Bf16Pairs, Self::I8Pairs];

    /// The narrowest that loses nothing of such numbers, and takes f32 on the left.
    pub fn exact(number: Number) -> Self {
        match number {
            Number::F32 => Self::F32,
            Number::Bf16 | Number::U8 => Self::Bf16,
            Number::F16 => Self::F16,
            Number::I8 => Self::I8,
        }
    }

    /// The bytes that a step has for each column.
    pub const fn column_size(self) -> usize {
        match self {
            Self::F32 | Self::Bf16Pairs => 4,
            Self::Bf16 | Self::F16 | Self::I8Pairs => 2,
            Self::I8 => 1,
        }
    }

    /// The steps that so many rows take.
    pub fn steps(self, depth: usize) -> usize {
        match self {
            Self::Bf16Pairs | Self::I8Pairs => depth.div_ceil(2),
            _ => depth,
        }
    }
}
