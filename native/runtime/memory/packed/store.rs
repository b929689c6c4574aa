//! All the packed copies of one client, with entries for each buffer that has been asked for.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use slab::Slab;

use super::arena::Arena;
use crate::runtime::cleanup;
use crate::runtime::memory::AlignedBytes;
use exla_compute::memory::{Fill, Form, Keep, Packed, Wanted};

/// Less than this would waste much of its last page, and comes from the allocator.
const LEAST_IN_ARENA: usize = 64 << 10;

#[derive(Default)]
pub struct Store {
    /// Schedulers take this lock too, so no memory is mapped, filled or unmapped under it.
    contents: Mutex<Contents>,
    /// Of all copies, with those that are being filled. It changes under that lock.
    bytes: AtomicUsize,
    arena: Arena,
}

#[derive(Default)]
struct Contents {
    by_buffer: Slab<Vec<Entry>>,
    /// How many times a copy has been asked for.
    clock: u64,
}

/// A form that a buffer has been asked for.
struct Entry {
    form: Form,
    size: usize,
    last_asked: u64,
    copy: Option<Place>,
}

/// Where a copy is put once it is filled.
type Place = Arc<OnceLock<Arc<Packed>>>;

impl Store {
    pub fn bytes(&self) -> usize {
        self.bytes.load(SeqCst)
    }

    /// Drops copies, the longest unused first, until they take no more than `room`.
    pub fn trim(&self, room: usize) {
        let Contents { by_buffer, .. } = &mut *self.contents.lock();
        if self.bytes() <= room {
            return;
        }
        let entries = by_buffer.iter_mut().flat_map(|(_, entries)| entries);
        let mut kept: Vec<_> = entries.filter(|entry| entry.copy.is_some()).collect();
        kept.sort_unstable_by_key(|entry| entry.last_asked);
        for entry in kept {
            if self.bytes() > room {
                entry.discard(self);
            }
        }
    }

    /// Gives all memory back to the system, but for the copies that kernels are reading.
    pub fn release(&self) {
        self.trim(0);
        self.arena.release();
    }

    fn make(&self, size: usize, fill: Fill) -> Option<Packed> {
        if size < LEAST_IN_ARENA {
            let mut bytes = AlignedBytes::new(size).ok()?;
            bytes.fill(0);
            fill(&mut bytes);
            return Some(Packed::new(bytes));
        }
        let mut bytes = self.arena.take(size)?;
        fill(&mut bytes);
        Some(Packed::new(bytes))
    }
}

impl Entry {
    fn discard(&mut self, store: &Store) {
        if let Some(copy) = self.copy.take() {
            store.bytes.fetch_sub(self.size, SeqCst);
            cleanup::defer(|| drop(copy));
        }
    }
}

/// The copies of one buffer. They go when it is dropped.
pub struct BufferEntries {
    store: Arc<Store>,
    key: usize,
}

pub enum Answer {
    Kept(Arc<Packed>),
    /// The copy is the asker's to make.
    Make(Claim),
}

impl BufferEntries {
    pub fn new(store: &Arc<Store>) -> Self {
        Self { store: store.clone(), key: store.contents.lock().by_buffer.insert(Vec::new()) }
    }

    /// `room` says how much all copies may take. It is read under the lock, so that
    /// a buffer that is made meanwhile is either counted in it, or trims the store afterwards.
    pub fn ask(&self, wanted: Wanted, room: impl FnOnce() -> usize) -> Option<Answer> {
        let Wanted { form, keep, size } = wanted;
        let Contents { by_buffer, clock } = &mut *self.store.contents.lock();
        let entries = &mut by_buffer[self.key];
        let seen = entries.iter().position(|entry| (entry.form, entry.size) == (form, size));
        let index = seen.unwrap_or_else(|| {
            entries.push(Entry { form, size, last_asked: 0, copy: None });
            entries.len() - 1
        });
        let entry = &mut entries[index];
        *clock += 1;
        entry.last_asked = *clock;
        if let Some(place) = &entry.copy {
            return place.get().cloned().map(Answer::Kept);
        }
        let due = seen.is_some() || keep == Keep::AtOnce;
        (due && size <= room().saturating_sub(self.store.bytes())).then(|| {
            self.store.bytes.fetch_add(size, SeqCst);
            let place = entry.copy.insert(Place::default()).clone();
            Answer::Make(Claim { store: self.store.clone(), place, size })
        })
    }
}

impl Drop for BufferEntries {
    fn drop(&mut self) {
        let Contents { by_buffer, .. } = &mut *self.store.contents.lock();
        by_buffer.remove(self.key).iter_mut().for_each(|entry| entry.discard(&self.store));
    }
}

/// Reservation for a copy. If its entry is discarded meanwhile, the copy serves its maker alone.
pub struct Claim {
    store: Arc<Store>,
    place: Place,
    size: usize,
}

impl Claim {
    pub fn make(self, fill: Fill) -> Option<Arc<Packed>> {
        let copy = Arc::new(self.store.make(self.size, fill)?);
        Some(self.place.get_or_init(|| copy).clone())
    }
}

/// Gives the room back if the system had no memory, or the filling panicked.
impl Drop for Claim {
    fn drop(&mut self) {
        if self.place.get().is_none() {
            let Contents { by_buffer, .. } = &mut *self.store.contents.lock();
            let entries = by_buffer.iter_mut().flat_map(|(_, entries)| entries);
            entries
                .filter(|entry| entry.copy.as_ref().is_some_and(|p| Arc::ptr_eq(p, &self.place)))
                .for_each(|entry| entry.discard(&self.store));
        }
    }
}
