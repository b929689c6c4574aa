//! The memory behind a buffer. It is made on one lane, and the others see it through views.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::sharing::Allocation;
use super::{AlignedBytes, Promise, packing};
use crate::error::{Error, Result};
use crate::pjrt::{self, HOST_ALIGNMENT, HostMemory, Shape};
use crate::runtime::engine::{Lane, LaneId, Role};

/// Up to this size the plugin copies on the calling thread, which beats lending it a block.
const PLUGIN_COPY_LIMIT: usize = 64 << 10;

/// Bytes that a caller wants on a device.
pub trait HostData: Deref<Target = [u8]> {
    type Pinned: HostMemory;

    /// Keeps these very bytes alive beyond the call, if that can be done.
    fn pin(&self) -> Option<Self::Pinned>;
}

pub struct Storage {
    /// Declared, so dropped, before the memory that they point into.
    views: Mutex<Vec<(LaneId, Arc<pjrt::Buffer>)>>,
    memory: Memory,
    lane: LaneId,
    pub(super) is_result: bool,
    /// Where the plugin's buffer lies on the host. To ask takes longer than a tiny operation.
    span: OnceLock<(usize, usize)>,
}

enum Memory {
    Plugin(pjrt::Buffer, Origin),
    /// Most results of direct operations never reach the plugin, so it is not told of them.
    Host(HostBytes),
    /// The buffer and its lane come later.
    Promised(Arc<Promise>, Box<OnceLock<(pjrt::Buffer, LaneId)>>),
}

/// They never change: a storage that is lent cannot be donated, or be given a pointer.
pub enum HostBytes {
    Own(AlignedBytes),
    Lent(Arc<Storage>),
}

impl HostBytes {
    pub fn into_own(self) -> Result<AlignedBytes> {
        match self {
            Self::Own(bytes) => Ok(bytes),
            lent => AlignedBytes::copy_of(&lent),
        }
    }
}

impl Deref for HostBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Own(bytes) => bytes,
            Self::Lent(storage) => storage.host_bytes().ok().flatten().expect("lent on the host"),
        }
    }
}

/// Whose memory a buffer of the plugin has. A program may overwrite only the buffer's own.
enum Origin {
    Own,
    Binary,
    /// In another memory space than the one where programs look.
    OtherSpace,
    /// Memory that has a pointer, through which it may change at any time.
    Shared(Arc<Allocation>),
}

impl Storage {
    pub(super) fn new(lane: Lane, buffer: pjrt::Buffer) -> Self {
        Self::with_origin(Origin::Own, lane, buffer)
    }

    fn with_origin(origin: Origin, lane: Lane, buffer: pjrt::Buffer) -> Self {
        Self::of(Memory::Plugin(buffer, origin), lane.id())
    }

    pub(super) fn of_host_bytes(bytes: HostBytes) -> Self {
        Self::of(Memory::Host(bytes), (Role::Compute, 0))
    }

    fn of(memory: Memory, lane: LaneId) -> Self {
        let (views, span) = Default::default();
        Self { views, memory, lane, is_result: false, span }
    }

    pub fn result(lane: Lane, buffer: pjrt::Buffer) -> Self {
        Self { is_result: true, ..Self::new(lane, buffer) }
    }

    pub fn promised(promise: Arc<Promise>) -> Self {
        let memory = Memory::Promised(promise, Box::default());
        Self { is_result: true, ..Self::of(memory, (Role::Compute, 0)) }
    }

    pub fn fulfil(&self, lane: Lane, buffer: pjrt::Buffer) {
        let Memory::Promised(_, place) = &self.memory else { panic!("it has its memory already") };
        place.get_or_init(|| (buffer, lane.id()));
    }

    /// `None` if its contents are there.
    pub fn unkept_promise(&self) -> Option<&Arc<Promise>> {
        let Memory::Promised(promise, _) = &self.memory else { return None };
        promise.check().is_err().then_some(promise)
    }

    pub fn lane(&self) -> LaneId {
        match &self.memory {
            Memory::Promised(_, place) => place.get().map_or(self.lane, |&(_, lane)| lane),
            _ => self.lane,
        }
    }

    pub(super) fn in_other_space(lane: Lane, buffer: pjrt::Buffer) -> Self {
        Self::with_origin(Origin::OtherSpace, lane, buffer)
    }

    pub fn is_in_other_space(&self) -> bool {
        matches!(self.memory, Memory::Plugin(_, Origin::OtherSpace))
    }

    pub fn is_own(&self) -> bool {
        matches!(self.memory, Memory::Plugin(_, Origin::Own) | Memory::Promised(..))
    }

    pub(super) fn shares_binary(&self) -> bool {
        matches!(self.memory, Memory::Plugin(_, Origin::Binary))
    }

    /// What it is a view of, if it has a pointer.
    pub(super) fn allocation(&self) -> Option<&Arc<Allocation>> {
        if let Memory::Plugin(_, Origin::Shared(allocation)) = &self.memory {
            Some(allocation)
        } else {
            None
        }
    }

    /// Whether freeing it frees no more than its own bytes.
    pub(super) fn holds_nothing_else(&self) -> bool {
        let owner = self.lender().map_or(self, |lender| lender);
        owner.is_own() || matches!(owner.memory, Memory::Host(_))
    }

    /// The storage whose bytes this one has under another shape or type.
    pub(super) fn lender(&self) -> Option<&Arc<Self>> {
        if let Memory::Host(HostBytes::Lent(lender)) = &self.memory { Some(lender) } else { None }
    }

    pub(super) fn plugin_buffer(&self) -> Option<&pjrt::Buffer> {
        match &self.memory {
            Memory::Plugin(buffer, _) => Some(buffer),
            Memory::Promised(_, place) => place.get().map(|(buffer, _)| buffer),
            Memory::Host(_) => None,
        }
    }

    /// The plugin has none for a run that it has not begun, or for the result of a direct operation.
    pub fn buffer(&self) -> Result<&pjrt::Buffer> {
        self.plugin_buffer().ok_or(Error::Pending)
    }

    /// Whether a run has consumed it.
    pub fn is_deleted(&self) -> bool {
        self.plugin_buffer().is_some_and(pjrt::Buffer::is_deleted)
    }

    /// Its bytes where they lie, if that is on the host.
    pub(super) fn host_bytes(&self) -> Result<Option<&[u8]>> {
        match &self.memory {
            Memory::Host(bytes) => Ok(Some(bytes)),
            _ => match self.span.get() {
                // SAFETY: this is what the plugin said below, and a buffer's memory never moves.
                Some(&(address, len)) => Ok(Some(unsafe {
                    std::slice::from_raw_parts(std::ptr::with_exposed_provenance(address), len)
                })),
                None => Ok(self.buffer()?.host_bytes()?.inspect(|bytes| {
                    self.span.get_or_init(|| (bytes.as_ptr().expose_provenance(), bytes.len()));
                })),
            },
        }
    }

    /// A copy, with at least a byte for each element.
    pub(super) fn read_elements(&self, shape: &Shape) -> Result<AlignedBytes> {
        let mut elements = AlignedBytes::new(shape.unpacked_bytes())?;
        match &self.memory {
            Memory::Host(bytes) => elements.copy_from_slice(bytes),
            _ => self.buffer()?.copy_into(shape, &mut elements)?,
        }
        Ok(elements)
    }

    /// The address and length of its bytes on the host, if only a donation can change them.
    pub fn constant_span(&self) -> Option<(usize, usize)> {
        if self.allocation().is_some() {
            return None;
        }
        let bytes = self.host_bytes().ok()?.filter(|bytes| !bytes.is_empty())?;
        Some((bytes.as_ptr().addr(), bytes.len()))
    }

    /// A buffer over the part of `allocation` that starts at `address`.
    pub(super) fn within(
        lane: Lane,
        shape: &Shape,
        allocation: Arc<Allocation>,
        address: usize,
    ) -> Result<Self> {
        allocation.check_holds(lane, address, shape)?;
        // SAFETY: the allocation has that memory, and is dropped after the view.
        let buffer = unsafe { pjrt::Buffer::view(lane.client(), lane.pjrt(), shape, address) }?;
        Ok(Self::with_origin(Origin::Shared(allocation), lane, buffer))
    }

    /// Whether the host can compute on these bytes where they lie.
    pub fn can_share(shape: &Shape, data: &[u8]) -> bool {
        let aligned = data.as_ptr().addr().is_multiple_of(HOST_ALIGNMENT);
        aligned && !shape.dtype().is_sub_byte() && !data.is_empty()
    }

    /// A buffer of the plugin with the same contents, which nothing else can see.
    pub fn duplicate(&self, lane: Lane, shape: &Shape) -> Result<pjrt::Buffer> {
        let client = lane.client();
        let device = lane.pjrt();
        let elements = self.read_elements(shape)?;
        if lane.engine.on_host && !shape.dtype().is_sub_byte() && elements.len() > PLUGIN_COPY_LIMIT
        {
            return pjrt::Buffer::adopt(client, device, shape, elements);
        }
        pjrt::Buffer::copy_from(client, device, shape, &elements)
    }

    pub fn place(lane: Lane, shape: &Shape, data: &impl HostData) -> Result<Self> {
        shape.check_size(data)?;
        let shareable = lane.engine.on_host && Self::can_share(shape, data);
        if let Some(pinned) = shareable.then(|| data.pin()).flatten() {
            let buffer = pjrt::Buffer::adopt(lane.client(), lane.pjrt(), shape, pinned)?;
            return Ok(Self::with_origin(Origin::Binary, lane, buffer));
        }
        Self::copy_of(lane, shape, data)
    }

    pub(super) fn copy_of(lane: Lane, shape: &Shape, data: &[u8]) -> Result<Self> {
        Ok(Self::new(lane, Self::buffer_with(lane, shape, data)?))
    }

    /// A buffer of the plugin that holds a copy of `data`.
    pub(super) fn buffer_with(lane: Lane, shape: &Shape, data: &[u8]) -> Result<pjrt::Buffer> {
        let client = lane.client();
        let device = lane.pjrt();
        if shape.dtype().is_sub_byte() {
            let mut elements = AlignedBytes::new(shape.unpacked_bytes())?;
            packing::unpack(data, shape.dtype().bits(), &mut elements);
            pjrt::Buffer::copy_from(client, device, shape, &elements)
        } else if lane.engine.on_host && data.len() > PLUGIN_COPY_LIMIT {
            pjrt::Buffer::adopt(client, device, shape, AlignedBytes::copy_of(data)?)
        } else {
            pjrt::Buffer::copy_from(client, device, shape, data)
        }
    }

    /// What stands for the buffer on another lane; `None` on its own.
    ///
    /// # Safety
    ///
    /// `shape` must be the buffer's, and the view must not be used once the storage is gone.
    pub unsafe fn view(&self, lane: Lane, shape: &Shape) -> Result<Option<Arc<pjrt::Buffer>>> {
        if lane.id() == self.lane() && !matches!(self.memory, Memory::Host(_)) {
            return Ok(None);
        }
        if let Some((_, view)) = self.views.lock().iter().find(|(id, _)| *id == lane.id()) {
            return Ok(Some(view.clone()));
        }
        let viewable = !shape.dtype().is_sub_byte() && shape.bytes() > 0;
        let view = match self.host_bytes()?.filter(|_| viewable) {
            // SAFETY: the caller vouches for the shape and holds the storage, which bars a donation.
            Some(memory) => unsafe {
                pjrt::Buffer::view(lane.client(), lane.pjrt(), shape, memory.as_ptr().addr())
            },
            None => self.duplicate(lane, shape),
        };
        let view = Arc::new(view?);
        self.views.lock().push((lane.id(), view.clone()));
        Ok(Some(view))
    }
}
