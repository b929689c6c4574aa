//! When a profiled program passed each of its marks.

use std::collections::BTreeMap;
use std::time::Instant;

/// A long loop would otherwise fill the memory.
const MOST_EVENTS: usize = 100_000;

#[derive(Default)]
pub struct Timeline {
    /// The first mark's time, and the latest one's nanoseconds since then.
    clock: Option<(Instant, u64)>,
    /// For each mark, how often it was passed, and the nanoseconds in all since the marks before it.
    pub totals: BTreeMap<i64, (u64, u64)>,
    /// The first marks, each with its nanoseconds since the very first.
    pub events: Vec<(i64, u64)>,
}

impl Timeline {
    pub fn pass(&mut self, mark: i64) {
        let (start, latest) = self.clock.get_or_insert_with(|| (Instant::now(), 0));
        let now = start.elapsed().as_nanos() as u64;
        let (count, total) = self.totals.entry(mark).or_default();
        *count += 1;
        *total += now - std::mem::replace(latest, now);
        if self.events.len() < MOST_EVENTS {
            self.events.push((mark, now));
        }
    }
}
