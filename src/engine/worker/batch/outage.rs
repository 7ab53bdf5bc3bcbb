//! How long a worker waits for a sink that is down, and when it gives a batch up.

use std::time::Duration;

use super::BatchRules;
use crate::engine::lifecycle::ctl::Snapshot;
use crate::engine::lifecycle::shutdown::GRACE;
use crate::sys::runtime::Runtime;
use crate::sys::time::{NEVER, nanos};

/// Without a least pause, a driver's clock would never reach the end of the retries.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

/// The default is a sink that is up.
#[derive(Default)]
pub(super) struct Outage {
    /// How many calls have failed in a row.
    failures: u32,
    /// When the back-off ends, and the time before which the sink has asked not to be called.
    backs_off_until: u64,
    barred_until: u64,
    /// When the batch that is being retried first failed. Time spent paused is added to it.
    since: Option<u64>,
    paused_at: Option<u64>,
    /// When the worker first saw the sink down in a pool that is closing.
    closing_since: Option<u64>,
    is_retrying: bool,
    /// Whether all of that batch is in a store, so that `retry_for` does not limit it.
    pub(super) is_stored: bool,
}

impl Outage {
    /// Follows the pool's state. It reads the clock only at a change.
    #[inline]
    pub(super) fn watch(&mut self, ctl: Snapshot, clock: &Runtime) {
        if self.failures == 0 {
            return;
        }
        if ctl.is_paused() {
            self.paused_at.get_or_insert_with(|| clock.now());
        } else if let Some(paused_at) = self.paused_at.take() {
            self.since = self.since.map(|since| since + (clock.now() - paused_at));
        }
        if !ctl.is_running() {
            self.closing_since.get_or_insert_with(|| clock.now());
        }
    }

    fn gives_up_at<T>(&self, rules: &BatchRules<T>) -> u64 {
        let (since, span) = match rules.retry_for {
            Some(span) => (self.since, span),
            None => (self.closing_since, GRACE),
        };
        (since.filter(|_| !self.is_stored)).map_or(NEVER, |since| since.saturating_add(nanos(span)))
    }

    pub(super) fn is_on(&self) -> bool {
        self.failures > 0
    }

    /// When a batch that is filling could be sent.
    pub(super) fn earliest_call(&self) -> u64 {
        self.backs_off_until.max(self.barred_until)
    }

    /// When to call the sink, or `None` if it would not take the batch in time.
    pub(super) fn next_call<T>(&self, rules: &BatchRules<T>) -> Option<u64> {
        let patience = self
            .closing_since
            .map_or(NEVER, |since| since + nanos(GRACE));
        let limit = self.gives_up_at(rules);
        let backs_off_until = match (self.is_retrying, self.closing_since) {
            (true, _) => self.backs_off_until.min(limit),
            (false, None) => self.backs_off_until,
            // The batches of a closing pool get one call each, however long the outage has been.
            (false, Some(_)) => 0,
        };
        (self.barred_until <= limit.min(patience)).then(|| backs_off_until.max(self.barred_until))
    }

    pub(super) fn note_failure<T>(
        &mut self,
        rules: &BatchRules<T>,
        clock: &Runtime,
        wait: Duration,
    ) {
        let pause = (rules.pause)(self.failures, clock.random()).max(SHORTEST_PAUSE);
        self.failures = self.failures.saturating_add(1);
        self.backs_off_until = clock.after(pause);
        self.barred_until = if wait.is_zero() { 0 } else { clock.after(wait) };
        self.since.get_or_insert_with(|| clock.now());
        self.is_retrying = true;
    }

    pub(super) fn may_retry<T>(&self, rules: &BatchRules<T>, clock: &Runtime) -> bool {
        !clock.has_come(self.gives_up_at(rules))
    }

    /// How many times over the batch has been failing for `span`.
    pub(super) fn spans(&self, span: Duration, clock: &Runtime) -> usize {
        let age = self
            .since
            .map_or(0, |since| clock.now().saturating_sub(since));
        let spans = age.checked_div(nanos(span)).unwrap_or(u64::MAX);
        usize::try_from(spans).unwrap_or(usize::MAX)
    }

    /// The batch has gone, and the sink is still down.
    pub(super) fn forget_batch(&mut self) {
        (self.is_retrying, self.is_stored) = (false, false);
        // The batches of a closing pool share one limit, or a long queue would keep it for hours.
        self.since = self.since.filter(|_| self.closing_since.is_some());
    }
}
