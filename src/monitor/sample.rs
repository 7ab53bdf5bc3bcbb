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
    /// Each busy worker's index, with the number of the task that it is in.
    pub(super) busy: Vec<(usize, u64)>,
}

impl Sample {
    /// Whether tasks are queued with no worker free to take them.
    pub(super) fn has_backlog(&self) -> bool {
        self.stats.queued > 0 && self.all_busy()
    }

    /// Whether a submit now would find the pool full.
    pub(super) fn is_full(&self) -> bool {
        let Stats {
            queued, capacity, ..
        } = self.stats;
        capacity.is_some_and(|capacity| queued >= capacity) && self.stats.running >= self.stats.max
    }

    fn all_busy(&self) -> bool {
        self.stats.running >= self.stats.workers.max(1)
    }

    /// How many tasks have ever started.
    pub(super) fn started(&self) -> u64 {
        self.stats.completed + self.stats.panicked + self.stats.running as u64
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
            began: Instant::now(),
            pool,
        }
    }

    pub(super) fn take(&mut self) -> Sample {
        let wait = self.waits.as_mut().and_then(|(quantile, latest)| {
            let earlier = std::mem::replace(latest, self.pool.latency());
            latest.since(&earlier).wait().quantile(*quantile)
        });
        let busy = self.pool.workers().into_iter().filter(|worker| worker.busy);
        Sample {
            busy: busy.map(|worker| (worker.index, worker.started)).collect(),
            at: self.began.elapsed(),
            closing: self.pool.state() != State::Running,
            stats: self.pool.stats(),
            wait,
        }
    }
}
