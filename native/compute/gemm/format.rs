//! What a format of weights declares.

use crate::dtype::DType;
use crate::matrix::Matrix;
use crate::simd::Vector;

/// The elements of a row that share a scale, where it is multiplied as bytes.
pub const GROUP: usize = 32;
/// The weights that they meet are unsigned, and have this added.
pub const OFFSET: u8 = 128;
/// A group takes this many words. Its scale follows as an f32, and an i32 that makes up for the offset.
pub const GROUP_STEPS: usize = GROUP / 4;
pub const GROUP_WORDS: usize = GROUP_STEPS + 2;

/// How a panel holds its numbers. A *step* is what it has for one [`Word`] of a row on the left.
pub trait Format {
    const TRAITS: Traits;

    /// Fills a panel from a matrix that is no wider.
    fn pack<V: Vector>(zero: V, columns: Matrix, panel: &mut [u8]);

    /// The step's two vectors, each lane of which is a word.
    ///
    /// # Safety
    ///
    /// There must be a step at the address.
    unsafe fn load<V: Vector>(zero: V, step: *const u8) -> [V; 2];
}

#[derive(Clone, Copy, Debug)]
pub struct Traits {
    /// The types of weight that it loses nothing of.
    pub holds: &'static [DType],
    /// The name under which wider weights can be rounded to it.
    pub name: Option<&'static str>,
    /// Of one weight.
    pub bits: usize,
    pub word: Word,
    /// The most words that are summed in registers. Each block starts from zero, which keeps
    /// rounding errors small.
    pub block: usize,
    pub scales: Scales,
}

impl Traits {
    /// Of floats that need no scale.
    pub const fn floats(holds: &'static [DType], bits: usize) -> Self {
        Self { holds, name: None, bits, word: Word::F32, block: 384, scales: Scales::None }
    }

    pub fn is_called(&self, name: &[u8]) -> bool {
        self.name.map(str::as_bytes) == Some(name)
    }

    /// The bytes of a step of so many columns.
    #[inline(always)]
    pub const fn step_size(&self, columns: usize) -> usize {
        columns * self.word.depth() * self.bits / 8
    }

    /// The bytes that so many columns have for some words of a row, which are whole groups.
    #[inline(always)]
    pub const fn size(&self, words: usize, columns: usize) -> usize {
        let Word::FourI8 = self.word else { return words * self.step_size(columns) };
        let scales = if let Scales::Groups { .. } = self.scales { 2 * columns } else { 0 };
        words / GROUP_WORDS * (GROUP_STEPS * self.step_size(columns) + scales)
    }

    /// The integer that stands for a column's extent, if its panel ends in those.
    pub const fn levels(&self) -> Option<f32> {
        match self.scales {
            Scales::None => None,
            Scales::Columns { levels } | Scales::Groups { levels } => Some(levels),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scales {
    None,
    /// A panel ends in the *extent* of each column: an f32 for which the integer `levels` stands.
    Columns {
        levels: f32,
    },
    /// Likewise, and each group's steps are followed by a further factor for each column. Those
    /// are bf16, with the first vector's in the low half of each lane.
    Groups {
        levels: f32,
    },
}

/// What 32 bits of a row on the left are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    F32,
    TwoBf16,
    /// Each row has a scale.
    TwoI16,
    /// Each group has a scale too, or else an outlier would leave its whole row too few levels.
    FourI8,
}

impl Word {
    /// How many elements it has.
    #[inline(always)]
    pub const fn depth(self) -> usize {
        match self {
            Self::F32 => 1,
            Self::TwoBf16 | Self::TwoI16 => 2,
            Self::FourI8 => 4,
        }
    }

    /// How many a row of so many elements takes.
    pub const fn count(self, depth: usize) -> usize {
        match self {
            Self::FourI8 => depth.div_ceil(GROUP) * GROUP_WORDS,
            _ => depth.div_ceil(self.depth()),
        }
    }

    /// The integer that stands for the extent of a row, if it is integers.
    pub const fn levels(self) -> Option<f32> {
        match self {
            Self::F32 | Self::TwoBf16 => None,
            Self::TwoI16 => Some(i16::MAX as f32),
            Self::FourI8 => Some(i8::MAX as f32),
        }
    }

    /// Adds the products of each lane's elements to it.
    #[inline(always)]
    pub fn multiply_add<V: Vector>(self, sum: V, left: V, right: V) -> V {
        match self {
            Self::F32 => left.mul_add(right, sum),
            Self::TwoBf16 => sum.add_bf16_products(left, right),
            Self::TwoI16 => sum.add_i16_products(left, right),
            Self::FourI8 => sum.add_byte_products(right, left),
        }
    }
}
