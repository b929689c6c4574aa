//! Transposes a stack of matrices, a square of vectors at a time.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::context::Context;
use crate::error::{Error, Result, require};
use crate::shape::{Input, Output};
use crate::simd::{Instructions, MOST_LANES, ROUND, Vector, Work, prefetch};

/// Fewer elements are moved before another thread has joined in.
const MIN_TASK: usize = 1 << 16;
/// The columns that are read together, so that each row gives several lines of the cache.
const BAND: usize = 4 * MOST_LANES;

/// Evaluates an expression with the type that moves elements of so many bits.
macro_rules! with_bits {
    ($bits:expr, $Word:ident => $result:expr, else $otherwise:expr) => {
        with_bits!($bits, $Word in [i8, u16, u32, [u32; 2], [u32; 4]] => $result, $otherwise)
    };
    ($bits:expr, $Word:ident in [$($type:ty),*] => $result:expr, $otherwise:expr) => {
        match $bits {
            $(bits if bits == 8 * size_of::<$type>() => {
                type $Word = $type;
                $result
            })*
            _ => $otherwise,
        }
    };
}

/// The operand has three axes, and the result has the last two swapped. Each of those is at least
/// [`MOST_LANES`] long, and the elements have whole bytes, whose bits are all kept.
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
    with_bits!(x.shape.dtype().bits(), Word => in_bands::<Word>(context, x, out, sizes),
        else Err(Error::Argument(refusal())))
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
pub(crate) fn transpose_within<T: Pod>(
    instructions: Instructions,
    from: &[T],
    sizes: [usize; 2],
    strides: [usize; 2],
    out: &mut [T],
) {
    with_bits!(size_of::<T>() * 8, Word => {
        let (from, out) = (cast_slice::<_, Word>(from), cast_slice_mut(out));
        instructions.run(&mut Band { from, strides, sizes, out })
    }, else unreachable!("an element has up to 16 bytes"));
}

pub(crate) fn transpose_floats(
    from: &[f32],
    sizes: [usize; 2],
    strides: [usize; 2],
    out: &mut [f32],
) {
    transpose_within(Instructions::best(), from, sizes, strides, out);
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
        // A vector has all its lanes from one row, so wide elements make a square of fewer columns.
        let width = V::LANES / T::WORDS;
        // A square at an edge overlaps the one before it.
        let starts = |size: usize, step| (0..size).step_by(step).map(move |i| i.min(size - step));

        for top in starts(rows, V::LANES) {
            for left in starts(columns, width) {
                let mut square = [zero; MOST_LANES];
                let from = self.from.as_ptr().wrapping_add(top * stride + left);
                let to = self.out.as_mut_ptr().wrapping_add(left * out_stride + top);
                // SAFETY: the square lies within the band, which both slices hold.
                unsafe {
                    for (row, vector) in square[..V::LANES].iter_mut().enumerate() {
                        *vector = T::load(zero, from.add(row * stride));
                        prefetch(from.wrapping_add((row + MOST_LANES) * stride));
                    }
                    let square = V::transposed(square);
                    for row in 0..width {
                        T::store(&square[row * T::WORDS..], to.add(row * out_stride));
                        for word in 0..T::WORDS {
                            prefetch(
                                to.wrapping_add(row * out_stride + 2 * MOST_LANES + word * width),
                            );
                        }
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
/// For both functions, the elements that they move must be at the address.
trait Bits: Pod + Send + Sync {
    /// The lanes that an element takes.
    const WORDS: usize = 1;

    unsafe fn load<V: Vector>(zero: V, from: *const Self) -> V;
    /// One element for each lane, from a vector of their first words, one of their second, and so on.
    unsafe fn store<V: Vector>(words: &[V], to: *mut Self);
}

macro_rules! bits {
    ($($type:ty, $count:literal: |$zero:ident, $from:ident| $load:expr, |$words:ident, $to:ident| $store:expr;)*) => {$(
        impl Bits for $type {
            const WORDS: usize = $count;

            #[inline(always)]
            unsafe fn load<V: Vector>($zero: V, $from: *const Self) -> V {
                // SAFETY: the caller's promise.
                unsafe { $load }
            }

            #[inline(always)]
            unsafe fn store<V: Vector>($words: &[V], $to: *mut Self) {
                // SAFETY: the caller's promise.
                unsafe { $store }
            }
        }
    )*};
}

bits! {
    i8, 1: |zero, from| zero.load_i8(from) + zero.splat(ROUND), |words, to| words[0].store_low_bytes(to);
    u16, 1: |zero, from| zero.load_bf16(from), |words, to| words[0].store_bf16(to);
    u32, 1: |zero, from| zero.load(from.cast()), |words, to| words[0].store(to.cast());
    [u32; 2], 2: |zero, from| zero.load(from.cast()), |words, to| store_zipped(words[0], words[1], to.cast());
    [u32; 4], 4: |zero, from| zero.load(from.cast()), |words, to| {
        let [even, odd] = [words[0].zip(words[2]), words[1].zip(words[3])];
        store_zipped(even[0], odd[0], to.cast());
        store_zipped(even[1], odd[1], to.cast::<f32>().add(2 * V::LANES));
    };
}

/// # Safety
///
/// There must be room for both vectors.
#[inline(always)]
unsafe fn store_zipped<V: Vector>(x: V, y: V, to: *mut f32) {
    let [front, back] = x.zip(y);
    // SAFETY: the caller's promise.
    unsafe {
        front.store(to);
        back.store(to.add(V::LANES));
    }
}
