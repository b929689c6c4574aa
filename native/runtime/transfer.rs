//! Moving data to, from and between devices, with no copy where the host allows it.

use std::fs::File;
use std::ops::Deref;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use super::aligned::AlignedBytes;
use super::buffer::Storage;
use super::cleanup::Deferred;
use super::{Buffer, Client, packing};
use crate::error::{Error, Result, require};
use crate::pjrt::{self, HOST_ALIGNMENT, HostMemory, Shape};

/// Up to this size the plugin copies on the calling thread, which beats lending it a block.
const PLUGIN_COPY_LIMIT: usize = 64 << 10;

/// Bytes that a caller wants on a device.
pub trait HostData: Deref<Target = [u8]> {
    type Pinned: HostMemory;

    /// Keeps these very bytes alive beyond the call, if that can be done.
    fn pin(&self) -> Option<Self::Pinned>;
}

/// What a read returns. It never changes.
pub enum Contents {
    InPlace(Deferred<Arc<Storage>>, usize),
    Copied(Deferred<AlignedBytes>, usize),
}

impl Deref for Contents {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::InPlace(storage, len) => {
                &storage.buffer.host_bytes().ok().flatten().expect("checked by the read")[..*len]
            }
            Self::Copied(bytes, len) => &bytes[..*len],
        }
    }
}

impl Storage {
    pub(super) fn place(
        client: &Client,
        device: usize,
        shape: &Shape,
        data: &impl HostData,
    ) -> Result<Self> {
        let (expected, found) = (shape.bytes(), data.len());
        require!(expected == found, "{shape} takes {expected} bytes, but the data has {found}");

        let shareable = client.on_host && !shape.element().is_packed() && !data.is_empty();
        let aligned = data.as_ptr().addr().is_multiple_of(HOST_ALIGNMENT);
        if let Some(pinned) = (shareable && aligned).then(|| data.pin()).flatten() {
            let buffer = pjrt::Buffer::adopt(&client.pjrt, client.device(device)?, shape, pinned)?;
            return Ok(Self { buffer, borrowed: true });
        }
        Self::copy_of(client, device, shape, data)
    }

    fn copy_of(client: &Client, device: usize, shape: &Shape, data: &[u8]) -> Result<Self> {
        let (pjrt, device) = (&client.pjrt, client.device(device)?);
        let buffer = if shape.element().is_packed() {
            let mut elements = AlignedBytes::new(shape.unpacked_bytes())?;
            packing::unpack(data, shape.element().bits, &mut elements);
            pjrt::Buffer::copy_from(pjrt, device, shape, &elements)
        } else if client.on_host && data.len() > PLUGIN_COPY_LIMIT {
            pjrt::Buffer::adopt(pjrt, device, shape, AlignedBytes::copy_of(data)?)
        } else {
            pjrt::Buffer::copy_from(pjrt, device, shape, data)
        };
        buffer.map(Self::from)
    }
}

impl Buffer {
    pub fn place(
        client: &Arc<Client>,
        device: usize,
        shape: Shape,
        data: &impl HostData,
    ) -> Result<Self> {
        let storage = Storage::place(client, device, &shape, data)?;
        Ok(Self::new(client, device, shape.into(), storage))
    }

    pub fn from_file(
        client: &Arc<Client>,
        device: usize,
        shape: Shape,
        path: &Path,
        offset: u64,
    ) -> Result<Self> {
        let target = client.device(device)?;
        let bytes = read_file(path, offset, &shape)?;
        let storage = if client.on_host && !shape.element().is_packed() {
            pjrt::Buffer::adopt(&client.pjrt, target, &shape, bytes)?.into()
        } else {
            Storage::copy_of(client, device, &shape, &bytes)?
        };
        Ok(Self::new(client, device, shape.into(), storage))
    }

    /// The first `limit` bytes where they lie, or `None` if reading takes a copy.
    pub fn read_in_place(&self, limit: usize) -> Result<Option<Contents>> {
        if !self.client.on_host || self.shape().element().is_packed() {
            return Ok(None);
        }
        let storage = Deferred::new(self.storage_for("read")?);
        let whole =
            storage.buffer.host_bytes()?.is_some_and(|all| all.len() == self.shape().bytes());
        Ok(whole.then(|| Contents::InPlace(storage, limit.min(self.shape().bytes()))))
    }

    /// The first `limit` bytes.
    pub fn read(&self, limit: usize) -> Result<Contents> {
        if let Some(contents) = self.read_in_place(limit)? {
            return Ok(contents);
        }
        let (shape, storage) = (self.shape(), self.storage_for("read")?);
        let mut bytes = AlignedBytes::new(shape.unpacked_bytes())?;
        storage.buffer.copy_into(shape, &mut bytes)?;
        if shape.element().is_packed() {
            packing::pack(&mut bytes, shape.element().bits);
        }
        Ok(Contents::Copied(Deferred::new(bytes), limit.min(shape.bytes())))
    }

    pub fn copy_to(&self, client: &Arc<Client>, device: usize) -> Result<Self> {
        let (source, target) = (self.storage_for("copy_to_device")?, client.device(device)?);
        let direct =
            Arc::ptr_eq(client, &self.client) && device != self.device() && !client.on_host;
        let storage = if direct {
            source.buffer.copy_to(target)?.into()
        } else {
            Storage::copy_of(client, device, self.shape(), &self.read(usize::MAX)?)?
        };
        Ok(Self::new(client, device, self.shape().clone(), storage))
    }

    fn storage_for(&self, operation: &str) -> Result<Arc<Storage>> {
        self.storage().ok_or_else(|| Error::Deleted(operation.into()))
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
