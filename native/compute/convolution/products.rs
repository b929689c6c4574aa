//! Sums of elementwise products, which are kept in registers until they are complete.

use super::lanes::{Float, Lanes};
use crate::simd::MOST_LANES;
use crate::sums::RUN;

/// The most pixels that one task adds to a kernel's gradient, so that its error stays small.
pub const LONGEST_PART: usize = 1 << 15;

/// From each pair of `starts`, `count` pairs of rows that are `steps` apart.
pub struct Products<'a, T> {
    pub factors: (&'a [T], &'a [T]),
    pub starts: &'a [(usize, usize)],
    pub steps: (usize, usize),
    pub count: usize,
}

impl<T: Float> Products<'_, T> {
    /// Writes the sum of each column of the rows, which are as long as `out`.
    #[inline(always)]
    pub fn sum<L: Lanes<T>>(&self, zero: L, out: &mut [T]) {
        if self.starts.len() * self.count <= RUN {
            return self.run(zero, out);
        }
        out.fill(T::ZERO);
        let mut partial = vec![T::ZERO; out.len()];
        for starts in self.starts.chunks((RUN / self.count).max(1)) {
            for first in (0..self.count).step_by(RUN) {
                let left = &self.factors.0[first * self.steps.0..];
                let right = &self.factors.1[first * self.steps.1..];
                let count = RUN.min(self.count - first);
                Products { factors: (left, right), starts, steps: self.steps, count }
                    .run(zero, &mut partial);
                add_rows(&partial, out);
            }
        }
    }

    /// The same, as one running sum.
    #[inline(always)]
    fn run<L: Lanes<T>>(&self, zero: L, out: &mut [T]) {
        let mut column = self.vectors::<L, 8>(zero, out, 0);
        column = self.vectors::<L, 4>(zero, out, column);
        column = self.vectors::<L, 2>(zero, out, column);
        column = self.vectors::<L, 1>(zero, out, column);
        match out.len().checked_sub(L::COUNT) {
            _ if column == out.len() => {}
            // The last vector overlaps the one before it.
            Some(last) => _ = self.vectors::<L, 1>(zero, out, last),
            None => self.short(zero, out),
        }
    }

    /// Does as many groups of `N` vectors as fit from `column` on, and returns the column after them.
    #[inline(always)]
    fn vectors<L: Lanes<T>, const N: usize>(&self, zero: L, out: &mut [T], first: usize) -> usize {
        let width = N * L::COUNT;
        let mut column = first;
        while let Some(out) = out[column..].get_mut(..width) {
            let mut sums = [zero; N];
            for (left, right) in self.starts {
                let mut left = left + column;
                let mut right = right + column;
                for _ in 0..self.count {
                    let a = &self.factors.0[left..left + width];
                    let b = &self.factors.1[right..right + width];
                    for (index, sum) in sums.iter_mut().enumerate() {
                        let at = index * L::COUNT;
                        *sum = sum.plus_product(zero.read(&a[at..]), zero.read(&b[at..]));
                    }
                    (left, right) = (left + self.steps.0, right + self.steps.1);
                }
            }
            for (index, sum) in sums.into_iter().enumerate() {
                sum.write(&mut out[index * L::COUNT..]);
            }
            column += width;
        }
        column
    }

    /// For rows that are shorter than a vector. Its other lanes take whatever follows, and are dropped.
    #[inline(always)]
    fn short<L: Lanes<T>>(&self, zero: L, out: &mut [T]) {
        let mut sum = zero;
        let mut lanes = [T::ZERO; MOST_LANES];
        for (left, right) in self.starts {
            for row in 0..self.count {
                let a = read_some(zero, &self.factors.0[left + row * self.steps.0..]);
                let b = read_some(zero, &self.factors.1[right + row * self.steps.1..]);
                sum = sum.plus_product(a, b);
            }
        }
        sum.write(&mut lanes);
        out.copy_from_slice(&lanes[..out.len()]);
    }
}

/// A vector, which is filled up with zeros if the slice is too short.
#[inline(always)]
fn read_some<T: Float, L: Lanes<T>>(zero: L, from: &[T]) -> L {
    if from.len() >= L::COUNT {
        return zero.read(from);
    }
    let mut lanes = [T::ZERO; MOST_LANES];
    lanes[..from.len()].copy_from_slice(from);
    zero.read(&lanes)
}

/// Adds rows of the length of `out` to it.
#[inline(always)]
pub fn add_rows<T: Float>(rows: &[T], out: &mut [T]) {
    for row in rows.chunks_exact(out.len()) {
        out.iter_mut().zip(row).for_each(|(out, &x)| *out += x);
    }
}
