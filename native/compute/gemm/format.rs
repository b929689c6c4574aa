//! What a format of weights declares.

use crate::dtype::DType;
use crate::matrix::Matrix;
use crate::simd::Vector;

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
    /// The most steps that are summed in registers. Each block starts from zero, which keeps
    /// rounding errors small.
    pub block: usize,
    pub scales: Scales,
}

impl Traits {
    /// Of floats that need no scale.
    pub const fn floats(holds: &'static [DType], bits: usize) -> Self {
        Self { holds, name: None, bits, word: Word::F32, block: 384, scales: Scales::None }
    }

    /// The bytes of a step of so many columns.
    #[inline(always)]
    pub const fn step_size(&self, columns: usize) -> usize {
        columns * self.word.depth() * self.bits / 8
    }
}

/// Where a panel has an f32 for each of its columns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scales {
    None,
    /// At its end: the largest magnitudes, which the integer `levels` stands for. They are
    /// applied in f64, with those of the rows.
    AtEnd {
        levels: f32,
    },
    /// After each block, whose sums they multiply.
    #[cfg_attr(not(test), expect(dead_code, reason = "only the tests' format has groups"))]
    EachBlock,
}

/// What 32 bits of a row on the left are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    F32,
    TwoBf16,
    /// Each row has a scale. Activations have outliers, which would leave 8 bits too few levels.
    TwoI16,
}

impl Word {
    /// How many elements it has.
    #[inline(always)]
    pub const fn depth(self) -> usize {
        match self {
            Self::F32 => 1,
            Self::TwoBf16 | Self::TwoI16 => 2,
        }
    }

    /// Adds the products of each lane's elements to it.
    #[inline(always)]
    pub fn multiply_add<V: Vector>(self, sum: V, left: V, right: V) -> V {
        match self {
            Self::F32 => left.mul_add(right, sum),
            Self::TwoBf16 => sum.add_bf16_products(left, right),
            Self::TwoI16 => sum.add_i16_products(left, right),
        }
    }

    /// What `multiply_add` has summed, as f32.
    #[inline(always)]
    pub fn total<V: Vector>(self, sum: V) -> V {
        match self {
            Self::F32 | Self::TwoBf16 => sum,
            Self::TwoI16 => sum.integers_to_floats(),
        }
    }
}
