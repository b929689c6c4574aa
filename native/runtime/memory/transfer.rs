//! Moving data to, from and between devices, with no copy where the host allows it.

use std::ops::Deref;
use std::sync::Arc;

use super::{
    AlignedBytes, Buffer, HostData, Need, Pool, Promise, Reservation, Slot, Stage, Storage, packing,
};
use crate::error::{Error, Result, require};
use crate::pjrt::Shape;
use crate::runtime::cleanup::Deferred;

/// What a read returns. It never changes.
pub enum Contents {
    InPlace(Deferred<Arc<Storage>>, usize),
    Copied(Deferred<AlignedBytes>, usize),
    /// Too little to be worth waking the cleanup thread for.
    Small(Vec<u8>),
}

impl Deref for Contents {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::InPlace(storage, len) => {
                &storage.host_bytes().ok().flatten().expect("checked by the read")[..*len]
            }
            Self::Copied(bytes, len) => &bytes[..*len],
            Self::Small(bytes) => bytes,
        }
    }
}

impl Buffer {
    pub fn place(
        pool: &Arc<Pool>,
        device: usize,
        shape: Shape,
        data: &impl HostData,
    ) -> Result<Self> {
        pool.check_device(device)?;
        let need = if Storage::can_share(&shape, data) { Need::shared } else { Need::fresh };
        let mut reservation = pool.reserve(need(shape.bytes()))?;
        let storage = Storage::place(pool.engine()?.lane(device, 0), &shape, data)?;
        Ok(Self::new(&mut reservation, device, shape.into(), storage))
    }

    /// For the small data of a program, which counts against nothing, as if it were in its code.
    pub fn constant(pool: &Arc<Pool>, device: usize, shape: Shape, data: &[u8]) -> Result<Self> {
        pool.check_device(device)?;
        shape.check_size(data)?;
        let storage = Storage::copy_of(pool.engine()?.lane(device, 0), &shape, data)?;
        Ok(Self::of(&mut Reservation::none(pool), Slot::constant(device, shape.into(), storage)))
    }

    /// The first `limit` bytes where they lie, or `None` if reading takes a copy or a wait.
    pub fn read_in_place(&self, limit: usize) -> Result<Option<Contents>> {
        if !self.pool.on_host || self.shape().dtype().is_sub_byte() {
            return Ok(None);
        }
        let storage = match self.storage_for("read") {
            Err(Error::Pending) => return Ok(None),
            storage => Deferred::new(storage?),
        };
        if storage.allocation().is_some() {
            return Ok(None);
        }
        let whole = storage.host_bytes()?.is_some_and(|all| all.len() == self.shape().bytes());
        Ok(whole.then(|| Contents::InPlace(storage, limit.min(self.shape().bytes()))))
    }

    /// The first `limit` bytes.
    pub fn read(&self, limit: usize) -> Result<Contents> {
        if let Some(contents) = self.read_in_place(limit)? {
            return Ok(contents);
        }
        let shape = self.shape();
        let storage = self.storage_for("read")?;
        let mut bytes = storage.read_elements(shape)?;
        if shape.dtype().is_sub_byte() {
            packing::pack(&mut bytes, shape.dtype().bits());
        }
        Ok(Contents::Copied(Deferred::new(bytes), limit.min(shape.bytes())))
    }

    /// Copies to a device's own memory, or to the memory space of that `kind`.
    pub fn copy_to(&self, pool: &Arc<Pool>, device: usize, kind: Option<&str>) -> Result<Self> {
        pool.check_device(device)?;
        let mut reservation = pool.reserve(Need::fresh(self.shape().bytes()))?;
        let source = self.storage_for("copy_to_device")?;
        let engine = pool.engine()?;
        let lane = engine.lane(device, 0);
        let own = lane.pjrt().own_memory();
        let space = kind.map(|kind| lane.pjrt().memory_space(kind)).transpose()?;
        let other = space.filter(|space| own.is_none_or(|own| own.kind != space.kind));
        let by_plugin = Arc::ptr_eq(pool, &self.pool) && !pool.on_host;
        let by_host = || Storage::buffer_with(lane, self.shape(), &self.read(usize::MAX)?);

        let storage = match (other, own) {
            (Some(space), _) if by_plugin && !source.is_in_other_space() => {
                Storage::in_other_space(lane, source.buffer()?.copy_to_space(space)?)
            }
            (Some(space), _) => Storage::in_other_space(lane, by_host()?.copy_to_space(space)?),
            (None, Some(own)) if by_plugin && source.is_in_other_space() => {
                Storage::new(lane, source.buffer()?.copy_to_space(own)?)
            }
            _ if by_plugin && device != self.device() => {
                Storage::new(lane, source.buffer()?.copy_to(lane.pjrt())?)
            }
            _ => Storage::new(lane, by_host()?),
        };
        Ok(Self::new(&mut reservation, device, self.shape().clone(), storage))
    }

    pub fn memory_kind(&self) -> Result<String> {
        let storage = self.storage_for("memory_space")?;
        let engine = self.pool.engine()?;
        match storage.plugin_buffer() {
            Some(buffer) => buffer.memory_kind(),
            None => {
                let own = engine.lane(self.device(), 0).pjrt().own_memory();
                Ok(own.map(|space| space.kind.clone()).unwrap_or_default())
            }
        }
    }

    /// The promise of its contents, for as long as they have to be waited for.
    pub fn pending(&self) -> Option<Arc<Promise>> {
        self.slot.unkept_promise().filter(|promise| !promise.has_reached(Stage::Settled))
    }

    pub fn check_can_wait(&self, in_callback: bool) -> Result<()> {
        require!(
            !in_callback || self.pool.overlaps_runs(),
            "this plugin runs one program at a time, so a callback cannot wait for another on it"
        );
        Ok(())
    }

    /// Fails unless it has contents.
    pub fn check(&self, operation: &str) -> Result<()> {
        self.slot.gone().map_or(Ok(()), |gone| Err(gone.error(operation)))?;
        self.slot.unkept_promise().map_or(Ok(()), |promise| promise.check())
    }

    pub(super) fn storage_for(&self, operation: &str) -> Result<Arc<Storage>> {
        let storage = self.slot.storage().map_err(|gone| gone.error(operation))?;
        storage.unkept_promise().map_or(Ok(()), |promise| promise.check()).map(|()| storage)
    }
}
