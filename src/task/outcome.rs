//! What a submit returns, and why a task is refused or lost.

use std::error::Error;
use std::fmt;

/// What became of a task that did not come back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Admission {
    /// It is queued, or in a worker's hands.
    Accepted,
    /// The policy ran it on the submitting thread.
    RanInCaller,
    /// The policy dropped it, and it was reported as [`Loss::Discarded`].
    Discarded,
    /// Another pool accepted it.
    Forwarded,
    /// The policy holds it for later.
    Deferred,
}

/// Why a task came back. The text of each is stable, and fit for a log field or a metric label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// `capacity-saturated`: the queue is full and no worker can be added.
    Saturated,
    /// `executor-closing`: the pool has been shut down.
    Closing,
    /// `spawn-failed`: no worker is alive, and the system refused a new thread.
    SpawnFailed,
    /// `option-unsupported`: the pool was not built for the task's priority, deadline or delay, or
    /// takes tasks [only from feeds](crate::Builder::feeds_only).
    Unsupported,
    /// `breaker-open`: a circuit breaker is refusing tasks.
    BreakerOpen,
    /// `behind-backlog`: earlier tasks are still held by the policy, and this one may not pass them.
    Backlog,
    /// `spill-full`: the spill's staging ring or quota is full.
    SpillFull,
    /// `spill-failed`: the spill's store cannot be written.
    SpillFailed,
    /// `task-too-large`: the task is over the pool's whole `max_bytes`, or the spill's record limit.
    TooLarge,
    /// `key-out-of-range`: its key is not below the number given to `conflate`.
    KeyOutOfRange,
    /// `hook-panicked`: the function given to `max_bytes` or `conflate` panicked on it.
    HookPanicked,
    /// `level-closed`: its priority has been [closed](crate::Submitter::close_level).
    LevelClosed,
}

impl Reason {
    /// Every reason, at the index that it casts to.
    pub(crate) const ALL: [Self; 12] = [
        Self::Saturated,
        Self::Closing,
        Self::SpawnFailed,
        Self::Unsupported,
        Self::BreakerOpen,
        Self::Backlog,
        Self::SpillFull,
        Self::SpillFailed,
        Self::TooLarge,
        Self::KeyOutOfRange,
        Self::HookPanicked,
        Self::LevelClosed,
    ];

    /// The text that `Display` writes.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Saturated => "capacity-saturated",
            Self::Closing => "executor-closing",
            Self::SpawnFailed => "spawn-failed",
            Self::Unsupported => "option-unsupported",
            Self::BreakerOpen => "breaker-open",
            Self::Backlog => "behind-backlog",
            Self::SpillFull => "spill-full",
            Self::SpillFailed => "spill-failed",
            Self::TooLarge => "task-too-large",
            Self::KeyOutOfRange => "key-out-of-range",
            Self::HookPanicked => "hook-panicked",
            Self::LevelClosed => "level-closed",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Why a task will never run, as [`on_loss`](crate::Builder::on_loss) is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Loss {
    /// `discarded`: it was dropped before it was admitted.
    Discarded,
    /// `evicted`: it was dropped from the queue to make room for a newer task.
    Evicted,
    /// `expired`: its deadline or the pool's `max_wait` passed before it started.
    Expired,
    /// `shed`: it waited too long in a queue that stayed slow.
    Shed,
    /// `no-worker`: no thread or handler could be made to run it.
    NoWorker,
    /// `closing`: the pool shut down before it was due or while it was paused;
    /// or it was [stopped](crate::Remote::stop_cause), as by a panic.
    Closing,
    /// `retries-exhausted`: a policy held it, and the pool was full at every retry.
    RetriesExhausted,
    /// `spill-failed`: the spill took it, and then could not store it.
    SpillFailed,
    /// `duplicate`: the spill took it, and found its key pending or recently done.
    Duplicate,
    /// `superseded`: a newer task of its key took its place in a conflating pool.
    Superseded,
    /// `drained`: [`Remote::drain`](crate::Remote::drain) took it out, or its level was closed.
    Drained,
    /// `sink-down`: its batch failed at every retry, for [`retry_for`](crate::Batch::retry_for).
    SinkDown,
    /// `undeliverable`: the sink refused it [for good](crate::Failure::permanent), or panicked on it.
    Undeliverable,
}

impl Loss {
    /// Every loss, at the index that it casts to.
    pub(crate) const ALL: [Self; 13] = [
        Self::Discarded,
        Self::Evicted,
        Self::Expired,
        Self::Shed,
        Self::NoWorker,
        Self::Closing,
        Self::RetriesExhausted,
        Self::SpillFailed,
        Self::Duplicate,
        Self::Superseded,
        Self::Drained,
        Self::SinkDown,
        Self::Undeliverable,
    ];

    /// The text that `Display` writes.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Discarded => "discarded",
            Self::Evicted => "evicted",
            Self::Expired => "expired",
            Self::Shed => "shed",
            Self::NoWorker => "no-worker",
            Self::Closing => "closing",
            Self::RetriesExhausted => "retries-exhausted",
            Self::SpillFailed => "spill-failed",
            Self::Duplicate => "duplicate",
            Self::Superseded => "superseded",
            Self::Drained => "drained",
            Self::SinkDown => "sink-down",
            Self::Undeliverable => "undeliverable",
        }
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A refused task, whole, with the reason.
///
/// It is `Error + Send + Sync` for any `T: Send`, so `?` can box it.
///
/// ```
/// use ringpool::{Pool, Reason};
///
/// let pool = Pool::builder("orders").capacity(8).build_with(|_| |_: String| {})?;
/// pool.shutdown();
/// let refused = pool.submit("buy 100".to_owned()).unwrap_err();
/// assert_eq!(refused.reason(), Reason::Closing);
/// assert_eq!(refused.into_inner(), "buy 100");
/// # Ok::<(), ringpool::BuildError>(())
/// ```
pub struct Rejected<T> {
    task: T,
    reason: Reason,
}

// SAFETY: nothing reaches the task through `&Rejected<T>`. The field is private to this file.
#[allow(unsafe_code)]
unsafe impl<T: Send> Sync for Rejected<T> {}

impl<T> Rejected<T> {
    #[inline]
    pub(crate) fn new(task: T, reason: Reason) -> Self {
        Self { task, reason }
    }

    /// Why the task was refused.
    #[inline]
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// The task.
    #[inline]
    pub fn into_inner(self) -> T {
        self.task
    }
}

impl<T> fmt::Debug for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejected")
            .field("reason", &self.reason)
            .finish_non_exhaustive()
    }
}

impl<T> fmt::Display for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task rejected: {}", self.reason)?;
        if self.reason == Reason::SpillFailed {
            f.write_str(
                " (the store is failing, as `Handle::store_error` tells, or the task cannot be \
                 encoded; `Encoding::MessagePack` holds the types that postcard does not)",
            )?;
        }
        Ok(())
    }
}

impl<T> Error for Rejected<T> {}
