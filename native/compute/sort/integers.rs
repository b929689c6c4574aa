//! Sorts unsigned integers, in the quickest way that the processor has, and on several threads.

use bytemuck::{Pod, cast_slice_mut};
use num_traits::{PrimInt, Unsigned};

#[cfg(target_arch = "x86_64")]
use super::quicksort::Quicksort;
use crate::context::Threads;
use crate::simd::Instructions;

/// Fewer elements are sorted before another thread has woken up.
pub const MIN_TASK: usize = 1 << 13;
/// Fewer keys do not repay counting their digits.
const LEAST_FOR_RADIX: usize = 256;

pub trait Integer: Pod + PrimInt + Unsigned + Send {}

impl<K: Pod + PrimInt + Unsigned + Send> Integer for K {}

/// Splits them until each thread has a piece, so that nothing has to be merged.
pub fn sort<K: Integer>(threads: Threads, instructions: Instructions, keys: &mut [K]) {
    let parts = threads.parts(keys.len(), MIN_TASK);
    if parts == 1 {
        return sort_piece(instructions, keys);
    }
    let mut pieces = vec![(keys, 0)];
    while pieces.len() < parts {
        threads.each(pieces.iter_mut(), |(piece, middle)| *middle = halve(instructions, piece));
        let halves = pieces.into_iter().map(|(piece, middle)| piece.split_at_mut(middle));
        pieces = halves.flat_map(|(lesser, greater)| [(lesser, 0), (greater, 0)]).collect();
    }
    threads.each(pieces.into_iter(), |(piece, _)| sort_piece(instructions, piece));
}

#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn halve<K: Integer>(instructions: Instructions, keys: &mut [K]) -> usize {
    #[cfg(target_arch = "x86_64")]
    if let Some(quicksort) = Quicksort::new(instructions) {
        return quicksort.halve(keys);
    }
    keys.select_nth_unstable(keys.len() / 2).0.len()
}

#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn sort_piece<K: Integer>(instructions: Instructions, keys: &mut [K]) {
    #[cfg(target_arch = "x86_64")]
    if let Some(quicksort) = Quicksort::new(instructions) {
        return quicksort.sort(keys);
    }
    if size_of::<K>() == size_of::<u32>() && keys.len() >= LEAST_FOR_RADIX {
        radsort::sort(cast_slice_mut::<_, u32>(keys))
    } else {
        keys.sort_unstable()
    }
}
