//! Where the maximum or minimum is. Of equal elements the first wins, or else the `last`. Of several
//! NaN the last always does, as in Nx.

use std::hint::select_unpredictable;

use super::monoid::{Bits, Extreme, Monoid};
use super::reducer::Reducer;
use crate::simd::Vector;

/// How many elements of a row are ranked at once. Only the best such block is read again.
const BLOCK: usize = 256;

/// The positions are s32.
#[derive(Clone, Copy)]
pub struct Position<B> {
    pub extreme: Extreme<B>,
    pub last: bool,
}

/// A rank above an index. Where the first wins, the index has its bits flipped, and so is negative.
pub trait Ranked: Bits {
    type Pair: Copy + Send;

    fn pair(self, index: i32) -> Self::Pair;
    fn index(pair: Self::Pair) -> i32;
    fn greater(a: Self::Pair, b: Self::Pair) -> Self::Pair;
}

macro_rules! ranked_in_one_word {
    ($($type:ty),*) => {$(
        impl Ranked for $type {
            type Pair = i64;

            fn pair(self, index: i32) -> i64 { i64::from(self) << 32 | i64::from(index as u32) }
            fn index(pair: i64) -> i32 { pair as i32 }
            fn greater(a: i64, b: i64) -> i64 { a.max(b) }
        }
    )*};
}
ranked_in_one_word!(i8, i16, i32);

impl Ranked for i64 {
    type Pair = [i64; 2];

    fn pair(self, index: i32) -> [i64; 2] {
        [self, (index as u32).into()]
    }

    fn index([_rank, index]: [i64; 2]) -> i32 {
        index as i32
    }

    #[inline(always)]
    fn greater(a: [i64; 2], b: [i64; 2]) -> [i64; 2] {
        let wins = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] > b[1]));
        [a[0].max(b[0]), select_unpredictable(wins, a[1], b[1])]
    }
}

impl<B: Bits> Position<B> {
    /// What to flip the bits of an index with, so that the greatest wins.
    #[inline(always)]
    fn flip(self, rank: B) -> i32 {
        i32::from(self.last | self.extreme.is_nan(rank)) - 1
    }
}

impl<B: Ranked> Reducer for Position<B> {
    type Item = B;
    type Total = B::Pair;
    type Out = i32;

    const INDEXED: bool = true;

    #[inline(always)]
    fn start(self) -> B::Pair {
        B::MIN.pair(0)
    }

    #[inline(always)]
    fn term(self, x: B, index: u32) -> B::Pair {
        let rank = self.extreme.rank(x);
        rank.pair(index as i32 ^ self.flip(rank))
    }

    #[inline(always)]
    fn merge(a: B::Pair, b: B::Pair) -> B::Pair {
        B::greater(a, b)
    }

    #[inline(always)]
    fn finish(self, total: B::Pair) -> i32 {
        let index = B::index(total);
        index ^ (index >> 31)
    }

    #[inline(always)]
    fn of_row<V: Vector>(self, zero: V, row: &[B], first: u32) -> B::Pair {
        let Self { extreme, .. } = self;
        let mut best = B::MIN;
        let mut start = 0;
        for (index, block) in row.chunks(BLOCK).enumerate() {
            let rank = extreme.rank(extreme.lower(extreme.of_row(zero, block, 0)));
            if (rank > best) | ((rank == best) & (self.flip(rank) == 0)) {
                (best, start) = (rank, index * BLOCK);
            }
        }
        // A loop that stopped at the element could not use vectors.
        let flip = self.flip(best);
        let mut found = i32::MIN;
        for (index, &x) in row[start..row.len().min(start + BLOCK)].iter().enumerate() {
            let missed = -i32::from(extreme.rank(x) != best);
            found = found.max((index as i32 ^ flip).wrapping_add(missed << 16));
        }
        best.pair((first as i32 + start as i32 + (found ^ flip)) ^ flip)
    }
}
