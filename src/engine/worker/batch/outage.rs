//! How long a worker waits for a sink that is down, and when it gives a batch up.

use std::time::Duration;

use super::BatchRules;
use crate::engine::lifecycle::ctl::State;
use crate::sys::runtime::Runtime;
use crate::sys::time::nanos;

/// Without a least pause, a driver's clock would never reach the end of the retries.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

/// The default is a sink that is up.
#[derive(Default)]
pub(super) struct Outage {
    /// How many calls have failed in a row.
    failures: u32,
    next_call: u64,
    /// When the retries end, once they have begun.
    gives_up_at: Option<u64>,
    /// Whether the first closed batch has failed already.
    is_retrying: bool,
}

impl Outage {
    #[inline]
    pub(super) fn next_call(&self) -> u64 {
        self.next_call
    }

    pub(super) fn is_retrying(&self) -> bool {
        self.is_retrying
    }

    /// Notes a failed call, and says whether to retry what is left of its batch, if it `has_tasks`.
    #[must_use]
    pub(super) fn note_failure<T>(
        &mut self,
        rules: &BatchRules<T>,
        clock: &Runtime,
        state: State,
        has_tasks: bool,
    ) -> bool {
        let now = clock.now();
        let pause = (rules.pause)(self.failures, clock.random()).max(SHORTEST_PAUSE);
        self.failures = self.failures.saturating_add(1);
        self.next_call = now.saturating_add(nanos(pause));
        let limit = *(self.gives_up_at).get_or_insert(now.saturating_add(nanos(rules.retry_for)));
        self.is_retrying = has_tasks && now < limit && state < State::Stop;
        if self.is_retrying {
            self.next_call = self.next_call.min(limit);
        } else if state == State::Running {
            // The batches of a closing pool share one limit, or a long queue would keep it for hours.
            self.gives_up_at = None;
        }
        self.is_retrying
    }
}
