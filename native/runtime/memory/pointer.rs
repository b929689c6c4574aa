//! Memory that is reached by a pointer, from other code or other processes.
//!
//! A buffer that has a pointer is a view of an [`Allocation`]. Its memory may change at any time,
//! so it is never the memory of a binary, and no program overwrites it.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::sharing::{Allocation, Object, Owner};
use super::{Buffer, Pool, Reservation, Storage};
use crate::cuda::{Driver, Gpu, IPC_HANDLE_SIZE, IpcHandle};
use crate::error::{Error, Result, require};
use crate::os;
use crate::pjrt::{Platform, Shape};
use crate::runtime::engine::Lane;

/// Held while a buffer moves into an allocation, so that two callers get one pointer.
static EXPORTING: Mutex<()> = Mutex::new(());

pub enum Pointer {
    Local(usize),
    /// The name of a shared memory object, or CUDA's handle, which an offset may follow.
    Ipc(Vec<u8>),
}

impl Buffer {
    pub fn local_pointer(&self) -> Result<Pointer> {
        let _one = EXPORTING.lock();
        Ok(Pointer::Local(self.expose()?.1))
    }

    pub fn ipc_pointer(&self, permissions: u32) -> Result<Pointer> {
        let _one = EXPORTING.lock();
        let engine = self.pool.engine()?;
        let lane = engine.lane(self.device(), 0);
        Ok(Pointer::Ipc(match self.pool.platform {
            Platform::Cpu => self.move_to_object(lane, permissions)?,
            Platform::Cuda => self.move_to_exported(lane)?,
            Platform::Rocm | Platform::Other => return Err(no_ipc()),
        }))
    }

    /// # Safety
    ///
    /// A local pointer that no buffer gave must stay valid for as long as the new buffer is used.
    pub unsafe fn from_pointer(
        pool: &Arc<Pool>,
        device: usize,
        shape: Shape,
        pointer: &Pointer,
    ) -> Result<Self> {
        pool.check_device(device)?;
        check_shareable(&shape)?;
        let engine = pool.engine()?;
        let lane = engine.lane(device, 0);
        let (allocation, address) = match (pointer, pool.platform) {
            (&Pointer::Local(address), _) => match Allocation::holding(address) {
                Some(allocation) => (allocation, address),
                None => (foreign(pool.platform, lane, address, &shape)?, address),
            },
            (Pointer::Ipc(name), Platform::Cpu) => {
                let object = Object::open(name)?;
                let extent = object.extent();
                (Allocation::new(lane, extent.clone(), Owner::Object(object))?, extent.start)
            }
            (Pointer::Ipc(handle), Platform::Cuda) => open_cuda(lane, handle)?,
            (Pointer::Ipc(_), Platform::Rocm | Platform::Other) => return Err(no_ipc()),
        };
        let storage = Storage::within(lane, &shape, allocation, address)?;
        Ok(Self::new(&mut Reservation::none(pool), device, shape.into(), storage))
    }

    fn check_exportable(&self) -> Result<()> {
        let is_in_other_space = self.storage_for("to_pointer")?.is_in_other_space();
        require!(
            !is_in_other_space,
            "only a buffer in its device's own memory space has a pointer"
        );
        check_shareable(self.shape())
    }

    /// The buffer's allocation and its address there, if it has one.
    fn shared(&self) -> Result<Option<(Arc<Allocation>, usize)>> {
        let storage = self.storage_for("to_pointer")?;
        let Some(allocation) = storage.allocation() else { return Ok(None) };
        Ok(Some((allocation.clone(), storage.buffer()?.extent()?.start)))
    }

    /// Makes an allocation of the buffer's memory, or of a copy if a binary may be sharing it.
    fn expose(&self) -> Result<(Arc<Allocation>, usize)> {
        let shape = self.shape();
        let engine = self.pool.engine()?;
        self.check_exportable()?;
        let lane = engine.lane(self.device(), 0);
        let view_of = |storage: Arc<Storage>| {
            let extent = dense_extent(&storage, shape)?;
            let allocation = Allocation::new(lane, extent.clone(), Owner::Buffer(storage))?;
            Storage::within(lane, shape, allocation, extent.start)
        };
        self.slot.replace(|storage| {
            let unseen = !self.pool.on_host || Arc::strong_count(storage) == 1;
            (storage.is_own() && unseen).then(|| view_of(storage.clone())).transpose()
        })?;
        loop {
            if let Some(shared) = self.shared()? {
                return Ok(shared);
            }
            let view = view_of(Storage::copy_of(lane, shape, &self.read(usize::MAX)?)?.into())?;
            self.slot.replace(|_| Ok(Some(view)))?;
        }
    }

    /// Returns the name of the shared memory object that the buffer is then a view of.
    fn move_to_object(&self, lane: Lane, permissions: u32) -> Result<Vec<u8>> {
        self.check_exportable()?;
        if let Some((allocation, address)) = self.shared()? {
            let object = allocation.object().filter(|object| object.extent().start == address);
            let object = object.ok_or_else(cannot_move)?;
            object.permit(permissions)?;
            return Ok(object.name());
        }
        let object = Object::create(&self.read(usize::MAX)?, permissions)?;
        let name = object.name();
        let extent = object.extent();
        let allocation = Allocation::new(lane, extent.clone(), Owner::Object(object))?;
        let view = Storage::within(lane, self.shape(), allocation, extent.start)?;
        self.slot.replace(|_| Ok(Some(view))).map(|()| name)
    }

    /// Returns CUDA's handle of the allocation that the buffer is then a view of.
    fn move_to_exported(&self, lane: Lane) -> Result<Vec<u8>> {
        self.check_exportable()?;
        if let Some((allocation, address)) = self.shared()? {
            let handle = allocation.cuda_handle_at(address).ok_or_else(cannot_move)?;
            return Ok(handle.to_vec());
        }
        let storage = self.storage_for("to_pointer")?;
        let source = dense_extent(&storage, self.shape())?;
        // SAFETY: the buffer is ready, and a donation does not overwrite storage that is held.
        let exported = unsafe { gpu(lane)?.export(source) }?;
        let handle = exported.handle.0.to_vec();
        let extent = exported.extent.clone();
        let allocation = Allocation::new(lane, extent.clone(), Owner::Exported(exported))?;
        let view = Storage::within(lane, self.shape(), allocation, extent.start)?;
        self.slot.replace(|_| Ok(Some(view))).map(|()| handle)
    }
}

/// Moving a buffer would cut it off from those who share its memory already.
fn cannot_move() -> Error {
    let remedy = "copy it first, or ask for the :ipc pointer first";
    Error::Argument(format!("the buffer has a :local pointer: {remedy}"))
}

fn dense_extent(storage: &Storage, shape: &Shape) -> Result<Range<usize>> {
    let extent = storage.buffer()?.extent()?;
    require!(extent.len() == shape.bytes(), "the device does not keep {shape} densely");
    Ok(extent)
}

fn check_shareable(shape: &Shape) -> Result<()> {
    require!(shape.bytes() > 0, "{shape} holds no data, so it has no pointer");
    require!(!shape.dtype().is_sub_byte(), "{shape} has no pointer: its elements share bytes");
    Ok(())
}

/// Memory of other code, checked as far as the platform can tell.
fn foreign(
    platform: Platform,
    lane: Lane,
    address: usize,
    shape: &Shape,
) -> Result<Arc<Allocation>> {
    let wanted = address..address.saturating_add(shape.bytes());
    let extent = match platform {
        Platform::Cpu => check_readable(&wanted).map(|()| wanted)?,
        Platform::Cuda => gpu(lane)?.allocation(address)?,
        Platform::Rocm | Platform::Other => wanted,
    };
    Allocation::new(lane, extent, Owner::Foreign)
}

/// Where the system cannot tell, only the null pointer is refused.
fn check_readable(wanted: &Range<usize>) -> Result<()> {
    let address = wanted.start;
    let len = wanted.len();
    let readable = os::is_readable(wanted).unwrap_or(address != 0);
    require!(readable, "this process has no {len} readable bytes at the pointer {address:#x}");
    Ok(())
}

fn open_cuda(lane: Lane, bytes: &[u8]) -> Result<(Arc<Allocation>, usize)> {
    let (handle, offset) = match bytes.split_first_chunk::<IPC_HANDLE_SIZE>() {
        Some((handle, [])) => (handle, 0),
        Some((handle, offset)) if offset.len() == size_of::<usize>() => {
            (handle, usize::from_le_bytes(offset.try_into().expect("of that length")))
        }
        _ => return Err(Error::Cuda("unable to get pointer for IPC handle: wrong size".into())),
    };
    // The driver does not open a handle in the process that made it.
    if let Some((ours, start)) = Allocation::with_cuda_handle(handle) {
        return Ok((ours, start.saturating_add(offset)));
    }
    let mapping = gpu(lane)?.open(IpcHandle(*handle))?;
    let extent = gpu(lane)?.allocation(mapping.start)?;
    let address = mapping.start.saturating_add(offset);
    Ok((Allocation::new(lane, extent, Owner::Cuda(mapping))?, address))
}

fn gpu(lane: Lane) -> Result<Gpu> {
    Ok(Gpu(Driver::get()?, lane.pjrt().hardware_id))
}

fn no_ipc() -> Error {
    Error::Argument(":ipc pointers work only on the CPU and on CUDA, not with this plugin".into())
}
