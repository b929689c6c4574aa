//! A device's two queues, bounded in bytes.
//!
//! Nothing here waits. An attempt that cannot succeed yet leaves a waiter behind, which is woken
//! to try again. So a process waits in `receive`, and data stays in the queue until it is handed over.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::{Incoming, Outgoing};
use crate::error::{Error, Result, require};
use crate::pjrt::Shape;

/// What an entry is counted as beyond its data, so that empty ones are bounded too.
const OVERHEAD: usize = 256;

pub trait Waiter: Send {
    fn wake(&self);
    fn is_alive(&self) -> bool;
}

pub struct Feeds {
    /// An entry is all the values of one operation.
    infeed: Feed<Vec<Incoming>>,
    outfeed: Feed<Outgoing>,
}

impl Feeds {
    pub fn new(capacity: usize) -> Self {
        Self { infeed: Feed::new(capacity), outfeed: Feed::new(capacity) }
    }

    /// Returns false, as the other attempts do, if the waiter has been left behind.
    pub fn try_feed(&self, values: Vec<Incoming>, waiter: impl Waiter + 'static) -> Result<bool> {
        let bytes = values.iter().map(|value| value.shape.bytes()).sum();
        self.infeed.attempt(waiter, |queue| {
            Ok((!queue.is_full()).then(|| queue.push(values, bytes)).is_some())
        })
    }

    /// `check` is called under the lock, so a run that has ended takes nothing fed after its end.
    pub fn try_consume(
        &self,
        waiter: impl Waiter + 'static,
        check: impl FnOnce() -> Result<()>,
    ) -> Result<Option<Vec<Incoming>>> {
        let mut values = None;
        self.infeed.attempt(waiter, |queue| {
            values = check().map(|()| queue.pop())?;
            Ok(values.is_some())
        })?;
        Ok(values)
    }

    /// Takes all of `values`, or none.
    pub fn try_produce(
        &self,
        values: &mut Vec<Outgoing>,
        waiter: impl Waiter + 'static,
        check: impl FnOnce() -> Result<()>,
    ) -> Result<bool> {
        self.outfeed.attempt(waiter, |queue| {
            check()?;
            let fits = !queue.is_full();
            for value in values.extract_if(.., |_| fits) {
                let bytes = value.shape.bytes();
                queue.push(value, bytes);
            }
            Ok(fits)
        })
    }

    /// Hands over the values that are there, up to one for each shape, and returns how many.
    /// With `all_at_once` it waits for all of them, unless they do not fit in the queue.
    pub fn try_drain(
        &self,
        shapes: &[Shape],
        all_at_once: bool,
        waiter: impl Waiter + 'static,
        hand_over: impl FnMut(Outgoing),
    ) -> Result<usize> {
        let mut count = 0;
        self.outfeed.attempt(waiter, |queue| {
            for (expected, (Outgoing { shape, .. }, _)) in shapes.iter().zip(&queue.entries) {
                require!(
                    shape == expected,
                    "expected {expected} from the outfeed, but the program sent {shape}"
                );
            }
            if !all_at_once || queue.entries.len() >= shapes.len() || queue.is_full() {
                count = queue.entries.len().min(shapes.len());
            }
            std::iter::from_fn(|| queue.pop()).take(count).for_each(hand_over);
            Ok(count > 0)
        })?;
        Ok(count)
    }

    pub fn close(&self) {
        self.infeed.close();
        self.outfeed.close();
    }
}

/// `None` once it is closed.
struct Feed<T>(Mutex<Option<Queue<T>>>);

struct Queue<T> {
    entries: VecDeque<(T, usize)>,
    bytes: usize,
    capacity: usize,
    waiters: Vec<Box<dyn Waiter>>,
}

impl<T> Feed<T> {
    fn new(capacity: usize) -> Self {
        let queue = Queue { entries: VecDeque::new(), bytes: 0, capacity, waiters: Vec::new() };
        Self(Mutex::new(Some(queue)))
    }

    /// `change` returns whether it has changed the queue.
    fn attempt(
        &self,
        waiter: impl Waiter + 'static,
        change: impl FnOnce(&mut Queue<T>) -> Result<bool>,
    ) -> Result<bool> {
        let mut guard = self.0.lock();
        let queue = guard.as_mut().ok_or(Error::Stopped)?;
        if !change(queue)? {
            // Or the dead would pile up at a queue that never changes.
            if queue.waiters.len() == queue.waiters.capacity() {
                queue.waiters.retain(|waiter| waiter.is_alive());
            }
            queue.waiters.push(Box::new(waiter));
            return Ok(false);
        }
        let waiters = std::mem::take(&mut queue.waiters);
        drop(guard);
        waiters.iter().for_each(|waiter| waiter.wake());
        Ok(true)
    }

    fn close(&self) {
        let queue = self.0.lock().take();
        queue.iter().flat_map(|queue| &queue.waiters).for_each(|waiter| waiter.wake());
    }
}

impl<T> Queue<T> {
    /// The last entry may overshoot, so that one of any size gets its turn.
    fn is_full(&self) -> bool {
        self.bytes >= self.capacity
    }

    fn push(&mut self, entry: T, bytes: usize) {
        self.bytes += bytes + OVERHEAD;
        self.entries.push_back((entry, bytes + OVERHEAD));
    }

    fn pop(&mut self) -> Option<T> {
        let (entry, bytes) = self.entries.pop_front()?;
        self.bytes -= bytes;
        Some(entry)
    }
}
