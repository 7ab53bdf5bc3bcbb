//! Describing the batches of a pool.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::BuildError;
use crate::engine::hooks::Inspect;
use crate::engine::worker::{BatchRules, Scales};
use crate::policy::Backoff;

/// When a batch closes and how it is retried, for [`build_batched`](crate::Builder::build_batched).
///
/// `W` is the function given to [`max_bytes`](Self::max_bytes), if there is one.
///
/// ```
/// use std::time::Duration;
/// use ringpool::Batch;
///
/// let batch = Batch::new(500).linger(Duration::from_millis(200)).max_bytes(1 << 20, String::len);
/// ```
#[derive(Clone, Copy)]
#[must_use]
pub struct Batch<W = ()> {
    most: usize,
    max_bytes: usize,
    weigh: W,
    linger: Duration,
    retry_for: Option<Duration>,
    isolate_after: Option<Duration>,
    backoff: Backoff,
}

impl Batch {
    /// Batches of at most this many tasks.
    pub const fn new(most: usize) -> Self {
        Self {
            most,
            max_bytes: usize::MAX,
            weigh: (),
            linger: Duration::ZERO,
            retry_for: None,
            isolate_after: None,
            backoff: Backoff::exponential(Duration::from_millis(100), Duration::from_secs(5)),
        }
    }

    /// Bounds what the tasks of a batch weigh together. One that is over `limit` by itself makes a
    /// batch of its own. `weigh` runs on the worker, and may call the pool. A drain waits for it,
    /// except one that it calls itself, which leaves the tasks that are being weighed.
    pub fn max_bytes<T, W>(self, limit: usize, weigh: W) -> Batch<W>
    where
        W: Fn(&T) -> usize + Send + Sync + 'static,
    {
        Batch {
            most: self.most,
            max_bytes: limit,
            weigh,
            linger: self.linger,
            retry_for: self.retry_for,
            isolate_after: self.isolate_after,
            backoff: self.backoff,
        }
    }
}

impl<W> Batch<W> {
    /// How long a batch that is not full waits for more tasks, from its first. By default it does
    /// not wait, and has only the tasks that were queued.
    pub const fn linger(mut self, time: Duration) -> Self {
        self.linger = time;
        self
    }

    /// How long a batch is retried, from its first [`Failure::retry`](crate::Failure::retry). Its
    /// tasks are then lost as [`SinkDown`](crate::Loss::SinkDown). Time spent paused does not count.
    ///
    /// By default there is no limit while the pool is open, so the queue fills and the policy decides
    /// what to lose; once it shuts down, the limit is 30 s. It does not limit the tasks that a spill has taken.
    pub const fn retry_for(mut self, time: Duration) -> Self {
        self.retry_for = Some(time);
        self
    }

    /// For a sink that answers [`retry`](crate::Failure::retry) to data that it will never take. A
    /// batch that has drawn that answer for this long is halved, and a task that fails alone while
    /// later ones succeed is bad data. It is off by default, since it gives up order.
    ///
    /// To find a later one that succeeds, a worker holds up to 16 tasks beyond its batch, and one
    /// more for each `time` that the failures go on, up to 1,024.
    pub const fn isolate_after(mut self, time: Duration) -> Self {
        self.isolate_after = Some(time);
        self
    }

    /// A worker's pauses between calls while the sink is down, each at least 1 ms. The default is
    /// [exponential](Backoff::exponential), from 100 ms to 5 s.
    pub const fn backoff(mut self, backoff: Backoff) -> Self {
        self.backoff = backoff;
        self
    }

    pub(super) fn check<T>(self) -> Result<BatchRules<T>, BuildError>
    where
        W: Weigh<T>,
    {
        if self.most == 0 {
            return Err(BuildError::new("batch", 0, "a batch has at least 1 task"));
        }
        if self.max_bytes == 0 {
            let problem = "it must be at least 1";
            return Err(BuildError::new("batch.max_bytes", 0, problem));
        }
        let backoff = self.backoff;
        Ok(BatchRules {
            most: self.most,
            max_bytes: self.max_bytes,
            scales: self.weigh.boxed().map(Scales::new),
            linger: self.linger,
            retry_for: self.retry_for,
            isolate_after: self.isolate_after,
            pause: Box::new(move |earlier, random| backoff.pause_by(earlier, random)),
            policy: OnceLock::new(),
        })
    }
}

/// The function given to [`Batch::max_bytes`], or `()`. Users cannot name it.
pub trait Weigh<T> {
    fn boxed(self) -> Option<Inspect<T, usize>>;
}

impl<T> Weigh<T> for () {
    fn boxed(self) -> Option<Inspect<T, usize>> {
        None
    }
}

impl<T, W: Fn(&T) -> usize + Send + Sync + 'static> Weigh<T> for W {
    fn boxed(self) -> Option<Inspect<T, usize>> {
        Some(Arc::new(self))
    }
}

impl<W> fmt::Debug for Batch<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("most", &self.most)
            .field("max_bytes", &self.max_bytes)
            .field("linger", &self.linger)
            .field("retry_for", &self.retry_for)
            .field("isolate_after", &self.isolate_after)
            .field("backoff", &self.backoff)
            .finish_non_exhaustive()
    }
}
