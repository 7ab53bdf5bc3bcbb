//! How long workers have been in their calls. Only those who ask read the clock.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::WorkerStats;

/// When each call that was under way at the last look was first seen, by its worker and number.
#[derive(Default)]
pub(super) struct Calls(Mutex<BTreeMap<(usize, u64), Instant>>);

impl Calls {
    /// The longest that any of `workers` has been seen in the call that it is in.
    pub(super) fn longest(&self, workers: &[WorkerStats], now: Instant) -> Duration {
        let mut seen = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let in_call = workers.iter().filter(|worker| worker.in_call);
        *seen = in_call
            .map(|worker| (worker.index, worker.calls))
            .map(|call| (call, seen.get(&call).copied().unwrap_or(now)))
            .collect();
        let earliest = seen.values().min();
        earliest.map_or(Duration::ZERO, |&since| now - since)
    }
}
