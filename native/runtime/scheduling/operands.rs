//! The arguments of a run in progress, among which its kernels find the buffers that they read.

use std::sync::{Arc, OnceLock};

use super::Run;
use super::donation::{Donation, Operand};
use crate::error::Result;
use crate::kernels::packed::{Arguments, Fill, Packed, Wanted};
use crate::runtime::memory::{Need, Pool, pressure};

pub struct Operands {
    pub pool: Arc<Pool>,
    pub all: Vec<Operand>,
    /// The run, if its kernels are to fail once it has been cancelled.
    interruptible: Option<Arc<Run>>,
    /// The address and length of each that cannot change, with its index, in order.
    /// Most runs never ask, so it is made by the first kernel that does.
    by_address: OnceLock<Vec<((usize, usize), usize)>>,
}

impl Operands {
    pub fn new(pool: Arc<Pool>, all: Vec<Operand>, interruptible: Option<Arc<Run>>) -> Self {
        Self { pool, all, interruptible, by_address: OnceLock::new() }
    }

    fn holding(&self, bytes: &[u8]) -> Option<&Operand> {
        let by_address = self.by_address.get_or_init(|| {
            let undonated = self
                .all
                .iter()
                .zip(0..)
                .filter(|(operand, _)| matches!(operand.donation, Donation::None));
            let mut found: Vec<_> = undonated
                .filter_map(|(operand, index)| Some((operand.storage.constant_span()?, index)))
                .collect();
            found.sort_unstable();
            found
        });
        let sought = (bytes.as_ptr().addr(), bytes.len());
        let position = by_address.binary_search_by_key(&sought, |&(span, _)| span).ok()?;
        Some(&self.all[by_address[position].1])
    }
}

impl Arguments for Operands {
    fn are_abandoned(&self) -> bool {
        self.interruptible.as_ref().is_some_and(|run| run.is_abandoned())
    }

    fn set_aside(&self, bytes: usize) -> Result<Box<dyn Send + Sync>> {
        Ok(Box::new(self.pool.reserve(Need::fresh(bytes))?.detach()))
    }

    fn copy_of(&self, operand: &[u8], wanted: Wanted, fill: Fill) -> Option<Arc<Packed>> {
        let room = || self.pool.room_for_copies();
        let mut fill = |bytes: &mut [u8]| {
            pressure::watch(&self.pool);
            fill(bytes);
        };
        self.holding(operand)?.copies().get(&self.pool.packed, room, wanted, &mut fill)
    }
}
