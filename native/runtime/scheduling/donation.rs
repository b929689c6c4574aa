//! Handing arguments to the plugin, and deciding which of them it may overwrite.

use std::sync::Arc;

use super::arguments::Held;
use crate::error::Result;
use crate::pjrt::{self, Shape, Signature};
use crate::runtime::engine::Lane;
use crate::runtime::memory::{Copies, Gone, HostData, Pool, Slot, Storage};

/// An argument as the plugin is given it.
pub struct Operand {
    view: Option<Arc<pjrt::Buffer>>,
    pub storage: Arc<Storage>,
    slot: Option<Arc<Slot>>,
    /// For data from the host, which has no slot and is placed for this run alone.
    copies: Copies,
    pub donated: bool,
}

impl Operand {
    pub fn new(held: Held<impl HostData>, lane: Lane, shape: &Shape) -> Result<Self> {
        let (slot, storage) = match held {
            Held::Device(slot, storage) => (Some(slot), storage),
            Held::Host(data) => (None, Arc::new(Storage::place(lane, shape, &data)?)),
        };
        // SAFETY: `Argument::hold` checked the shape, and the view is kept together with its storage.
        let view = unsafe { storage.view(lane, shape) }?;
        Ok(Self { view, storage, slot, copies: Copies::default(), donated: false })
    }

    pub fn copies(&self) -> &Copies {
        self.slot.as_ref().map_or(&self.copies, |slot| &slot.copies)
    }

    pub fn buffer(&self) -> &pjrt::Buffer {
        self.view.as_deref().unwrap_or_else(|| self.storage.buffer())
    }
}

/// Notes which of the arguments, those of one device after another, the program consumes.
pub fn mark_donated(signature: &Signature, operands: &mut [Operand]) {
    for &index in &signature.donated {
        let of_each_device = operands[index..].iter_mut().step_by(signature.parameters.len());
        of_each_device.for_each(|operand| operand.donated = true);
    }
}

/// The live buffers, among the arguments of all devices, that the program consumes.
pub fn donors<'a, Data>(
    signature: &'a Signature,
    arguments: &'a [Held<Data>],
) -> impl Iterator<Item = &'a Slot> {
    let of_each_device = |&index| arguments[index..].iter().step_by(signature.parameters.len());
    signature.donated.iter().flat_map(of_each_device).filter_map(|held| match held {
        Held::Device(slot, _) if slot.gone().is_none() => Some(&**slot),
        _ => None,
    })
}

pub fn donated_bytes<Data>(signature: &Signature, arguments: &[Held<Data>]) -> usize {
    donors(signature, arguments).map(|slot| slot.shape.bytes()).sum()
}

type Consumed<'a> = Vec<(&'a Slot, &'a Arc<Storage>)>;

/// Empties the buffers that the program consumes. Returns them, and the parameters
/// that XLA must copy after all, because a binary, a pointer or another run shares their memory.
pub fn donate<'a>(
    pool: &Pool,
    signature: &Signature,
    operands: &'a [Operand],
) -> (Consumed<'a>, Vec<i64>) {
    let (mut consumed, mut keep) = (Vec::new(), Vec::new());
    for &index in &signature.donated {
        for Operand { view, storage, slot, .. } in
            operands[index..].iter().step_by(signature.parameters.len())
        {
            if let Some(slot) = slot
                && slot.take(&pool.statistics, Gone::Donated).is_some()
            {
                consumed.push((&**slot, storage));
            }
            // With the slot empty no new reference can appear, so a count of one is final.
            if !storage.is_own() || view.is_some() || Arc::strong_count(storage) > 1 {
                keep.push(index as i64);
            }
        }
    }
    (consumed, keep)
}

/// Returns to a failed run's caller the arguments that XLA has not taken, and whether that is all.
pub fn give_back(pool: &Pool, mut consumed: Consumed) -> bool {
    let count = consumed.len();
    consumed.retain(|(_, storage)| !storage.is_deleted());
    consumed.iter().for_each(|(slot, storage)| pool.give_back(slot, storage));
    consumed.len() == count
}
