//! One look at a pool, as plain data.

use std::time::{Duration, Instant};

use crate::{Latency, Remote, State, Stats};

#[derive(Clone, Debug, Default)]
pub(super) struct Sample {
    /// The time since the watch began.
    pub(super) at: Duration,
    pub(super) closing: bool,
    pub(super) stats: Stats,
    /// The watched quantile of the waits since the last sample, if there were any.
    pub(super) wait: Option<Duration>,
    /// The calls that workers are in, sorted.
    pub(super) calls: Vec<Call>,
    /// How many workers cannot take a task. [`Sample::count_occupied`] adds those in long calls.
    pub(super) occupied: usize,
}

/// One call of a handler's method.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Call {
    pub(super) worker: usize,
    pub(super) number: u64,
    pub(super) is_task: bool,
}

impl Sample {
    /// A worker that polls an idle hook is always in some call, and is free. So a call without a
    /// task counts only if it was already under way at the `last` sample.
    pub(super) fn count_occupied(&mut self, last: &Self) {
        let holds_worker = |call: &&Call| call.is_task || last.calls.binary_search(call).is_ok();
        let held = self.calls.iter().filter(holds_worker).count();
        self.occupied = held.max(self.occupied);
    }

    /// Whether tasks are queued, in feeds too, and only a free worker is lacking.
    pub(super) fn has_backlog(&self) -> bool {
        !self.stats.paused && self.stats.queued > 0 && self.occupied >= self.stats.workers.max(1)
    }

    /// Whether a pool that refused a task with `depth` queued would refuse it again.
    pub(super) fn is_still_full(&self, depth: Option<usize>) -> bool {
        let stats = &self.stats;
        let shared = stats.queued.saturating_sub(stats.feed_queued);
        // Bytes, reserves and feeds fill a pool below its capacity.
        let has_no_room = stats.capacity.is_some_and(|capacity| shared >= capacity)
            || depth.is_some_and(|depth| depth > 0 && stats.queued >= depth);
        has_no_room && (stats.paused || self.occupied >= stats.max)
    }

    /// How many tasks have ever started.
    pub(super) fn started(&self) -> u64 {
        let stats = &self.stats;
        stats.completed + stats.panicked + stats.failed + stats.running as u64
    }
}

/// Takes samples of one pool.
pub(super) struct Sampler {
    pub(super) pool: Remote,
    began: Instant,
    /// The watched quantile, and the latency at the last sample.
    waits: Option<(f64, Latency)>,
}

impl Sampler {
    pub(super) fn new(pool: Remote, quantile: Option<f64>) -> Self {
        Self {
            waits: quantile.map(|quantile| (quantile, pool.latency())),
            began: pool.now(),
            pool,
        }
    }

    pub(super) fn take(&mut self) -> Sample {
        let wait = self.waits.as_mut().and_then(|(quantile, latest)| {
            let earlier = std::mem::replace(latest, self.pool.latency());
            latest.since(&earlier).wait().quantile(*quantile)
        });
        let workers = self.pool.workers();
        let in_call = workers.iter().filter(|worker| worker.in_call);
        let calls = in_call.map(|worker| Call {
            worker: worker.index,
            number: worker.calls,
            is_task: worker.busy,
        });
        Sample {
            calls: calls.collect(),
            occupied: workers.iter().filter(|worker| worker.occupied).count(),
            at: self.pool.now() - self.began,
            closing: self.pool.state() != State::Running,
            stats: self.pool.stats(),
            wait,
        }
    }
}
