//! The axes that a formula keeps and those that it reduces, cut into blocks.

use std::ops::Range;

use smallvec::SmallVec;

use crate::simd::MOST_LANES;

/// Fewer steps on single elements are done before another thread has joined in.
pub const MIN_TASK: usize = 1 << 16;
/// The elements of a block.
pub const BLOCK: usize = 4096;
/// The most columns that are followed down at once.
const WIDEST: usize = 1024;

/// Views have their axes in this order: the outer kept ones, the outer reduced ones, and a matrix of
/// the innermost of each kind.
#[derive(Clone, Copy)]
pub struct Space {
    pub kept: Side,
    pub reduced: Side,
    /// Whether a matrix is reduced along its rows, rather than down its columns.
    pub along_rows: bool,
}

/// The axes of one kind: how many places all but the innermost have, and how many that has.
#[derive(Clone, Copy)]
pub struct Side {
    pub outer: usize,
    pub inner: usize,
}

impl Side {
    pub fn count(self) -> usize {
        self.outer * self.inner
    }
}

/// The index of a matrix among those of the kept axes, and some places along its kept axis.
pub type Cells = (usize, Range<usize>);

impl Space {
    /// With the order to bring views into.
    pub fn new(sizes: &[usize], reduced: &[usize]) -> (Self, SmallVec<[usize; 8]>) {
        let mut kept: SmallVec<[_; 8]> =
            (0..sizes.len()).filter(|axis| !reduced.contains(axis)).collect();
        let kept_inner = kept.pop().unwrap_or(usize::MAX);
        let (&reduced_inner, reduced) = reduced.split_last().expect("some axis is reduced");
        let side = |outer: &[usize], inner: usize| Side {
            outer: outer.iter().map(|&axis| sizes[axis]).product(),
            inner: sizes.get(inner).copied().unwrap_or(1),
        };
        let along_rows = reduced_inner + 1 == sizes.len();
        let space = Self {
            kept: side(&kept, kept_inner),
            reduced: side(reduced, reduced_inner),
            along_rows,
        };
        let matrix = space.oriented(kept_inner, reduced_inner);
        (space, kept.iter().chain(reduced).copied().chain(matrix).collect())
    }

    /// As the rows and the columns of a matrix.
    pub fn oriented<T>(&self, kept: T, reduced: T) -> [T; 2] {
        if self.along_rows { [kept, reduced] } else { [reduced, kept] }
    }

    /// Of a block, along the kept axis and along the reduced one.
    fn block_sizes(&self) -> [usize; 2] {
        if self.along_rows {
            let length = self.reduced.inner.min(BLOCK);
            [BLOCK / length, length]
        } else {
            let parts = self.kept.inner.div_ceil(WIDEST);
            let width = self.kept.inner.div_ceil(parts).next_multiple_of(MOST_LANES);
            [width, BLOCK / width / 4 * 4]
        }
    }

    /// Cuts the kept places into those of blocks, in order.
    pub fn cells(&self) -> impl Iterator<Item = Cells> + use<> {
        let [width, _] = self.block_sizes();
        let Side { outer, inner } = self.kept;
        (0..outer).flat_map(move |matrix| {
            (0..inner).step_by(width).map(move |first| (matrix, first..inner.min(first + width)))
        })
    }

    /// How many blocks the same cells have.
    pub fn depth(&self) -> usize {
        self.reduced.outer * self.reduced.inner.div_ceil(self.block_sizes()[1])
    }

    /// One of those: the index of its matrix among those of the reduced axes, and its rows and columns.
    pub fn block(&self, kept: &Range<usize>, index: usize) -> (usize, [Range<usize>; 2]) {
        let [_, length] = self.block_sizes();
        let each = self.reduced.inner.div_ceil(length);
        let first = index % each * length;
        (index / each, self.oriented(kept.clone(), first..self.reduced.inner.min(first + length)))
    }
}
