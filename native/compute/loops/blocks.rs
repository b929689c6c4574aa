//! Cuts the places of a loop into blocks.
//!
//! A block has some places along the *cut* axis, and all along those after it. The blocks that go into
//! the same cells of the result are a *group*, and follow each other in *depth*.

use std::ops::Range;

use smallvec::SmallVec;

use crate::layout::{Axes, Layout};
use crate::simd::MOST_LANES;

pub struct Blocks<'a> {
    sizes: &'a [usize],
    reduced: Range<usize>,
    cut: usize,
    /// The places along that axis in any but its last block.
    step: usize,
    /// How many blocks lie along each axis up to that one.
    counts: SmallVec<[usize; 6]>,
}

/// Which block it is along each axis, up to the cut one.
pub type Place = SmallVec<[usize; 6]>;

impl<'a> Blocks<'a> {
    /// There is at least one axis, and a block has at most about `most` elements.
    pub fn new(sizes: &'a [usize], reduced: Range<usize>, most: usize) -> Self {
        let mut cut = sizes.len() - 1;
        let mut unit = 1;
        while cut > 0 && unit * sizes[cut] <= most {
            unit *= sizes[cut];
            cut -= 1;
        }
        let even = sizes[cut].div_ceil(sizes[cut].div_ceil(most / unit));
        // Whole vectors leave no remainder to a scalar loop, and whole squares none to a transpose.
        let whole = match even {
            256.. => 64,
            MOST_LANES.. => MOST_LANES,
            _ => 1,
        };
        let step = even.next_multiple_of(whole).min(sizes[cut]);
        let counts = sizes[..cut].iter().copied().chain([sizes[cut].div_ceil(step)]).collect();
        Self { sizes, reduced, cut, step, counts }
    }

    pub fn groups(&self) -> usize {
        self.axes(false).map(|axis| self.counts[axis]).product()
    }

    pub fn depth(&self) -> usize {
        self.axes(true).map(|axis| self.counts[axis]).product()
    }

    /// Whether a block has only one term for each of its cells.
    pub fn have_one_row(&self) -> bool {
        self.cut >= self.reduced.end || (self.cut + 1 == self.reduced.end && self.step == 1)
    }

    /// The elements of the largest block.
    pub fn most(&self) -> usize {
        self.step * self.sizes[self.cut + 1..].iter().product::<usize>()
    }

    pub fn place(&self, group: usize, depth: usize) -> Place {
        let mut place = Place::from_elem(0, self.counts.len());
        for (mut index, is_reduced) in [(group, false), (depth, true)] {
            for axis in self.axes(is_reduced).rev() {
                (index, place[axis]) = (index / self.counts[axis], index % self.counts[axis]);
            }
        }
        place
    }

    /// Goes on to the next block of the group, or else to the same block of the next group.
    pub fn advance(&self, place: &mut Place, in_depth: bool) {
        for axis in self.axes(in_depth).rev() {
            place[axis] += 1;
            if place[axis] < self.counts[axis] {
                return;
            }
            place[axis] = 0;
        }
    }

    /// The elements of a block along the axes before the reduced ones, along those, and after them.
    pub fn sizes(&self, place: &Place) -> [usize; 3] {
        let mut sizes = [1; 3];
        for (axis, &size) in self.sizes.iter().enumerate().skip(self.cut) {
            let kind =
                usize::from(axis >= self.reduced.start) + usize::from(axis >= self.reduced.end);
            sizes[kind] *=
                if axis == self.cut { self.step.min(size - place[axis] * self.step) } else { size };
        }
        sizes
    }

    /// Where a block starts, by these strides.
    pub fn offset(&self, place: &Place, strides: &Layout) -> isize {
        let steps = |axis: usize| place[axis] * if axis == self.cut { self.step } else { 1 };
        (0..=self.cut).map(|axis| steps(axis) as isize * strides.0[axis].1).sum()
    }

    /// That of the largest block. Any other is the start of one.
    pub fn layout(&self, whole: &Layout) -> Layout {
        let mut axes = Axes::from_slice(&whole.0[self.cut..]);
        axes[0].0 = self.step;
        Layout::merged(axes)
    }

    /// The strides that count the places along the reduced axes, or else along the others.
    pub fn counting(&self, is_reduced: bool) -> Layout {
        let mut axes: Axes = self.sizes.iter().map(|&size| (size, 0)).collect();
        let mut count = 1;
        for (axis, (size, stride)) in axes.iter_mut().enumerate().rev() {
            if self.reduced.contains(&axis) == is_reduced {
                (*stride, count) = (count, count * *size as isize);
            }
        }
        Layout(axes)
    }

    fn axes(&self, is_reduced: bool) -> impl DoubleEndedIterator<Item = usize> {
        (0..=self.cut).filter(move |axis| self.reduced.contains(axis) == is_reduced)
    }
}
