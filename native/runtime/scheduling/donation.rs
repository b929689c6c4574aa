//! Handing arguments to the plugin, and deciding which of them it may overwrite.

use std::sync::Arc;

use super::arguments::Held;
use crate::error::Result;
use crate::pjrt::{self, Shape, Signature};
use crate::runtime::engine::Lane;
use crate::runtime::memory::{Copies, Gone, HostData, Need, Pool, Slot, Storage};

/// An argument as the plugin is given it.
pub struct Operand {
    view: Option<Arc<pjrt::Buffer>>,
    pub storage: Arc<Storage>,
    slot: Option<Arc<Slot>>,
    /// Whether this run has emptied the slot.
    emptied: bool,
    /// For data from the host, which has no slot and is placed for this run alone.
    copies: Copies,
    pub donation: Donation,
}

#[derive(Default)]
pub enum Donation {
    #[default]
    None,
    /// The program writes over the storage.
    InPlace,
    /// Something else can see the storage, so XLA copies it.
    Kept,
    /// Likewise, and the program writes over this copy of ours.
    Copied(pjrt::Buffer),
}

impl Operand {
    pub fn new(held: Held<impl HostData>, lane: Lane, shape: &Shape) -> Result<Self> {
        let (slot, storage) = match held {
            Held::Device(slot, storage) => (Some(slot), storage),
            Held::Host(data) => (None, Arc::new(Storage::place(lane, shape, &data)?)),
        };
        // SAFETY: `Argument::hold` checked the shape, and the view is kept together with its storage.
        let view = unsafe { storage.view(lane, shape) }?;
        Ok(Self {
            view,
            storage,
            slot,
            emptied: false,
            copies: Copies::default(),
            donation: Donation::None,
        })
    }

    fn give_back(&self, pool: &Pool) {
        if let Some(slot) = self.slot.as_ref().filter(|_| self.emptied) {
            pool.give_back(slot, &self.storage);
        }
    }

    pub fn copies(&self) -> &Copies {
        self.slot.as_ref().map_or(&self.copies, |slot| &slot.copies)
    }

    pub fn buffer(&self) -> &pjrt::Buffer {
        match &self.donation {
            Donation::Copied(copy) => copy,
            _ => self.view.as_deref().unwrap_or_else(|| {
                self.storage
                    .buffer()
                    .expect("a run waits for its operands, and has views of the host's")
            }),
        }
    }
}

/// The places of the parameters that the program consumes, among `count` arguments of all its devices.
fn places(signature: &Signature, count: usize) -> impl Iterator<Item = usize> {
    let of_each_device = move |&index| (index..count).step_by(signature.parameters.len());
    signature.donated.iter().flat_map(of_each_device)
}

/// The live buffers, among the arguments of all devices, that the program consumes.
pub fn donors<'a, Data>(
    signature: &'a Signature,
    arguments: &'a [Held<Data>],
) -> impl Iterator<Item = (&'a Slot, &'a Arc<Storage>)> {
    places(signature, arguments.len()).filter_map(|place| match &arguments[place] {
        Held::Device(slot, storage) if slot.gone().is_none() => Some((&**slot, storage)),
        _ => None,
    })
}

/// What a run takes for `results`, and for the `working` memory that it has only while it lasts.
pub fn need<Data: HostData>(
    signature: &Signature,
    arguments: &[Held<Data>],
    results: usize,
    working: usize,
) -> Need {
    let mut need = Need::fresh(results.saturating_add(working));
    for (slot, _) in donors(signature, arguments) {
        need.replaced += slot.shape.bytes();
    }
    for place in places(signature, arguments.len()) {
        // One reference is the run's, and another the slot's if that is not empty.
        if let Held::Device(slot, storage) = &arguments[place]
            && storage.is_own()
            && Arc::strong_count(storage) <= 1 + usize::from(slot.gone().is_none())
        {
            need.fresh = need.fresh.saturating_sub(slot.shape.bytes());
        }
    }
    // Data from the host is copied for the run. If it is donated, that copy becomes a result.
    for (held, (index, shape)) in
        arguments.iter().zip(signature.parameters.iter().enumerate().cycle())
    {
        if let Held::Host(data) = held
            && signature.donated.binary_search(&index).is_err()
            && !Storage::can_share(shape, data)
        {
            need.counted = need.counted.saturating_add(data.len());
            need.fresh = need.fresh.saturating_add(data.len());
        }
    }
    need
}

/// Empties the buffers that the program consumes. Returns the parameters that XLA must copy
/// after all, because a binary, a pointer or another run shares their memory.
/// If this fails, the buffers are as they were.
pub fn donate(
    pool: &Pool,
    signature: &Signature,
    lanes: &[Lane],
    operands: &mut [Operand],
) -> Result<Vec<i64>> {
    let count = signature.parameters.len();
    let mut last_in_place = None;
    for place in places(signature, operands.len()) {
        let Operand { view, storage, slot, emptied, donation, .. } = &mut operands[place];
        *emptied = slot.iter().any(|slot| slot.take(&pool.statistics, Gone::Donated).is_some());
        // With the slot empty no new reference can appear, so a count of one is final.
        if storage.is_own() && view.is_none() && Arc::strong_count(storage) == 1 {
            *donation = Donation::InPlace;
            last_in_place = Some(place % count);
        } else {
            *donation = Donation::Kept;
        }
    }

    let mut keep = Vec::new();
    for place in places(signature, operands.len()) {
        let lane = lanes[place / count];
        let index = place % count;
        if !matches!(operands[place].donation, Donation::Kept) {
            continue;
        }
        if lane.client().stops_donating() && Some(index) <= last_in_place {
            let copy = operands[place].storage.duplicate(lane, &signature.parameters[index]);
            let copy =
                copy.inspect_err(|_| operands.iter().for_each(|each| each.give_back(pool)))?;
            operands[place].donation = Donation::Copied(copy);
        } else {
            keep.push(index as i64);
        }
    }
    Ok(keep)
}

/// Returns to a failed run's caller the arguments that XLA has not touched, and whether that is all.
pub fn give_back(pool: &Pool, client: &pjrt::Client, operands: &[Operand]) -> bool {
    let mut all = true;
    for operand in operands.iter().filter(|operand| operand.slot.is_some()) {
        match operand.donation {
            Donation::None => {}
            Donation::InPlace if client.hides_donations() || operand.storage.is_deleted() => {
                all = false;
            }
            _ => operand.give_back(pool),
        }
    }
    all
}
