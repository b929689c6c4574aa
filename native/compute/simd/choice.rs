//! Which instructions this processor has, and running work with them.

use std::sync::LazyLock;

use super::portable::Portable;
use super::vector::{Set, Vector};
#[cfg(target_arch = "x86_64")]
use super::x86::{Avx2, Avx512};

const SETS: [(Set, &str); 5] = [
    (Set::Portable, "portable"),
    (Set::Avx2, "avx2"),
    (Set::Avx512, "avx512"),
    (Set::Avx512Vnni, "avx512_vnni"),
    (Set::Avx512Bf16, "avx512_bf16"),
];

/// A set that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Instructions(Set);

static BEST: LazyLock<usize> = LazyLock::new(|| {
    #[cfg(target_arch = "x86_64")]
    {
        macro_rules! has {
            ($($feature:tt),*) => { $(std::is_x86_feature_detected!($feature))&&* };
        }
        let sets = [
            has!("avx2", "fma", "f16c"),
            has!("avx512f", "avx512bw", "avx512dq", "avx512vl"),
            has!("avx512vnni"),
            has!("avx512bf16"),
        ];
        sets.into_iter().take_while(|&present| present).count()
    }
    #[cfg(not(target_arch = "x86_64"))]
    0
});

/// Work that is written for any vector. Its `run` must be inlined.
pub trait Work {
    type Output;

    fn run<V: Vector>(self, zero: V) -> Self::Output;
}

impl Instructions {
    #[inline]
    pub fn best() -> Self {
        Self(SETS[*BEST].0)
    }

    /// The best, or at most the set of this name.
    pub fn at_most(name: &[u8]) -> Option<Self> {
        let (set, _name) = SETS.iter().find(|(_, known)| known.as_bytes() == name)?;
        Some(Self::best().limited_to(*set))
    }

    pub(crate) fn limited_to(self, set: Set) -> Self {
        Self(self.0.min(set))
    }

    #[cfg(test)]
    pub fn all() -> impl Iterator<Item = Self> {
        SETS[..=*BEST].iter().map(|&(set, _)| Self(set))
    }

    pub(crate) fn include(self, set: Set) -> bool {
        set <= self.0
    }

    pub(crate) fn run<W: Work>(self, work: W) -> W::Output {
        fn with<V: Vector, W: Work>(zero: V, work: W) -> W::Output {
            zero.enabled(
                #[inline(always)]
                || work.run(zero),
            )
        }

        // SAFETY: `self` is no more than what was detected.
        unsafe {
            match self.0 {
                #[cfg(target_arch = "x86_64")]
                Set::Avx512 | Set::Avx512Vnni | Set::Avx512Bf16 => with(<Avx512>::zero(), work),
                #[cfg(target_arch = "x86_64")]
                Set::Avx2 => with(Avx2::zero(), work),
                _ => with(Portable::zero(), work),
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
        return unsafe { Avx2::zero() }.enabled(work);
    }
    work()
}
