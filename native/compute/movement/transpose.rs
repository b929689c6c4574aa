//! Transposes a stack of matrices, a square of vectors at a time.

use bytemuck::Pod;

use crate::context::Context;
use crate::error::{Error, Result, require};
use crate::shape::{Input, Output};
use crate::simd::{Instructions, MOST_LANES, Vector, Work, prefetch};

/// Fewer elements are moved before another thread has joined in.
const MIN_TASK: usize = 1 << 16;
/// The columns that are read together, so that each row gives several lines of the cache.
const BAND: usize = 4 * MOST_LANES;

/// The operand has three axes, and the result has the last two swapped. Each of those is at least
/// [`MOST_LANES`] long, and the elements have 16 or 32 bits, which are all kept.
pub fn transpose(context: Context, x: &Input, out: Output) -> Result<()> {
    let refusal = || format!("cannot transpose {} to {}", x.shape, out.shape);
    let &[count, rows, columns] = x.shape.dims() else {
        return Err(Error::Argument(refusal()));
    };
    require!(
        out.shape.dims() == [count, columns, rows]
            && out.shape.dtype() == x.shape.dtype()
            && rows.min(columns) >= MOST_LANES as i64,
        "{}",
        refusal()
    );
    let sizes = [rows as usize, columns as usize];
    match x.shape.dtype().bits() {
        16 => in_bands::<u16>(context, x, out, sizes),
        32 => in_bands::<u32>(context, x, out, sizes),
        _ => Err(Error::Argument(refusal())),
    }
}

fn in_bands<T: Bits>(
    context: Context,
    x: &Input,
    out: Output,
    [rows, columns]: [usize; 2],
) -> Result<()> {
    let Context { threads, instructions, .. } = context;
    let x = x.elements::<T>()?;
    let mut rest = out.elements::<T>()?;
    let mut bands = Vec::new();
    for matrix in x.chunks_exact(rows * columns) {
        let mut left = 0;
        while left < columns {
            // The last band takes what would be too narrow for another.
            let width = if columns - left < BAND + MOST_LANES { columns - left } else { BAND };
            let out = rest.split_off_mut(..width * rows).expect("the shapes have been compared");
            let from = &matrix[left..];
            bands.push(Band { from, strides: [columns, rows], sizes: [rows, width], out });
            left += width;
        }
    }
    let share = bands.len().div_ceil(threads.tasks(x.len(), MIN_TASK)).max(1);
    threads.each(bands.chunks_mut(share), |bands| {
        bands.iter_mut().for_each(|band| instructions.run(band));
    });
    Ok(())
}

/// For a matrix within a kernel, on its own thread. `strides` are those of the rows of both.
pub(crate) fn transpose_floats(
    from: &[f32],
    sizes: [usize; 2],
    strides: [usize; 2],
    out: &mut [f32],
) {
    let from: &[u32] = bytemuck::cast_slice(from);
    let out = bytemuck::cast_slice_mut(out);
    Instructions::best().run(&mut Band { from, strides, sizes, out });
}

/// Some columns of a matrix, and the rows that they become.
struct Band<'a, T> {
    from: &'a [T],
    strides: [usize; 2],
    sizes: [usize; 2],
    out: &'a mut [T],
}

impl<T: Bits> Work for &mut Band<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector>(self, zero: V) {
        let Band { sizes: [rows, columns], strides: [stride, out_stride], .. } = *self;
        assert!(rows.min(columns) >= V::LANES);
        assert!((columns - 1) * out_stride + rows <= self.out.len());
        assert!((rows - 1) * stride + columns <= self.from.len());
        // A square at an edge overlaps the one before it.
        let starts = |size: usize| (0..size).step_by(V::LANES).map(move |i| i.min(size - V::LANES));

        for top in starts(rows) {
            for left in starts(columns) {
                let mut square = [zero; MOST_LANES];
                let from = self.from.as_ptr().wrapping_add(top * stride + left);
                let to = self.out.as_mut_ptr().wrapping_add(left * out_stride + top);
                // SAFETY: the square lies within the band, which both slices hold.
                unsafe {
                    for (row, vector) in square[..V::LANES].iter_mut().enumerate() {
                        *vector = T::load(zero, from.add(row * stride));
                        prefetch(from.wrapping_add((row + MOST_LANES) * stride));
                    }
                    for (row, &vector) in V::transposed(square)[..V::LANES].iter().enumerate() {
                        T::store(vector, to.add(row * out_stride));
                        prefetch(to.wrapping_add(row * out_stride + 2 * MOST_LANES));
                    }
                }
            }
        }
    }
}

/// Elements that pass through the lanes of a vector unchanged.
///
/// # Safety
///
/// For both functions, there must be a vector's worth of them at the address.
trait Bits: Pod + Send + Sync {
    unsafe fn load<V: Vector>(zero: V, from: *const Self) -> V;
    unsafe fn store<V: Vector>(vector: V, to: *mut Self);
}

impl Bits for u32 {
    #[inline(always)]
    unsafe fn load<V: Vector>(zero: V, from: *const Self) -> V {
        // SAFETY: the caller's promise.
        unsafe { zero.load(from.cast()) }
    }

    #[inline(always)]
    unsafe fn store<V: Vector>(vector: V, to: *mut Self) {
        // SAFETY: the caller's promise.
        unsafe { vector.store(to.cast()) }
    }
}

impl Bits for u16 {
    #[inline(always)]
    unsafe fn load<V: Vector>(zero: V, from: *const Self) -> V {
        // SAFETY: the caller's promise.
        unsafe { zero.load_bf16(from) }
    }

    #[inline(always)]
    unsafe fn store<V: Vector>(vector: V, to: *mut Self) {
        // SAFETY: the caller's promise.
        unsafe { vector.store_bf16(to) }
    }
}
