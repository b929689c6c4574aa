//! Staying awake for a message that is likely to come soon.

use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

/// Less than going to sleep and being woken takes.
const SPIN: Duration = Duration::from_micros(50);

/// Returns when the channel has a message, or it is time to sleep until it has.
pub fn briefly<T>(channel: &Receiver<T>) {
    let start = Instant::now();
    while channel.is_empty() && start.elapsed() < SPIN {
        std::thread::yield_now();
    }
}
