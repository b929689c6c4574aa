//! Checking a run's arguments, and keeping them alive until it is over.

use std::sync::Arc;

use crate::error::{Error, Result, require};
use crate::pjrt::Shape;
use crate::runtime::memory::{Buffer, HostData, Pool, Promise, Slot, Storage};

pub enum Argument<'a, Data> {
    Device(&'a Buffer),
    Host(Shape, Data),
}

pub(super) enum Held<Data> {
    Device(Arc<Slot>, Arc<Storage>),
    Host(Data),
}

impl<Data: HostData> Argument<'_, Data> {
    /// Takes it as the argument `index` of a run on `device`.
    pub(super) fn hold(
        self,
        pool: &Arc<Pool>,
        device: usize,
        index: usize,
        expected: &Shape,
    ) -> Result<Held<Data>> {
        let found: &Shape = match &self {
            Self::Device(buffer) => buffer.shape(),
            Self::Host(shape, _) => shape,
        };
        require!(found == expected, "expected argument {index} to be {expected}, got {found}");
        let buffer = match self {
            Self::Host(shape, data) => {
                shape.check_size(&data)?;
                return Ok(Held::Host(data));
            }
            Self::Device(buffer) => buffer,
        };
        let storage =
            buffer.slot.storage().map_err(|gone| gone.error(format!("run (argument {index})")))?;
        let misplaced = |found| Err(Error::WrongDevice { index, expected: device, found });
        if !Arc::ptr_eq(&buffer.pool, pool) {
            return misplaced(format!("device {} of another client", buffer.device()));
        }
        if buffer.device() != device {
            return misplaced(format!("device {}", buffer.device()));
        }
        require!(
            !storage.is_in_other_space(),
            "argument {index} is not in its device's own memory space: copy it to the device first"
        );
        Ok(Held::Device(buffer.slot.clone(), storage))
    }
}

impl<Data> Held<Data> {
    pub(super) fn storage(&self) -> Option<&Arc<Storage>> {
        if let Self::Device(_, storage) = self { Some(storage) } else { None }
    }
}

/// The promises of the arguments whose contents are not there, each once.
pub(super) fn awaited<Data>(arguments: &[Held<Data>]) -> Vec<Arc<Promise>> {
    let unkept = arguments.iter().filter_map(|held| held.storage()?.unkept_promise());
    let mut promises: Vec<_> = unkept.cloned().collect();
    promises.sort_unstable_by_key(Arc::as_ptr);
    promises.dedup_by_key(|promise| Arc::as_ptr(promise));
    promises
}
