//! The sum, the mean and the maximum of one row of a block.

use super::functions::maximum;
use crate::simd::{MOST_LANES, Vector};
use crate::sums::RUN;

/// It has `columns` elements, in whole vectors that lie `stride` apart.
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
    /// Those vectors must be readable for as long as the row is used.
    #[inline(always)]
    pub unsafe fn new(zero: V, start: *const f32, stride: usize, columns: usize) -> Self {
        Self { zero, start, stride, columns }
    }

    #[inline(always)]
    pub fn maximum(self) -> V {
        self.fold(
            f32::NEG_INFINITY,
            #[inline(always)]
            |x, y| maximum(x, y),
        )
    }

    #[inline(always)]
    pub fn sum(self) -> V {
        if self.columns <= RUN * V::LANES {
            return self.fold(
                0.0,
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

    #[inline(always)]
    fn fold(self, identity: f32, combine: impl Fn(V, V) -> V + Copy) -> V {
        let identity = self.zero.splat(identity);
        let whole = self.columns / V::LANES;
        // Two, so that one step need not wait for the last.
        let mut even = self.rest(identity);
        let mut odd = identity;
        for pair in 0..whole / 2 {
            even = combine(even, self.vector(2 * pair));
            odd = combine(odd, self.vector(2 * pair + 1));
        }
        if whole % 2 == 1 {
            odd = combine(odd, self.vector(whole - 1));
        }
        combine(even, odd).fold(combine)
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
        const INDICES: [f32; MOST_LANES] =
            [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        let count = self.columns % V::LANES;
        if count == 0 {
            return filler;
        }
        // SAFETY: no vector is longer.
        let indices = unsafe { self.zero.load(INDICES.as_ptr()) };
        let inside = indices.less(self.zero.splat(count as f32));
        V::select(inside, self.vector(self.columns / V::LANES), filler)
    }

    #[inline(always)]
    fn vector(self, index: usize) -> V {
        debug_assert!(index * V::LANES < self.columns);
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
