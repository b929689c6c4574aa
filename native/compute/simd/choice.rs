//! The instructions that a kernel may use, and running work with them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::portable::Portable;
use super::set::{SETS, Set};
use super::vector::Vector;
#[cfg(target_arch = "x86_64")]
use super::x86::{Avx2, Avx512};

/// A set that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Instructions(Set);

/// Where the best stands among `SETS`, once that is known.
static BEST: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Work that is written for any vector. Its `run` must be inlined.
pub trait Work {
    type Output;

    fn run<V: Vector>(self, zero: V) -> Self::Output;
}

impl Instructions {
    #[inline]
    pub fn best() -> Self {
        match SETS.get(BEST.load(Relaxed)) {
            Some(&(set, _name)) => Self(set),
            None => Self::all().last().expect("one set needs nothing").make_best(),
        }
    }

    /// The set of this name, or as much of it as the processor has.
    pub fn at_most(name: &[u8]) -> Option<Self> {
        let (set, _name) = SETS.iter().find(|(_, known)| known.as_bytes() == name)?;
        set.with_bases().find(|set| set.is_present()).map(Self)
    }

    /// Has all kernels use no more than these from now on, as on a lesser processor.
    pub fn make_best(self) -> Self {
        BEST.store(self.0 as usize, Relaxed);
        self
    }

    pub fn name(self) -> &'static str {
        SETS[self.0 as usize].1
    }

    pub(crate) fn of(set: Set) -> Self {
        assert!(set.is_present());
        Self(set)
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        SETS.iter().map(|&(set, _name)| set).filter(|set| set.is_present()).map(Self)
    }

    #[inline]
    pub(crate) fn include(self, set: Set) -> bool {
        self.0.with_bases().any(|own| own == set)
    }

    /// As [`vectorised`], with the widest vectors of these instructions. It is for long runs.
    #[inline(always)]
    pub(crate) fn widest<R>(self, work: impl FnOnce() -> R) -> R {
        struct Plain<F>(F);

        impl<R, F: FnOnce() -> R> Work for Plain<F> {
            type Output = R;

            #[inline(always)]
            fn run<V: Vector>(self, _zero: V) -> R {
                self.0()
            }
        }
        self.run(Plain(work))
    }

    pub(crate) fn run<W: Work>(self, work: W) -> W::Output {
        fn with<V: Vector, W: Work>(zero: V, work: W) -> W::Output {
            zero.enabled(
                #[inline(always)]
                // SAFETY: there is such a vector already. To capture it would pass it through memory, in
                // narrow stores that a wide load has to wait for.
                || work.run(unsafe { V::zero() }),
            )
        }

        // SAFETY: `self` is no more than what was detected.
        unsafe {
            match self.0 {
                #[cfg(target_arch = "x86_64")]
                Set::Avx512 | Set::Avx512Vnni | Set::Avx512Bf16 => with(<Avx512>::zero(), work),
                #[cfg(target_arch = "x86_64")]
                Set::Avx2 | Set::Avx2Vnni => with(<Avx2>::zero(), work),
                _ => with(<Portable>::zero(), work),
            }
        }
    }
}

/// Runs plain loops, which must be inlined, with the vectors that the compiler makes of them.
/// It stops at AVX2, since wider ones would leave more of a short row to the scalar remainder.
#[inline(always)]
pub fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if Instructions::best().include(Set::Avx2) {
        // SAFETY: the processor has these instructions.
        return unsafe { <Avx2>::zero() }.enabled(work);
    }
    work()
}
