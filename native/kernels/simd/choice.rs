//! Which instructions this processor has, and running work with them.

use std::sync::LazyLock;

use super::portable::Portable;
use super::vector::Vector;
#[cfg(target_arch = "x86_64")]
use super::x86::{Avx2, Avx512};
use crate::error::{Error, Result};
use crate::pjrt::ffi::Call;

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Set {
    Portable,
    Avx2,
    Avx512,
    Avx512Vnni,
    Avx512Bf16,
}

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
    /// The best, or at most those that the attribute `instructions` names.
    pub fn of(call: &Call) -> Result<Self> {
        let most = match call.optional_string("instructions") {
            Some(name) => SETS.iter().position(|(_, known)| known.as_bytes() == name),
            None => Some(*BEST),
        };
        let most = most.ok_or_else(|| Error::Argument("these instructions are unknown".into()))?;
        Ok(Self(SETS[most.min(*BEST)].0))
    }

    #[cfg(test)]
    pub fn all() -> impl Iterator<Item = Self> {
        SETS[..=*BEST].iter().map(|&(set, _)| Self(set))
    }

    pub fn set(self) -> Set {
        self.0
    }

    pub fn run<W: Work>(self, work: W) -> W::Output {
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
