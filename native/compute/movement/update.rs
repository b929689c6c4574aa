//! Overwrites a block of a tensor in place.

use smallvec::SmallVec;

use super::windows::write;
use crate::dtype::with_type;
use crate::error::{Result, require};
use crate::layout::Layout;
use crate::shape::{Input, Output};

pub struct Block<'a> {
    pub elements: &'a Input<'a>,
    pub sizes: &'a [i64],
    /// If the block has more elements than are given, each run of this many is there as many times
    /// in a row as it takes.
    pub run: usize,
    /// They are moved as far as it takes for the block to fit.
    pub starts: &'a [i64],
}

pub fn update(Block { elements, sizes, run, starts }: Block, tensor: Output) -> Result<()> {
    let dims = tensor.shape.dims();
    require!(
        elements.shape.dtype() == tensor.shape.dtype()
            && [sizes.len(), starts.len()] == [dims.len(); 2]
            && sizes.iter().zip(dims).all(|(size, dim)| (1..=*dim).contains(size)),
        "cannot write {} into {} with {} starts",
        elements.shape,
        tensor.shape,
        starts.len()
    );
    let Layout(mut axes) =
        Layout::dense(&dims.iter().map(|&dim| dim as usize).collect::<SmallVec<[_; 6]>>());
    let mut start = 0;
    for (((dim, stride), &size), &first) in axes.iter_mut().zip(sizes).zip(starts) {
        start += first.clamp(0, *dim as i64 - size) as isize * *stride;
        *dim = size as usize;
    }
    let layout = Layout::merged(axes);

    let count = layout.count();
    let given = elements.shape.count();
    if given == count {
        return write(elements, start, &layout, tensor);
    }
    require!(
        count.is_multiple_of(given) && given.is_multiple_of(run),
        "cannot make {count} elements of {} in runs of {run}",
        elements.shape
    );
    let repeats =
        Layout([(given / run, run as isize), (count / given, 0), (run, 1)].into_iter().collect());
    with_type!(tensor.shape.dtype(), T in bits => {
        let mut block = vec![T::default(); count];
        repeats.read(0, elements.elements()?, &mut block);
        layout.write(start, tensor.elements()?, &block, |_old, new| new);
        Ok(())
    })
}
