//! The arguments of a run in progress, among which its kernels find the buffers that they read.

use std::sync::{Arc, OnceLock};

use super::Run;
use super::donation::{Donation, Operand};
use crate::handlers::RunState;
use crate::runtime::memory::{Need, Pool, pressure};
use exla_compute::memory::{Fill, Memory, Packed, Wanted};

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

impl RunState for Operands {
    fn is_cancelled(&self) -> bool {
        self.interruptible.as_ref().is_some_and(|run| run.is_abandoned())
    }
}

impl Memory for Operands {
    fn reserve(&self, bytes: usize) -> exla_compute::Result<Box<dyn Send + Sync>> {
        match self.pool.reserve(Need::fresh(bytes)) {
            Ok(reservation) => Ok(Box::new(reservation.detach())),
            Err(refusal) => Err(exla_compute::Error::Refused(refusal.into())),
        }
    }

    /// There is one only of the whole of an argument that is not donated and has no pointer, and only
    /// within the client's limits. Whoever asks while it is being filled gets none, rather than wait.
    fn packed_copy(&self, operand: &[u8], wanted: Wanted, fill: Fill) -> Option<Arc<Packed>> {
        let reservation = || self.pool.room_for_copies();
        let mut fill = |bytes: &mut [u8]| {
            pressure::watch(&self.pool);
            fill(bytes);
        };
        self.holding(operand)?.copies().get(&self.pool.packed, reservation, wanted, &mut fill)
    }
}
