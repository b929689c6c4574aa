//! Moving data to, from and between devices, with no copy where the host allows it.

use std::fs::File;
use std::ops::Deref;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use super::storage::Origin;
use super::{AlignedBytes, Buffer, HostData, Pool, Storage, packing};
use crate::error::{Error, Result, require};
use crate::pjrt::{self, Shape};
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
        let mut room = pool.reserve(shape.bytes(), || 0)?;
        let storage = Storage::place(pool.engine()?.lane(device, 0), &shape, data)?;
        Ok(Self::new(&mut room, device, shape.into(), storage))
    }

    pub fn from_file(
        pool: &Arc<Pool>,
        device: usize,
        shape: Shape,
        path: &Path,
        offset: u64,
    ) -> Result<Self> {
        pool.check_device(device)?;
        let mut room = pool.reserve(shape.bytes(), || 0)?;
        let (engine, bytes) = (pool.engine()?, read_file(path, offset, &shape)?);
        let lane = engine.lane(device, 0);
        let storage = if pool.on_host && !shape.element().is_packed() {
            Storage::new(lane, pjrt::Buffer::adopt(lane.client(), lane.pjrt(), &shape, bytes)?)
        } else {
            Storage::copy_of(lane, &shape, &bytes)?
        };
        Ok(Self::new(&mut room, device, shape.into(), storage))
    }

    /// The first `limit` bytes where they lie, or `None` if reading takes a copy.
    pub fn read_in_place(&self, limit: usize) -> Result<Option<Contents>> {
        if !self.pool.on_host || self.shape().element().is_packed() {
            return Ok(None);
        }
        let storage = Deferred::new(self.storage_for("read")?);
        if matches!(storage.origin, Origin::Shared(_)) {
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
        let (shape, storage) = (self.shape(), self.storage_for("read")?);
        let mut bytes = storage.read_elements(shape)?;
        if shape.element().is_packed() {
            packing::pack(&mut bytes, shape.element().bits);
        }
        Ok(Contents::Copied(Deferred::new(bytes), limit.min(shape.bytes())))
    }

    pub fn copy_to(&self, pool: &Arc<Pool>, device: usize) -> Result<Self> {
        pool.check_device(device)?;
        let mut room = pool.reserve(self.shape().bytes(), || 0)?;
        let (source, engine) = (self.storage_for("copy_to_device")?, pool.engine()?);
        let lane = engine.lane(device, 0);
        let direct = Arc::ptr_eq(pool, &self.pool) && device != self.device() && !pool.on_host;
        let storage = if direct {
            Storage::new(lane, source.buffer().copy_to(lane.pjrt())?)
        } else {
            Storage::copy_of(lane, self.shape(), &self.read(usize::MAX)?)?
        };
        Ok(Self::new(&mut room, device, self.shape().clone(), storage))
    }

    pub(super) fn storage_for(&self, operation: &str) -> Result<Arc<Storage>> {
        self.slot.storage().map_err(|gone| gone.error(operation))
    }
}

fn read_file(path: &Path, offset: u64, shape: &Shape) -> Result<AlignedBytes> {
    let name = path.display();
    let failed = |source| Error::Io { action: format!("cannot read {name}"), source };
    // Opening a pipe would wait for a writer, so the kind of file is checked first.
    let metadata = path.metadata().map_err(failed)?;
    require!(metadata.is_file(), "{name} is not a regular file");
    let (expected, found) = (shape.bytes(), metadata.len().saturating_sub(offset));
    require!(
        expected as u64 <= found,
        "{shape} takes {expected} bytes, but {name} has {found} from offset {offset}"
    );
    let mut bytes = AlignedBytes::new(expected)?;
    File::open(path).and_then(|file| file.read_exact_at(&mut bytes, offset)).map_err(failed)?;
    Ok(bytes)
}
