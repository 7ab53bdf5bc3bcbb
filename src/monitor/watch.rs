//! What to look for in one pool.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::{BuildError, Latency, Remote, Stats};

/// The most workers that [`Remote::resize`] allows.
const MOST_WORKERS: usize = 4096;

/// The thresholds and size bounds for one pool. Each is off until it is set.
///
/// ```
/// use std::time::Duration;
///
/// let watch = ringpool::monitor::Watch::new()
///     .saturation(0.01)
///     .wait(0.99, Duration::from_millis(50))
///     .stuck(Duration::from_secs(30))
///     .scale(2..=16);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Watch {
    pub(super) saturation: Option<f64>,
    pub(super) wait: Option<(f64, Duration)>,
    pub(super) stuck: Option<Duration>,
    pub(super) recover_after: Duration,
    pub(super) scale: Option<RangeInclusive<usize>>,
    pub(super) shrink_after: Duration,
}

impl Default for Watch {
    fn default() -> Self {
        Self::new()
    }
}

impl Watch {
    /// A watch that looks for nothing yet.
    pub fn new() -> Self {
        Self {
            saturation: None,
            wait: None,
            stuck: None,
            recover_after: Duration::from_secs(10),
            scale: None,
            shrink_after: Duration::from_secs(60),
        }
    }

    /// Reports when more than `share` of an interval's submits find the pool full. 0.01 is 1%, and
    /// 0 reports any.
    pub fn saturation(mut self, share: f64) -> Self {
        self.saturation = Some(share);
        self
    }

    /// Reports when this `quantile` of an interval's queue waits is over `limit`. The pool must
    /// [`record_latency`](crate::Builder::record_latency) or
    /// [`sample_latency`](crate::Builder::sample_latency).
    ///
    /// A wait is recorded only when its task starts. So this also reports when every worker is busy
    /// and no queued task, delayed ones included, has started for longer than `limit`, unless the
    /// pool is paused.
    pub fn wait(mut self, quantile: f64, limit: Duration) -> Self {
        self.wait = Some((quantile, limit));
        self
    }

    /// Reports each worker that has been in one task, or one call of another
    /// [`Handler`](crate::Handler) method, for `limit`, and its recovery when that ends. The report
    /// can be up to two intervals late.
    pub fn stuck(mut self, limit: Duration) -> Self {
        self.stuck = Some(limit);
        self
    }

    /// How long saturation or wait must stay within its threshold to count as recovered. The
    /// default is 10 s.
    pub fn recover_after(mut self, calm: Duration) -> Self {
        self.recover_after = calm;
        self
    }

    /// Lets the monitor choose the number of workers, within these bounds. It sets `core` and `max`
    /// to one size, starting from the pool's `max`. Give a pool only one watch that scales.
    ///
    /// The size grows by half after two intervals in a row with too few workers: a submit found the
    /// pool full, or every worker is busy and the queue is not getting shorter or is over the
    /// [`wait`](Self::wait) limit. It shrinks as [`shrink_after`](Self::shrink_after) says.
    ///
    /// A paused pool keeps its size. So does one with a [`Feed`](crate::Feed), until it has none.
    pub fn scale(mut self, workers: RangeInclusive<usize>) -> Self {
        self.scale = Some(workers);
        self
    }

    /// How long fewer than half the workers must be busy, with no saturation, before the size
    /// shrinks by a quarter. The default is 60 s.
    ///
    /// Each time that the pool has to grow again after shrinking, the wait for its next shrink
    /// doubles, up to 32 times this. So a load that keeps coming back keeps its workers.
    pub fn shrink_after(mut self, calm: Duration) -> Self {
        self.shrink_after = calm;
        self
    }

    pub(super) fn check(&self, pool: &Remote) -> Result<(), BuildError> {
        if let Some(share) = self.saturation
            && !(0.0..1.0).contains(&share)
        {
            let problem = "it must be at least 0 and below 1; write 1% as 0.01";
            return Err(BuildError::new("saturation", share, problem));
        }
        if let Some((quantile, limit)) = self.wait {
            if !(0.0..=1.0).contains(&quantile) {
                let problem = "the quantile must be from 0 to 1; write the 99th percentile as 0.99";
                return Err(BuildError::new("wait", quantile, problem));
            }
            if pool.latency() == Latency::default() {
                let problem = format!(
                    "build pool {:?} with `record_latency(true)` or `sample_latency`",
                    pool.name()
                );
                return Err(BuildError::new("wait", format!("{limit:?}"), problem));
            }
        }
        if let Some(bounds) = &self.scale
            && (bounds.is_empty() || *bounds.start() == 0 || *bounds.end() > MOST_WORKERS)
        {
            let problem = format!("the bounds must be in order, and from 1 to {MOST_WORKERS}");
            return Err(BuildError::new("scale", format!("{bounds:?}"), problem));
        }
        if let Some(bounds) = &self.scale {
            // The present sizes are valid, so only a pool that refuses every resize refuses these.
            let Stats { core, max, .. } = pool.stats();
            pool.resize(core, max).map_err(|error| {
                let problem = format!("pool {:?} cannot be resized: {error}", pool.name());
                BuildError::new("scale", format!("{bounds:?}"), problem)
            })?;
        }
        Ok(())
    }
}
