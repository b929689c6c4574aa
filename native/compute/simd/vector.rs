//! What a kernel may do with a vector.

use super::lanes::Lanes;
use super::set::Set;

pub const MOST_LANES: usize = 16;

/// A vector of f32, or of any 32 bits.
///
/// Only unsafe functions make one from nothing, and their caller vouches that the processor has
/// its instructions. So to hold a vector is to know that they can be used.
pub trait Vector: Lanes {
    const LANES: usize;
    /// How many the processor holds.
    const REGISTERS: usize;
    const SET: Set;
    /// Whether it multiplies only signed bytes, and so takes 128 off each unsigned one.
    const SIGNS_BYTES: bool = false;

    /// # Safety
    ///
    /// The processor must have the instructions.
    unsafe fn zero() -> Self;

    /// Runs `work`, which must be inlined, compiled with this vector's instructions.
    fn enabled<R>(self, work: impl FnOnce() -> R) -> R;

    /// # Safety
    ///
    /// For all loads and stores, there must be a vector's elements at the address, at any alignment.
    unsafe fn load(self, from: *const f32) -> Self;
    /// Keeps every bit, also of a NaN.
    unsafe fn load_bf16(self, from: *const u16) -> Self;
    unsafe fn load_f16(self, from: *const u16) -> Self;
    unsafe fn load_i8(self, from: *const i8) -> Self;
    /// Two bytes for each lane, which become a pair of i16.
    unsafe fn load_i8_pairs(self, from: *const i8) -> Self;
    unsafe fn store(self, to: *mut f32);
    /// The lowest byte of each lane.
    unsafe fn store_low_bytes(self, to: *mut i8);

    /// The high half of each lane, with no rounding.
    #[inline(always)]
    unsafe fn store_bf16(self, to: *mut u16) {
        let mut lanes = [0_u32; MOST_LANES];
        // SAFETY: no vector is longer than `lanes`, and the caller vouches for `to`.
        unsafe {
            self.store(lanes.as_mut_ptr().cast());
            for (index, lane) in lanes[..Self::LANES].iter().enumerate() {
                *to.add(index) = (lane >> 16) as u16;
            }
        }
    }

    /// Rounded to the nearest.
    #[inline(always)]
    unsafe fn store_f16(self, to: *mut u16) {
        let mut lanes = [0.0; MOST_LANES];
        // SAFETY: as above.
        unsafe {
            self.store(lanes.as_mut_ptr());
            for (index, &lane) in lanes[..Self::LANES].iter().enumerate() {
                *to.add(index) = half::f16::from_f32(lane).to_bits();
            }
        }
    }

    /// Replaces its first `count` lanes, which are fewer than all.
    ///
    /// # Safety
    ///
    /// Here and in `store_first`, there must be `count` elements at the address.
    unsafe fn load_first(self, from: *const f32, count: usize) -> Self;
    unsafe fn store_first(self, to: *mut f32, count: usize);

    fn rounded_to_f16(self) -> Self;

    /// Replaces each byte, which must be below 16, by that entry of the table.
    fn look_up(self, table: &[u8; 16]) -> Self;

    /// The greater of each lane's i32.
    fn max_integers(self, other: Self) -> Self;

    /// The high byte of each i16, with its sign.
    fn high_bytes(self) -> Self;

    /// Changes nothing, but keeps the compiler from regrouping the steps of running sums, for which
    /// it would lack registers.
    #[inline(always)]
    fn pinned(self) -> Self {
        self
    }

    /// Adds the two products of each lane's pairs of i16 to the lane's i32.
    fn add_i16_products(self, x: Self, y: Self) -> Self;

    /// Adds the four products of each lane's bytes to the lane's i32. See [`Self::SIGNS_BYTES`].
    /// No byte of `signed` may be -128.
    #[inline(always)]
    fn add_byte_products(self, unsigned: Self, signed: Self) -> Self {
        add_widened_bytes(self, unsigned, signed)
    }

    /// Adds the two products of each lane's pairs of bf16 to the lane.
    #[inline(always)]
    fn add_bf16_products(self, x: Self, y: Self) -> Self {
        let [x_low, x_high] = x.bf16_halves();
        let [y_low, y_high] = y.bf16_halves();
        x_low.mul_add(y_low, x_high.mul_add(y_high, self))
    }

    /// The lanes of both in turn: those of their first halves, and those of their second.
    fn zip(self, other: Self) -> [Self; 2];

    /// Of the first `LANES` vectors. A perfect shuffle rotates the bits of each element's index by one.
    #[inline(always)]
    fn transposed(mut square: [Self; MOST_LANES]) -> [Self; MOST_LANES] {
        for _ in 0..Self::LANES.ilog2() {
            let before = square;
            for index in 0..Self::LANES / 2 {
                [square[2 * index], square[2 * index + 1]] =
                    before[index].zip(before[index + Self::LANES / 2]);
            }
        }
        square
    }

    /// The low and the high half of each lane, each as a bf16.
    #[inline(always)]
    fn bf16_halves(self) -> [Self; 2] {
        [self.shift_left(16), self & self.bits(0xFFFF_0000)]
    }

    /// Combines all lanes, and has the result in each.
    #[inline(always)]
    fn fold(mut self, combine: impl Fn(Self, Self) -> Self) -> Self {
        for _ in 0..Self::LANES.ilog2() {
            let [first, second] = self.zip(self);
            self = combine(first, second);
        }
        self
    }

    /// Combines the lanes of each of the first `LANES` vectors, into a lane of its own.
    #[inline(always)]
    fn fold_each(mut vectors: [Self; MOST_LANES], combine: impl Fn(Self, Self) -> Self) -> Self {
        // Left to itself, the compiler keeps a loop over the rounds, and the vectors in memory.
        macro_rules! rounds {
            ($($half:literal),*) => {$(
                for index in 0..if $half < Self::LANES { $half } else { 0 } {
                    let [first, second] = vectors[index].zip(vectors[index + $half]);
                    vectors[index] = combine(first, second);
                }
            )*};
        }
        const { assert!(MOST_LANES == 16) };
        rounds!(8, 4, 2, 1);
        vectors[0]
    }

    /// The sum of all lanes, in each.
    #[inline(always)]
    fn sum(self) -> Self {
        self.fold(
            #[inline(always)]
            |x, y| x + y,
        )
    }

    #[inline(always)]
    fn first(self) -> f32 {
        let mut lanes = [0.0; MOST_LANES];
        // SAFETY: no vector is longer.
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes[0]
    }
}

/// For a vector without an instruction that suits.
#[inline(always)]
pub(super) fn add_widened_bytes<V: Vector>(sums: V, unsigned: V, signed: V) -> V {
    let low_bytes = sums.bits(0x00FF_00FF);
    let even = signed.shift_left(8).high_bytes();
    sums.add_i16_products(unsigned & low_bytes, even)
        .pinned()
        .add_i16_products(unsigned.shift_right(8) & low_bytes, signed.high_bytes())
}

/// The bytes of a line of the cache.
pub const LINE: usize = 64;

/// Asks for memory to be brought into the second-level cache. Any address will do.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    prefetch_into::<2>(address.cast());
}

/// As [`prefetch`], into the first-level cache, for what is about to be read.
#[inline(always)]
pub fn prefetch_near<T>(address: *const T) {
    prefetch_into::<1>(address.cast());
}

#[inline(always)]
fn prefetch_into<const LEVEL: u8>(address: *const i8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it cannot fault.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        match LEVEL {
            1 => _mm_prefetch::<_MM_HINT_T0>(address),
            _ => _mm_prefetch::<_MM_HINT_T1>(address),
        }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: every AArch64 has the instruction, and it cannot fault.
    unsafe {
        std::arch::asm!("prfm pldl{}keep, [{}]", const LEVEL, in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}
