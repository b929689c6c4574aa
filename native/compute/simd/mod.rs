//! Vectors of f32, for kernels that are written once and compiled for each set of instructions.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod choice;
mod lanes;
mod portable;
mod row;
mod set;
mod vector;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use choice::{Instructions, Work, vectorised};
pub use lanes::{Lanes, ROUND, Unrolled, minimum};
pub use portable::Portable;
pub use row::Row;
pub use set::Set;
pub use vector::{LINE, MOST_LANES, Vector, prefetch, prefetch_near};
#[cfg(target_arch = "x86_64")]
pub use x86::{Avx2, Avx512, BF16, VNNI};
