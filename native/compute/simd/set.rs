//! The sets of instructions that kernels are compiled for.

use std::sync::LazyLock;

/// Each adds to a base. Of two that a processor has, the later is the better.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Set {
    Portable,
    /// Of AArch64.
    DotProducts,
    Avx2,
    Avx2Vnni,
    Avx512,
    Avx512Vnni,
    Avx512Bf16,
}

/// In the same order, with their names.
pub const SETS: [(Set, &str); 7] = [
    (Set::Portable, "portable"),
    (Set::DotProducts, "dotprod"),
    (Set::Avx2, "avx2"),
    (Set::Avx2Vnni, "avx2_vnni"),
    (Set::Avx512, "avx512"),
    (Set::Avx512Vnni, "avx512_vnni"),
    (Set::Avx512Bf16, "avx512_bf16"),
];

impl Set {
    /// Itself, its base, the base of that, and so on.
    #[inline]
    pub fn with_bases(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |set| match set {
            Self::Portable => None,
            Self::DotProducts | Self::Avx2 => Some(Self::Portable),
            Self::Avx2Vnni | Self::Avx512 => Some(Self::Avx2),
            Self::Avx512Vnni => Some(Self::Avx512),
            Self::Avx512Bf16 => Some(Self::Avx512Vnni),
        })
    }

    /// Whether this processor has it.
    pub fn is_present(self) -> bool {
        static PRESENT: LazyLock<[bool; SETS.len()]> =
            LazyLock::new(|| SETS.map(|(set, _name)| set.with_bases().all(Set::has_additions)));
        PRESENT[self as usize]
    }

    #[cfg(target_arch = "x86_64")]
    fn has_additions(self) -> bool {
        macro_rules! has {
            ($($feature:tt),*) => { $(std::is_x86_feature_detected!($feature))&&* };
        }
        match self {
            Self::Portable => true,
            Self::DotProducts => false,
            Self::Avx2 => has!("avx2", "fma", "f16c"),
            Self::Avx2Vnni => has!("avxvnni"),
            Self::Avx512 => has!("avx512f", "avx512bw", "avx512dq", "avx512vl"),
            Self::Avx512Vnni => has!("avx512vnni"),
            Self::Avx512Bf16 => has!("avx512bf16"),
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn has_additions(self) -> bool {
        #[cfg(target_arch = "aarch64")]
        if self == Self::DotProducts {
            return std::arch::is_aarch64_feature_detected!("dotprod");
        }
        self == Self::Portable
    }
}
