//! The packed copies of one buffer. No address leads to them, so another that reuses its memory
//! cannot find them.

use std::sync::Arc;

use parking_lot::Mutex;

use super::store::{Answer, BufferEntries, Store};
use exla_compute::memory::{Fill, Packed, Wanted};

#[derive(Default)]
pub struct Copies(Mutex<State>);

#[derive(Default)]
enum State {
    #[default]
    Unasked,
    Open(BufferEntries),
    Closed,
}

impl Copies {
    /// `room` says how much all the copies in `store` may take.
    pub fn get(
        &self,
        store: &Arc<Store>,
        room: impl FnOnce() -> usize,
        wanted: Wanted,
        fill: Fill,
    ) -> Option<Arc<Packed>> {
        let mut state = self.0.lock();
        if matches!(*state, State::Unasked) {
            *state = State::Open(BufferEntries::new(store));
        }
        let State::Open(entries) = &*state else { return None };
        let answer = entries.ask(wanted, room)?;
        drop(state);
        match answer {
            Answer::Kept(copy) => Some(copy),
            Answer::Make(claim) => claim.make(fill),
        }
    }

    /// Drops them, and makes no more: the buffer is about to go, or to change.
    pub fn close(&self) {
        *self.0.lock() = State::Closed;
    }

    /// The buffer has stayed as it was after all.
    pub fn reopen(&self) {
        *self.0.lock() = State::Unasked;
    }
}
