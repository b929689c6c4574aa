//! How long a running sum of f32 may be.
//!
//! One of `n` equal terms can be off by `1.5e-8 * n`. So terms are added up in runs, a few runs one
//! after another, and anything longer by halves or in f64. docs/accuracy.md states the bound.

/// The most terms of a running sum. The pass `:long_sums` holds XLA to the same.
pub const RUN: usize = 512;
/// The most runs that are added up one after another.
pub const RUNS: usize = 32;
