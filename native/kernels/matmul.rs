//! `dot_general` on faer, for f32 and f64.
//!
//! The plugin's own product reaches half of what a processor with AVX-512 can do, and takes
//! the matrices of a batch one by one. Operands are read in place, by their strides.

use std::ops::Range;

use faer::traits::RealField;
use faer::{MatMut, MatRef};

use super::sums::product;
use crate::error::{Result, require};
use crate::pjrt::ffi::{Call, Handler, Input};

/// A task of fewer multiplications ends before another thread has woken up.
const MIN_TASK: usize = 1 << 20;
/// faer packs all the columns of a tile, and more than this do not stay in the second-level cache.
const WIDEST: usize = 256;

pub struct Matmul;

impl Handler for Matmul {
    const NAME: &str = "exla_matmul";

    fn call(call: &Call) -> Result<()> {
        let ([lhs, rhs], [out]) = &mut call.host_buffers()?;
        let left = Stack::new(lhs, call.integers("lhs_batch")?, call.integers("lhs_contract")?)?;
        let right = Stack::new(rhs, call.integers("rhs_batch")?, call.integers("rhs_contract")?)?;
        let element = out.shape.element();
        require!(
            [&lhs, &rhs].iter().all(|operand| operand.shape.element() == element)
                && (left.count(), left.inner.size) == (right.count(), right.inner.size)
                && out.shape.count() as u128
                    == (left.count() * left.outer.size) as u128 * right.outer.size as u128,
            "{} times {} is not {}",
            lhs.shape,
            rhs.shape,
            out.shape
        );
        let multiply = match (element.kind, element.bits) {
            ("f", 32) => multiply::<f32>,
            ("f", 64) => multiply::<f64>,
            _ => return Err(super::unsupported(&out.shape)),
        };
        // SAFETY: the type and the sizes were checked above.
        unsafe { multiply(call, &left, &right, Shared(out.bytes.as_mut_ptr())) };
        Ok(())
    }
}

/// # Safety
///
/// Both stacks must hold as many matrices of `T`, with one inner size, and `out` their products.
unsafe fn multiply<T: RealField + Copy>(call: &Call, left: &Stack, right: &Stack, out: Shared) {
    let (count, rows, columns) = (left.count(), left.outer.size, right.outer.size);
    let work = (count * rows * columns).saturating_mul(left.inner.size);
    let threads = (work / MIN_TASK).clamp(1, call.cores());
    let groups =
        if count >= 4 * threads || count.is_multiple_of(threads) { threads } else { count };
    let (down, across) = grid(rows, columns, if groups == threads { 1 } else { threads });

    call.for_each(groups * down * across, |task| {
        let some_rows = part(rows, down, task / across % down, 16);
        let some_columns = part(columns, across, task % across, 16);
        for index in part(count, groups, task / (down * across), 1) {
            // SAFETY: every view lies inside its tensor, and no two tasks write the same tile.
            let (lhs, rhs, tile) = unsafe {
                let corner = (index * rows + some_rows.start) * columns + some_columns.start;
                let (height, width) = (some_rows.len(), some_columns.len());
                let corner = out.get::<T>().wrapping_add(corner);
                let tile = MatMut::from_raw_parts_mut(corner, height, width, columns as isize, 1);
                (left.matrix::<T>(index, &some_rows), right.matrix::<T>(index, &some_columns), tile)
            };
            product(tile, lhs, rhs.transpose());
        }
    });
}

/// Cuts a matrix into a multiple of `tiles`, as square as can be, since those reread the least.
fn grid(rows: usize, columns: usize, tiles: usize) -> (usize, usize) {
    let strips = columns.div_ceil(WIDEST).max(1);
    if strips >= tiles {
        return (1, strips.next_multiple_of(tiles));
    }
    let cuts =
        (1..=tiles).filter(|&down| tiles.is_multiple_of(down)).map(|down| (down, tiles / down));
    cuts.min_by_key(|(down, across)| rows / down + columns / across).unwrap_or((1, 1))
}

/// One of `parts` pieces of `0..size`, which start at multiples of `unit`.
fn part(size: usize, parts: usize, index: usize, unit: usize) -> Range<usize> {
    let step = size.div_ceil(parts).next_multiple_of(unit);
    (index * step).min(size)..((index + 1) * step).min(size)
}

#[derive(Clone, Copy)]
struct Shared(*mut u8);

// SAFETY: tasks only read the operands, and write separate parts of the result.
unsafe impl Sync for Shared {}

impl Shared {
    fn get<T>(&self) -> *mut T {
        self.0.cast()
    }
}

#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    stride: usize,
}

/// A tensor seen as a stack of matrices, whose inner axis is the one to contract.
struct Stack {
    data: Shared,
    batch: Vec<Axis>,
    outer: Axis,
    inner: Axis,
}

impl Stack {
    fn new(tensor: &Input, batch: &[i64], contract: &[i64]) -> Result<Self> {
        let dims = tensor.shape.dims();
        let free =
            (0..dims.len() as i64).filter(|axis| !batch.contains(axis) && !contract.contains(axis));
        let free: Vec<_> = free.collect();
        let adjacent = |axes: &[i64]| axes.windows(2).all(|pair| pair[0] + 1 == pair[1]);
        require!(
            batch.len() + contract.len() + free.len() == dims.len()
                && adjacent(contract)
                && adjacent(&free),
            "the axes {batch:?} and {contract:?} do not make {} a stack of matrices",
            tensor.shape
        );
        // With a stride of 1 for no axes, faer would take a vector for a matrix of columns.
        let merged = |axes: &[i64]| Axis {
            size: axes.iter().map(|&axis| dims[axis as usize] as usize).product(),
            stride: axes
                .last()
                .map_or(0, |&last| dims[last as usize + 1..].iter().product::<i64>() as usize),
        };
        let batch = batch.chunks(1).map(merged).collect();
        Ok(Self {
            data: Shared(tensor.bytes.as_ptr().cast_mut()),
            batch,
            outer: merged(&free),
            inner: merged(contract),
        })
    }

    fn count(&self) -> usize {
        self.batch.iter().map(|axis| axis.size).product()
    }

    /// # Safety
    ///
    /// The elements must be of type `T`, and `index` and `rows` in range.
    unsafe fn matrix<T>(&self, mut index: usize, rows: &Range<usize>) -> MatRef<'_, T> {
        let mut offset = rows.start * self.outer.stride;
        for axis in self.batch.iter().rev() {
            offset += index % axis.size * axis.stride;
            index /= axis.size;
        }
        let (down, across) = (self.outer.stride as isize, self.inner.stride as isize);
        let start = self.data.get::<T>().wrapping_add(offset);
        // SAFETY: the sizes and strides are the tensor's own.
        unsafe { MatRef::from_raw_parts(start, rows.len(), self.inner.size, down, across) }
    }
}
