//! glibc's library of functions of whole vectors, which has all of these for x86-64 since 2.35.

use std::sync::LazyLock;

use libloading::Library;

use crate::dtype::Element;
use crate::simd::{Instructions, Set};

/// The bytes of the widest vector.
pub const WIDEST: usize = 64;

static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| {
    // SAFETY: loading a part of the C library runs nothing that could do harm.
    cfg!(target_arch = "x86_64").then(|| unsafe { Library::new("libmvec.so.1") }.ok())?
});

/// Whether the functions that `Function::quick` takes from there are quick.
pub fn has_vector_math() -> bool {
    Routine::find::<f64>("erfc", 1, Instructions::best()).is_some()
}

/// A function for vectors of so many bytes, whose instructions the processor has.
#[derive(Clone, Copy)]
pub struct Routine {
    address: unsafe extern "C" fn(),
    bytes: usize,
}

impl Routine {
    /// `name` is that of C's function of doubles.
    pub fn find<T: Element>(name: &str, arity: usize, instructions: Instructions) -> Option<Self> {
        let kinds = [(Set::Avx512, 'e', WIDEST), (Set::Avx2, 'd', WIDEST / 2)];
        let (_, letter, bytes) = kinds.into_iter().find(|kind| instructions.include(kind.0))?;
        let lanes = bytes / size_of::<T>();
        let suffix = if size_of::<T>() == 4 { "f" } else { "" };
        let symbol = format!("_ZGV{letter}N{lanes}{}_{name}{suffix}", "v".repeat(arity));
        // SAFETY: the library is never unloaded, and the address gets its signature before a call.
        let address = *unsafe { LIBRARY.as_ref()?.get(symbol.as_str()) }.ok()?;
        Some(Self { address, bytes })
    }

    /// Replaces the elements of `x` by the results. Both have a multiple of [`WIDEST`] bytes.
    pub fn apply(self, x: &mut [u8], y: &[u8]) {
        assert!(x.len().is_multiple_of(WIDEST) && x.len() == y.len());
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `find` has chosen a function of such vectors, and seen that the processor has them.
        unsafe {
            match self.bytes {
                WIDEST => x86::wide(self.address, x, y),
                _ => x86::narrow(self.address, x, y),
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        unreachable!("there is no {:?} of {} bytes", self.address, self.bytes)
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{__m256, __m512};

    macro_rules! callers {
        ($($name:ident: $vector:ty, $feature:literal;)*) => {$(
            #[target_feature(enable = $feature)]
            #[allow(improper_ctypes_definitions)]
            pub unsafe fn $name(address: unsafe extern "C" fn(), x: &mut [u8], y: &[u8]) {
                type Typed = unsafe extern "C" fn($vector, $vector) -> $vector;
                const SIZE: usize = size_of::<$vector>();
                // SAFETY: vectors of either float pass in the same registers, and a function of one
                // operand ignores the second. Each chunk is as long as a vector.
                unsafe {
                    let function = std::mem::transmute::<unsafe extern "C" fn(), Typed>(address);
                    for (x, y) in x.chunks_exact_mut(SIZE).zip(y.chunks_exact(SIZE)) {
                        let (x, y) = (x.as_mut_ptr().cast::<$vector>(), y.as_ptr().cast::<$vector>());
                        x.write_unaligned(function(x.read_unaligned(), y.read_unaligned()));
                    }
                }
            }
        )*};
    }

    callers! {
        wide: __m512, "avx512f";
        narrow: __m256, "avx2";
    }
}
