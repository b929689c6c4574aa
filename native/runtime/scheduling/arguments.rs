//! Checking a run's arguments, and keeping them alive until it is over.

use std::sync::Arc;

use crate::error::{Error, Result, require};
use crate::pjrt::Shape;
use crate::runtime::memory::{Buffer, HostData, Pool, Slot, Storage};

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
            Self::Host(shape, data) => return shape.check_size(&data).map(|()| Held::Host(data)),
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
        Ok(Held::Device(buffer.slot.clone(), storage))
    }
}
