//! What a run owes to a caller who has its results already.

use std::sync::{Arc, Weak};

use crate::error::Error;
use crate::pjrt::{self, Shape};
use crate::runtime::engine::Lane;
use crate::runtime::memory::{Buffer, Promise, Reservation, Stage, Storage};

/// It keeps nothing alive, so that dropping the results cancels the run, and donating them copies nothing.
pub struct Resolver {
    /// What a failure calls the run.
    name: String,
    promise: Weak<Promise>,
    /// Those of one device after another.
    results: Vec<Weak<Storage>>,
}

impl Resolver {
    pub fn new(name: String, promise: &Arc<Promise>) -> Self {
        Self { name, promise: Arc::downgrade(promise), results: Vec::new() }
    }

    /// The next result, as yet without contents.
    pub fn result(
        &mut self,
        reservation: &mut Reservation,
        device: usize,
        shape: &Arc<Shape>,
    ) -> Buffer {
        let promise = self.promise.upgrade().expect("held until the run is queued");
        let buffer = Buffer::new(reservation, device, shape.clone(), Storage::promised(promise));
        self.results
            .push(buffer.slot.storage().as_ref().map_or_else(|_| Weak::new(), Arc::downgrade));
        buffer
    }

    pub fn hand_over(&self, lanes: &[Lane], outputs: pjrt::Few<pjrt::Buffer>) {
        let count = outputs.len() / lanes.len();
        for (n, (result, output)) in self.results.iter().zip(outputs).enumerate() {
            result.upgrade().inspect(|storage| storage.fulfil(lanes[n / count], output));
        }
        self.promise.upgrade().inspect(|promise| promise.advance(Stage::Launched));
    }

    pub fn settle(&self, failure: Option<&Error>) {
        self.promise.upgrade().inspect(|promise| match failure {
            Some(error) => promise.fail(&self.name, error),
            None => promise.advance(Stage::Settled),
        });
    }
}
