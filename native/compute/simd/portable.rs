//! Four lanes in plain Rust, which the compiler turns into NEON or SSE2.

use std::array::from_fn;

use half::f16;

#[cfg(target_arch = "aarch64")]
use super::aarch64;
use super::lanes::Lanes;
use super::set::Set;
use super::vector::Vector;

/// With AArch64's dot products, or without.
#[derive(Clone, Copy)]
pub struct Portable<const DOT: bool = false>([f32; 4]);

impl<const DOT: bool> Portable<DOT> {
    #[inline(always)]
    fn map_bits(self, other: Self, combine: impl Fn(u32, u32) -> u32) -> Self {
        Self(from_fn(|i| f32::from_bits(combine(self.0[i].to_bits(), other.0[i].to_bits()))))
    }

    /// # Safety
    ///
    /// There must be four `T` at `from`.
    #[inline(always)]
    unsafe fn widen<T: Copy>(from: *const T, widen: impl Fn(T) -> f32) -> Self {
        // SAFETY: the caller's promise.
        let narrow = unsafe { from.cast::<[T; 4]>().read_unaligned() };
        Self(from_fn(|i| widen(narrow[i])))
    }
}

macro_rules! operators {
    ($($name:ident $method:ident |$x:ident, $y:ident| $body:expr;)*) => {$(
        impl<const DOT: bool> std::ops::$name for Portable<DOT> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, $y: Self) -> Self {
                let $x = self;
                $body
            }
        }
    )*};
}

operators! {
    Add add |x, y| Self(from_fn(|i| x.0[i] + y.0[i]));
    Sub sub |x, y| Self(from_fn(|i| x.0[i] - y.0[i]));
    Mul mul |x, y| Self(from_fn(|i| x.0[i] * y.0[i]));
    Div div |x, y| Self(from_fn(|i| x.0[i] / y.0[i]));
    BitAnd bitand |x, y| x.map_bits(y, |x, y| x & y);
    BitOr bitor |x, y| x.map_bits(y, |x, y| x | y);
    BitXor bitxor |x, y| x.map_bits(y, |x, y| x ^ y);
}

impl<const DOT: bool> Lanes for Portable<DOT> {
    type Mask = [bool; 4];

    #[inline(always)]
    fn bits(self, bits: u32) -> Self {
        Self([f32::from_bits(bits); 4])
    }

    /// Without an instruction for it, `f32::mul_add` is a slow function of the C library.
    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        if cfg!(any(target_arch = "aarch64", target_feature = "fma")) {
            Self(from_fn(|i| self.0[i].mul_add(factor.0[i], term.0[i])))
        } else {
            self * factor + term
        }
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(from_fn(|i| self.0[i].sqrt()))
    }

    #[inline(always)]
    fn less(self, other: Self) -> [bool; 4] {
        from_fn(|i| self.0[i] < other.0[i])
    }

    #[inline(always)]
    fn at_most(self, other: Self) -> [bool; 4] {
        from_fn(|i| self.0[i] <= other.0[i])
    }

    #[inline(always)]
    fn equals(self, other: Self) -> [bool; 4] {
        from_fn(|i| self.0[i] == other.0[i])
    }

    #[inline(always)]
    fn select(mask: [bool; 4], on_true: Self, on_false: Self) -> Self {
        Self(from_fn(|i| if mask[i] { on_true.0[i] } else { on_false.0[i] }))
    }

    #[inline(always)]
    fn add_integers(self, other: Self) -> Self {
        self.map_bits(other, u32::wrapping_add)
    }

    #[inline(always)]
    fn shift_left(self, count: u32) -> Self {
        self.map_bits(self, |x, _| x << count)
    }

    #[inline(always)]
    fn shift_right(self, count: u32) -> Self {
        self.map_bits(self, |x, _| x >> count)
    }

    #[inline(always)]
    fn integers_to_floats(self) -> Self {
        Self(from_fn(|i| self.0[i].to_bits() as i32 as f32))
    }
}

impl<const DOT: bool> Vector for Portable<DOT> {
    const LANES: usize = 4;
    const REGISTERS: usize = if cfg!(target_arch = "aarch64") { 32 } else { 16 };
    const SET: Set = if DOT { Set::DotProducts } else { Set::Portable };
    const SIGNS_BYTES: bool = DOT;

    unsafe fn zero() -> Self {
        Self([0.0; 4])
    }

    #[inline(always)]
    fn enabled<R>(self, work: impl FnOnce() -> R) -> R {
        #[cfg(target_arch = "aarch64")]
        if DOT {
            // SAFETY: there is a vector, so the processor has its instructions.
            return unsafe { aarch64::with_dot_products(work) };
        }
        work()
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::widen(from, |x| x) }
    }

    #[inline(always)]
    unsafe fn load_bf16(self, from: *const u16) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::widen(from, |x| f32::from_bits(u32::from(x) << 16)) }
    }

    #[inline(always)]
    unsafe fn load_f16(self, from: *const u16) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::widen(from, |x| f16::from_bits(x).to_f32()) }
    }

    #[inline(always)]
    unsafe fn load_i8(self, from: *const i8) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::widen(from, f32::from) }
    }

    #[inline(always)]
    unsafe fn load_i8_pairs(self, from: *const i8) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::widen(from.cast(), |pair: [i8; 2]| bytemuck::cast(pair.map(i16::from))) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<[f32; 4]>().write_unaligned(self.0) }
    }

    #[inline(always)]
    unsafe fn store_low_bytes(self, to: *mut i8) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<[i8; 4]>().write(from_fn(|i| self.0[i].to_bits() as i8)) }
    }

    #[inline(always)]
    unsafe fn load_first(self, from: *const f32, count: usize) -> Self {
        Self(from_fn(|i| match i < count {
            // SAFETY: the caller's promise.
            true => unsafe { from.add(i).read_unaligned() },
            false => self.0[i],
        }))
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        for (index, lane) in self.0.into_iter().enumerate().filter(|&(index, _)| index < count) {
            // SAFETY: the caller's promise.
            unsafe { to.add(index).write_unaligned(lane) };
        }
    }

    #[inline(always)]
    fn rounded_to_f16(self) -> Self {
        Self(from_fn(|i| f16::from_f32(self.0[i]).to_f32()))
    }

    #[inline(always)]
    fn look_up(self, table: &[u8; 16]) -> Self {
        let bytes: [u8; 16] = bytemuck::cast(self.0);
        #[cfg(target_arch = "aarch64")]
        let found = aarch64::look_up(*table, bytes);
        #[cfg(not(target_arch = "aarch64"))]
        let found: [u8; 16] = from_fn(|i| table[usize::from(bytes[i] & 15)]);
        Self(bytemuck::cast(found))
    }

    #[inline(always)]
    fn max_integers(self, other: Self) -> Self {
        self.map_bits(other, |x, y| (x as i32).max(y as i32) as u32)
    }

    #[cfg(target_arch = "aarch64")]
    #[inline(always)]
    fn add_byte_products(self, unsigned: Self, signed: Self) -> Self {
        if !DOT {
            return super::vector::add_widened_bytes(self, unsigned, signed);
        }
        let centred = unsigned ^ self.bits(0x8080_8080);
        // SAFETY: there is a vector, so the processor has its instructions.
        Self(unsafe { aarch64::add_dot_products(self.0, centred.0, signed.0) })
    }

    #[inline(always)]
    fn high_bytes(self) -> Self {
        let shifted = |word| bytemuck::cast::<u32, [i16; 2]>(word).map(|half| half >> 8);
        self.map_bits(self, |word, _| bytemuck::cast(shifted(word)))
    }

    #[inline(always)]
    fn add_i16_products(self, x: Self, y: Self) -> Self {
        let half = |word: u32, shift: u32| i32::from((word >> shift) as i16);
        let products = |x, y| (half(x, 0) * half(y, 0)).wrapping_add(half(x, 16) * half(y, 16));
        self.add_integers(x.map_bits(y, |x, y| products(x, y) as u32))
    }

    #[inline(always)]
    fn zip(self, other: Self) -> [Self; 2] {
        let [a, b, c, d] = self.0;
        let [e, f, g, h] = other.0;
        [Self([a, e, b, f]), Self([c, g, d, h])]
    }
}
