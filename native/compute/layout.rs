//! Where the elements of a broadcast, transposed, reversed or sliced tensor lie in memory.

use smallvec::SmallVec;

/// The size and the stride of each axis, from the outermost in.
pub type Axes = SmallVec<[(usize, isize); 6]>;

#[derive(Clone, Debug)]
pub struct Layout(pub Axes);

impl Layout {
    /// Row-major.
    #[inline]
    pub fn dense(sizes: &[usize]) -> Self {
        let mut axes: Axes = sizes.iter().map(|&size| (size, 0)).collect();
        let mut step = 1_isize;
        for (size, stride) in axes.iter_mut().rev() {
            *stride = step;
            step = step.saturating_mul(*size as isize);
        }
        Self(axes)
    }

    /// Merges the axes that follow on from each other, so that the innermost loop is long.
    pub fn merged(axes: Axes) -> Self {
        let mut merged = Axes::new();
        for (size, stride) in axes.into_iter().filter(|&(size, _)| size != 1) {
            match merged.last_mut() {
                Some(outer) if outer.1 == size as isize * stride => {
                    *outer = (outer.0 * size, stride)
                }
                _ => merged.push((size, stride)),
            }
        }
        Self(merged)
    }

    pub fn sizes(&self) -> impl ExactSizeIterator<Item = usize> {
        self.0.iter().map(|&(size, _)| size)
    }

    pub fn count(&self) -> usize {
        self.sizes().fold(1, usize::saturating_mul)
    }

    /// With these of its axes, in this order.
    pub fn permuted(&self, order: &[usize]) -> Self {
        Self(order.iter().map(|&axis| self.0[axis]).collect())
    }

    /// Whether it is not empty, goes forwards, and stays within so many elements.
    pub(crate) fn fits(&self, count: usize) -> bool {
        self.0.iter().all(|&(_, stride)| stride >= 0) && self.fits_from(0, count)
    }

    /// Whether it is not empty, and stays within so many elements if it begins at `start`.
    pub(crate) fn fits_from(&self, start: isize, count: usize) -> bool {
        let reach = |[low, high]: [isize; 2], &(size, stride): &(usize, isize)| {
            let span = isize::try_from(size.checked_sub(1)?).ok()?.checked_mul(stride)?;
            Some([low.checked_add(span.min(0))?, high.checked_add(span.max(0))?])
        };
        let ends = self.0.iter().try_fold([start; 2], reach);
        ends.is_some_and(|[low, high]| low >= 0 && (high as usize) < count)
    }

    /// Whether it reaches each of so many elements once.
    pub(crate) fn fills(&self, count: usize) -> bool {
        let mut axes: Axes = self.0.iter().copied().filter(|&(size, _)| size != 1).collect();
        axes.sort_unstable_by_key(|&(_, stride)| stride);
        let next = |covered: usize, &(size, stride): &(usize, isize)| {
            covered.checked_mul(size).filter(|_| stride as usize == covered)
        };
        count > 0 && axes.iter().try_fold(1, next) == Some(count)
    }

    /// Of the matrices in its last two axes: where the one with this index starts, and their
    /// sizes and strides.
    #[inline]
    pub(crate) fn matrix(&self, mut index: usize) -> (usize, [usize; 2], [usize; 2]) {
        let (batch, matrix) = self.0.split_last_chunk::<2>().expect("at least two axes");
        let mut start = 0;
        for &(size, stride) in batch.iter().rev() {
            // A division would take as long as the product of two small matrices.
            let outer = if index < size { 0 } else { index / size };
            start += (index - outer * size) * stride as usize;
            index = outer;
        }
        assert_eq!(index, 0, "there is no such matrix");
        (start, matrix.map(|(size, _)| size), matrix.map(|(_, stride)| stride as usize))
    }

    /// Copies the elements, which begin at `start` of `source`, into `dense`.
    pub(crate) fn read<T: Copy>(&self, start: isize, source: &[T], dense: &mut [T]) {
        let (size, stride) = self.innermost();
        let mut rest = dense;
        self.for_each_line(start, |start| {
            let line = rest.split_off_mut(..size).expect("room for every element");
            match stride {
                0 => line.fill(source[start as usize]),
                1 => line.copy_from_slice(&source[start as usize..][..size]),
                _ => (line.iter_mut().zip(0..))
                    .for_each(|(slot, index)| *slot = source[(start + index * stride) as usize]),
            }
        });
    }

    /// The reverse of `read`. Each element becomes what `combine` makes of the old and the new.
    pub(crate) fn write<T: Copy>(
        &self,
        start: isize,
        target: &mut [T],
        mut dense: &[T],
        combine: impl Fn(T, T) -> T,
    ) {
        let (size, stride) = self.innermost();
        self.for_each_line(start, |start| {
            let line = dense.split_off(..size).expect("a value for every element");
            let put = |slot: &mut T, &value: &T| *slot = combine(*slot, value);
            if stride == 1 {
                let slots = &mut target[start as usize..][..size];
                slots.iter_mut().zip(line).for_each(|(slot, value)| put(slot, value));
            } else {
                for (value, index) in line.iter().zip(0..) {
                    put(&mut target[(start + index * stride) as usize], value);
                }
            }
        });
    }

    pub(crate) fn offsets(&self, start: isize) -> Vec<isize> {
        let mut offsets = Vec::with_capacity(self.count());
        visit(&self.0, start, &mut |offset| offsets.push(offset));
        offsets
    }

    fn innermost(&self) -> (usize, isize) {
        self.0.last().copied().unwrap_or((1, 1))
    }

    fn for_each_line(&self, start: isize, mut line: impl FnMut(isize)) {
        visit(&self.0[..self.0.len().saturating_sub(1)], start, &mut line);
    }
}

fn visit(axes: &[(usize, isize)], start: isize, each: &mut impl FnMut(isize)) {
    let Some((&(size, stride), inner)) = axes.split_first() else { return each(start) };
    for offset in (0..size as isize).map(|index| start + index * stride) {
        if inner.is_empty() { each(offset) } else { visit(inner, offset, each) }
    }
}
