//! Where the elements of a broadcast, transposed, reversed or sliced tensor lie in an array.

use smallvec::SmallVec;

/// The size and the stride of each axis, from the outermost in.
pub type Axes = SmallVec<[(usize, isize); 4]>;

pub struct Layout(Axes);

impl Layout {
    /// Merges the axes that follow on from each other, so that the innermost loop is long.
    pub fn new(axes: Axes) -> Self {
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

    pub(super) fn count(&self) -> usize {
        self.0.iter().map(|(size, _)| size).product()
    }

    /// Copies the elements, which begin at `start` of `source`, into `dense`.
    pub(super) fn read<T: Copy>(&self, start: isize, source: &[T], dense: &mut [T]) {
        let ((size, stride), mut rest) = (self.innermost(), dense);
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
    pub(super) fn write<T: Copy>(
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

    pub(super) fn offsets(&self, start: isize) -> Vec<isize> {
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
