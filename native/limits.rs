//! The largest programs and tensors that XLA is given.

/// XLA passes a program around as a protocol buffer, which ends at 2 GiB.
pub const BYTES: usize = 2 << 30;
/// Those that have a result.
pub const OPERATIONS: usize = 2_000_000;
/// Of brackets. A loop or a branch takes one or two.
pub const NESTING: usize = 1024;
pub const RANK: usize = 256;
/// So few that the bytes of thousands of such tensors still add up within 64 bits.
pub const ELEMENTS: u64 = 1 << 48;
