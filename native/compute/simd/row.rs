//! The sum, the mean and the maximum of one row of a block.

use super::lanes::minimum;
use super::vector::Vector;
use crate::sums::RUN;

/// It has `columns` elements, in vectors that lie `stride` apart.
#[derive(Clone, Copy)]
pub struct Row<V> {
    zero: V,
    start: *const f32,
    stride: usize,
    columns: usize,
}

impl<V: Vector> Row<V> {
    /// # Safety
    ///
    /// Those elements must be readable for as long as the row is used.
    #[inline(always)]
    pub unsafe fn new(zero: V, start: *const f32, stride: usize, columns: usize) -> Self {
        Self { zero, start, stride, columns }
    }

    /// As the minimum of the negated elements, which takes fewer instructions.
    #[inline(always)]
    pub fn maximum(self) -> V {
        let sign = self.zero.splat(-0.0);
        let least = self.fold::<4>(
            f32::NEG_INFINITY,
            #[inline(always)]
            |x| x ^ sign,
            #[inline(always)]
            |x, y| minimum(x, y),
        );
        least ^ sign
    }

    #[inline(always)]
    pub fn sum(self) -> V {
        if self.columns <= RUN * V::LANES {
            return self.fold::<2>(
                0.0,
                #[inline(always)]
                |x| x,
                #[inline(always)]
                |x, y| x + y,
            );
        }
        let [high, low] = self.lane_sums();
        (high + low).sum()
    }

    /// It is exact for equal elements. A norm would blow any error up to the size of its results.
    #[inline(always)]
    pub fn mean(self) -> V {
        let [high, low] = self.lane_sums();
        let sum = f64::from(high.sum().first()) + f64::from(low.sum().first());
        self.zero.splat((sum / self.columns as f64) as f32)
    }

    /// In several chains, so that one step need not wait for the last.
    #[inline(always)]
    fn fold<const CHAINS: usize>(
        self,
        identity: f32,
        lift: impl Fn(V) -> V,
        combine: impl Fn(V, V) -> V + Copy,
    ) -> V {
        let identity = self.zero.splat(identity);
        let whole = self.columns / V::LANES;
        let mut chains = [lift(identity); CHAINS];
        chains[0] = lift(self.rest(identity));
        for round in 0..whole / CHAINS {
            for (index, chain) in chains.iter_mut().enumerate() {
                *chain = combine(*chain, lift(self.vector(CHAINS * round + index)));
            }
        }
        let mut total = chains[CHAINS - 1];
        for index in whole / CHAINS * CHAINS..whole {
            total = combine(total, lift(self.vector(index)));
        }
        for &chain in &chains[..CHAINS - 1] {
            total = combine(chain, total);
        }
        total.fold(combine)
    }

    /// The sum of each lane, in two parts: that of the whole vectors, and what it leaves out.
    #[inline(always)]
    fn lane_sums(self) -> [V; 2] {
        let whole = self.columns / V::LANES;
        let mut sum = Compensated { high: self.zero, lost: self.zero };
        for eighth in 0..whole / 8 {
            sum.add(self.four(8 * eighth) + self.four(8 * eighth + 4));
        }
        if whole & 4 != 0 {
            sum.add(self.four(whole & !7));
        }
        if whole & 2 != 0 {
            sum.add(self.two(whole & !3));
        }
        if whole & 1 != 0 {
            sum.add(self.vector(whole - 1));
        }
        // What an infinite sum has lost is NaN.
        let lost = V::select(sum.lost.equals(sum.lost), sum.lost, self.zero);
        [sum.high, lost + self.rest(self.zero)]
    }

    #[inline(always)]
    fn four(self, first: usize) -> V {
        self.two(first) + self.two(first + 2)
    }

    #[inline(always)]
    fn two(self, first: usize) -> V {
        self.vector(first) + self.vector(first + 1)
    }

    /// The elements after the whole vectors, filled up with `filler`.
    #[inline(always)]
    fn rest(self, filler: V) -> V {
        let last = self.start.wrapping_add(self.columns / V::LANES * self.stride);
        match self.columns % V::LANES {
            0 => filler,
            // SAFETY: they are the row's own elements, which `new` was promised.
            count => unsafe { filler.load_first(last, count) },
        }
    }

    #[inline(always)]
    fn vector(self, index: usize) -> V {
        debug_assert!(index < self.columns / V::LANES);
        // SAFETY: the methods above ask only for the row's own vectors, which `new` was promised.
        unsafe { self.zero.load(self.start.add(index * self.stride)) }
    }
}

/// A running sum, and what rounding has taken from it, by Knuth's two-sum.
struct Compensated<V> {
    high: V,
    lost: V,
}

impl<V: Vector> Compensated<V> {
    #[inline(always)]
    fn add(&mut self, term: V) {
        let sum = self.high + term;
        let added = sum - self.high;
        self.lost = self.lost + ((self.high - (sum - added)) + (term - added));
        self.high = sum;
    }
}
