//! AVX2 and AVX-512.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Sub};

use super::lanes::Lanes;
use super::set::Set;
use super::vector::{Vector, add_widened_bytes};

/// With FMA and F16C, and perhaps its own VNNI.
#[derive(Clone, Copy)]
pub struct Avx2<const PART: u8 = 0>(__m256);

/// With its parts BW, DQ and VL, and perhaps one more.
#[derive(Clone, Copy)]
pub struct Avx512<const PART: u8 = 0>(__m512);

pub const VNNI: u8 = 1;
pub const BF16: u8 = 2;

/// Defines methods whose bodies are intrinsics.
macro_rules! methods {
    ($($name:ident($($parameters:tt)*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name($($parameters)*) -> $result {
            // SAFETY: there is a vector, so the processor has its instructions.
            unsafe { $body }
        }
    )*};
}

/// Likewise for those that touch memory.
macro_rules! accesses {
    ($($name:ident($($parameters:tt)*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        unsafe fn $name($($parameters)*) -> $result {
            // SAFETY: as in `methods`, and the caller vouches for the address.
            unsafe { $body }
        }
    )*};
}

macro_rules! operators {
    ($($name:ident $method:ident: $avx2:ident, $avx512:ident;)*) => {$(
        impl<const PART: u8> $name for Avx2<PART> {
            type Output = Self;
            methods! { $method(self, other: Self) -> Self = Self($avx2(self.0, other.0)); }
        }

        impl<const PART: u8> $name for Avx512<PART> {
            type Output = Self;
            methods! { $method(self, other: Self) -> Self = Self($avx512(self.0, other.0)); }
        }
    )*};
}

operators! {
    Add add: _mm256_add_ps, _mm512_add_ps;
    Sub sub: _mm256_sub_ps, _mm512_sub_ps;
    Mul mul: _mm256_mul_ps, _mm512_mul_ps;
    Div div: _mm256_div_ps, _mm512_div_ps;
    BitAnd bitand: _mm256_and_ps, _mm512_and_ps;
    BitOr bitor: _mm256_or_ps, _mm512_or_ps;
    BitXor bitxor: _mm256_xor_ps, _mm512_xor_ps;
}

macro_rules! entries {
    ($($name:ident: $features:literal;)*) => {$(
        #[target_feature(enable = $features)]
        fn $name<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
    )*};
}

entries! {
    with_avx2: "avx2,fma,f16c";
    with_avx2_vnni: "avx2,fma,f16c,avxvnni";
    with_avx512: "avx512f,avx512bw,avx512dq,avx512vl";
    with_vnni: "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni";
    with_bf16: "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16";
}

/// Defines [`Vector::pinned`] for one kind of register.
macro_rules! pinned {
    ($name:ident($type:ty), $register:ident, $feature:literal) => {
        #[inline]
        #[target_feature(enable = $feature)]
        fn $name(mut sum: $type) -> $type {
            // SAFETY: there is no instruction.
            unsafe { asm!("/* {} */", inout($register) sum, options(nomem, nostack, preserves_flags)) };
            sum
        }
    };
}

pinned!(pinned_256(__m256), ymm_reg, "avx2");
pinned!(pinned_512(__m512), zmm_reg, "avx512f");

impl<const PART: u8> Avx2<PART> {
    methods! {
        integers(self) -> __m256i = _mm256_castps_si256(self.0);
        with_integers(self, integers: __m256i) -> Self = Self(_mm256_castsi256_ps(integers));
        first_lanes(self, count: usize) -> __m256i = _mm256_cmpgt_epi32(
            _mm256_set1_epi32(count as i32),
            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7),
        );
    }
}

impl<const PART: u8> Lanes for Avx2<PART> {
    type Mask = __m256;

    methods! {
        bits(self, bits: u32) -> Self = Self(_mm256_set1_ps(f32::from_bits(bits)));
        mul_add(self, factor: Self, term: Self) -> Self =
            Self(_mm256_fmadd_ps(self.0, factor.0, term.0));
        sqrt(self) -> Self = Self(_mm256_sqrt_ps(self.0));
        lesser(self, other: Self) -> Self = Self(_mm256_min_ps(self.0, other.0));
        less(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0);
        at_most(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_LE_OQ>(self.0, other.0);
        equals(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0);
        select(mask: __m256, on_true: Self, on_false: Self) -> Self =
            Self(_mm256_blendv_ps(on_false.0, on_true.0, mask));
        add_integers(self, other: Self) -> Self =
            self.with_integers(_mm256_add_epi32(self.integers(), other.integers()));
        shift_left(self, count: u32) -> Self =
            self.with_integers(_mm256_sllv_epi32(self.integers(), self.bits(count).integers()));
        shift_right(self, count: u32) -> Self =
            self.with_integers(_mm256_srlv_epi32(self.integers(), self.bits(count).integers()));
        integers_to_floats(self) -> Self = Self(_mm256_cvtepi32_ps(self.integers()));
    }
}

impl<const PART: u8> Vector for Avx2<PART> {
    const LANES: usize = 8;
    const REGISTERS: usize = 16;
    const SET: Set = if PART == VNNI { Set::Avx2Vnni } else { Set::Avx2 };
    const SIGNS_BYTES: bool = PART != VNNI;

    #[inline(always)]
    fn enabled<R>(self, work: impl FnOnce() -> R) -> R {
        // SAFETY: there is a vector, so the processor has its instructions.
        unsafe { if PART == VNNI { with_avx2_vnni(work) } else { with_avx2(work) } }
    }

    accesses! {
        zero() -> Self = Self(transmute::<[f32; 8], __m256>([0.0; 8]));
        load(self, from: *const f32) -> Self = Self(_mm256_loadu_ps(from));
        load_bf16(self, from: *const u16) -> Self =
            self.with_integers(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))).shift_left(16);
        store_f16(self, to: *mut u16) -> () =
            _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
        load_f16(self, from: *const u16) -> Self =
            Self(_mm256_cvtph_ps(_mm_loadu_si128(from.cast())));
        load_i8(self, from: *const i8) -> Self =
            Self(_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(from.cast()))));
        load_i8_pairs(self, from: *const i8) -> Self =
            self.with_integers(_mm256_cvtepi8_epi16(_mm_loadu_si128(from.cast())));
        store(self, to: *mut f32) -> () = _mm256_storeu_ps(to, self.0);
        store_low_bytes(self, to: *mut i8) -> () = {
            let bytes = _mm256_shuffle_epi8(self.integers(), _mm256_set1_epi32(0x0C08_0400));
            let high = _mm256_extracti128_si256::<1>(bytes);
            _mm_storeu_si64(to.cast(), _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes), high))
        };
        load_first(self, from: *const f32, count: usize) -> Self = {
            let mask = self.first_lanes(count);
            Self::select(_mm256_castsi256_ps(mask), Self(_mm256_maskload_ps(from, mask)), self)
        };
        store_first(self, to: *mut f32, count: usize) -> () =
            _mm256_maskstore_ps(to, self.first_lanes(count), self.0);
    }

    methods! {
        pinned(self) -> Self = Self(pinned_256(self.0));
        rounded_to_f16(self) -> Self =
            Self(_mm256_cvtph_ps(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0)));
        look_up(self, table: &[u8; 16]) -> Self = {
            let table = _mm256_broadcastsi128_si256(transmute::<[u8; 16], __m128i>(*table));
            self.with_integers(_mm256_shuffle_epi8(table, self.integers()))
        };
        high_bytes(self) -> Self = self.with_integers(_mm256_srai_epi16::<8>(self.integers()));
        max_integers(self, other: Self) -> Self =
            self.with_integers(_mm256_max_epi32(self.integers(), other.integers()));
        add_i16_products(self, x: Self, y: Self) -> Self = self.with_integers(match PART {
            VNNI => _mm256_dpwssd_avx_epi32(self.integers(), x.integers(), y.integers()),
            _ => _mm256_add_epi32(self.integers(), _mm256_madd_epi16(x.integers(), y.integers())),
        });
        add_byte_products(self, unsigned: Self, signed: Self) -> Self = match PART {
            VNNI => self.with_integers(_mm256_dpbusd_avx_epi32(
                self.integers(),
                unsigned.integers(),
                signed.integers(),
            )),
            // A pair is summed with saturation, which magnitudes of up to 128 and 127 never reach.
            _ => {
                let centred = (unsigned ^ self.bits(0x8080_8080)).integers();
                let with_signs = _mm256_sign_epi8(signed.integers(), centred);
                let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(centred), with_signs);
                self.add_i16_products(self.with_integers(pairs), self.bits(0x0001_0001))
            }
        };
        zip(self, other: Self) -> [Self; 2] = {
            let low = _mm256_unpacklo_ps(self.0, other.0);
            let high = _mm256_unpackhi_ps(self.0, other.0);
            [
                Self(_mm256_permute2f128_ps::<0x20>(low, high)),
                Self(_mm256_permute2f128_ps::<0x31>(low, high)),
            ]
        };
    }
}

impl<const PART: u8> Avx512<PART> {
    methods! {
        integers(self) -> __m512i = _mm512_castps_si512(self.0);
        with_integers(self, integers: __m512i) -> Self = Self(_mm512_castsi512_ps(integers));
        halves(self) -> __m512bh = transmute::<__m512, __m512bh>(self.0);
    }
}

impl<const PART: u8> Lanes for Avx512<PART> {
    type Mask = __mmask16;

    methods! {
        bits(self, bits: u32) -> Self = Self(_mm512_set1_ps(f32::from_bits(bits)));
        mul_add(self, factor: Self, term: Self) -> Self =
            Self(_mm512_fmadd_ps(self.0, factor.0, term.0));
        sqrt(self) -> Self = Self(_mm512_sqrt_ps(self.0));
        lesser(self, other: Self) -> Self = Self(_mm512_min_ps(self.0, other.0));
        less(self, other: Self) -> u16 = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0);
        at_most(self, other: Self) -> u16 = _mm512_cmp_ps_mask::<_CMP_LE_OQ>(self.0, other.0);
        equals(self, other: Self) -> u16 = _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0);
        select(mask: u16, on_true: Self, on_false: Self) -> Self =
            Self(_mm512_mask_blend_ps(mask, on_false.0, on_true.0));
        add_integers(self, other: Self) -> Self =
            self.with_integers(_mm512_add_epi32(self.integers(), other.integers()));
        shift_left(self, count: u32) -> Self =
            self.with_integers(_mm512_sllv_epi32(self.integers(), self.bits(count).integers()));
        shift_right(self, count: u32) -> Self =
            self.with_integers(_mm512_srlv_epi32(self.integers(), self.bits(count).integers()));
        integers_to_floats(self) -> Self = Self(_mm512_cvtepi32_ps(self.integers()));
    }
}

impl<const PART: u8> Vector for Avx512<PART> {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;
    const SET: Set = match PART {
        VNNI => Set::Avx512Vnni,
        BF16 => Set::Avx512Bf16,
        _ => Set::Avx512,
    };

    #[inline(always)]
    fn enabled<R>(self, work: impl FnOnce() -> R) -> R {
        // SAFETY: there is a vector, so the processor has its instructions.
        unsafe {
            match PART {
                VNNI => with_vnni(work),
                BF16 => with_bf16(work),
                _ => with_avx512(work),
            }
        }
    }

    accesses! {
        zero() -> Self = Self(transmute::<[f32; 16], __m512>([0.0; 16]));
        load(self, from: *const f32) -> Self = Self(_mm512_loadu_ps(from));
        load_bf16(self, from: *const u16) -> Self = self
            .with_integers(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast())))
            .shift_left(16);
        store_f16(self, to: *mut u16) -> () =
            _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
        load_f16(self, from: *const u16) -> Self =
            Self(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast())));
        load_i8(self, from: *const i8) -> Self =
            Self(_mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast()))));
        load_i8_pairs(self, from: *const i8) -> Self =
            self.with_integers(_mm512_cvtepi8_epi16(_mm256_loadu_si256(from.cast())));
        store(self, to: *mut f32) -> () = _mm512_storeu_ps(to, self.0);
        store_bf16(self, to: *mut u16) -> () =
            _mm256_storeu_si256(to.cast(), _mm512_cvtepi32_epi16(self.shift_right(16).integers()));
        store_low_bytes(self, to: *mut i8) -> () =
            _mm_storeu_si128(to.cast(), _mm512_cvtepi32_epi8(self.integers()));
        load_first(self, from: *const f32, count: usize) -> Self =
            Self(_mm512_mask_loadu_ps(self.0, (1 << count) - 1, from));
        store_first(self, to: *mut f32, count: usize) -> () =
            _mm512_mask_storeu_ps(to, (1 << count) - 1, self.0);
    }

    methods! {
        pinned(self) -> Self = Self(pinned_512(self.0));
        rounded_to_f16(self) -> Self =
            Self(_mm512_cvtph_ps(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0)));
        add_i16_products(self, x: Self, y: Self) -> Self = {
            let sums = self.integers();
            let x = x.integers();
            let y = y.integers();
            self.with_integers(match PART {
                VNNI => _mm512_dpwssd_epi32(sums, x, y),
                _ => _mm512_add_epi32(sums, _mm512_madd_epi16(x, y)),
            })
        };
        look_up(self, table: &[u8; 16]) -> Self = {
            let table = _mm512_broadcast_i32x4(transmute::<[u8; 16], __m128i>(*table));
            self.with_integers(_mm512_shuffle_epi8(table, self.integers()))
        };
        max_integers(self, other: Self) -> Self =
            self.with_integers(_mm512_max_epi32(self.integers(), other.integers()));
        high_bytes(self) -> Self = self.with_integers(_mm512_srai_epi16::<8>(self.integers()));
        add_byte_products(self, unsigned: Self, signed: Self) -> Self = match PART {
            VNNI => self.with_integers(_mm512_dpbusd_epi32(
                self.integers(),
                unsigned.integers(),
                signed.integers(),
            )),
            _ => add_widened_bytes(self, unsigned, signed),
        };
        add_bf16_products(self, x: Self, y: Self) -> Self = {
            assert!(PART == BF16);
            Self(_mm512_dpbf16_ps(self.0, x.halves(), y.halves()))
        };
        zip(self, other: Self) -> [Self; 2] = {
            let first = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let second = _mm512_add_epi32(first, _mm512_set1_epi32(8));
            [
                Self(_mm512_permutex2var_ps(self.0, first, other.0)),
                Self(_mm512_permutex2var_ps(self.0, second, other.0)),
            ]
        };
    }
}
