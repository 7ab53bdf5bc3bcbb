//! The policies that a file can describe.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    build::with,
    format::{is_default, key},
};
use crate::{
    BuildError,
    policy::{
        Abort, Backoff, Block, Breaker, Discard, DiscardOldest, EvictLower, Inline, Policy, Retry,
        RetryLater, Sample,
    },
};

/// What `caller_runs` does with a task.
pub(super) type InCaller<T> = Arc<dyn Fn(T) + Send + Sync>;

/// One of the [`policy`](crate::policy) module's policies, as data.
///
/// Those that need code or another pool are not here: set them on the builder. Those with
/// settings may gain more, so they are made only by deserializing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum PolicyConfig {
    /// Hand the task back.
    Abort,
    /// Run the task in its caller.
    CallerRuns,
    /// Drop the new task.
    Discard,
    /// Drop the oldest queued task.
    DiscardOldest,
    /// Wait for room.
    #[non_exhaustive]
    Block {
        /// The longest wait, after which the task is handed back.
        #[serde(with = "key::timeout")]
        timeout: Duration,
    },
    /// Pause and offer again, on the submitting thread.
    #[non_exhaustive]
    Retry {
        /// The offers after the submit's own.
        #[serde(with = "key::attempts")]
        attempts: u32,
        /// The pause before each, or before the first if there is a `max_pause`.
        #[serde(with = "key::pause")]
        pause: Duration,
        /// With this, the pause doubles up to it, with jitter.
        #[serde(default, with = "key::max_pause", skip_serializing_if = "is_default")]
        max_pause: Option<Duration>,
    },
    /// Offer again from a timer thread.
    #[non_exhaustive]
    RetryLater {
        /// The offers after the submit's own.
        #[serde(with = "key::attempts")]
        attempts: u32,
        /// The pause before each, or before the first if there is a `max_pause`.
        #[serde(with = "key::pause")]
        pause: Duration,
        /// With this, the pause doubles up to it, with jitter.
        #[serde(default, with = "key::max_pause", skip_serializing_if = "is_default")]
        max_pause: Option<Duration>,
        /// The most tasks held for another attempt.
        #[serde(with = "key::capacity")]
        capacity: usize,
    },
    /// Keep one task in N, in place of the oldest, and drop the rest.
    #[non_exhaustive]
    Sample {
        /// The N.
        #[serde(with = "key::one_in")]
        one_in: u64,
        /// Whether each task has that chance, instead of every Nth being kept.
        #[serde(default, with = "key::at_random", skip_serializing_if = "is_default")]
        at_random: bool,
    },
    /// Refuse every task for a while under lasting overload.
    #[non_exhaustive]
    Breaker {
        /// The share of submits that must find the pool full.
        #[serde(with = "key::threshold")]
        threshold: f64,
        /// The time over which that share is taken.
        #[serde(with = "key::window")]
        window: Duration,
        /// How long it stays open.
        #[serde(with = "key::cool_down")]
        cool_down: Duration,
        /// The submits that a window needs before it is judged.
        #[serde(default, with = "key::min_submits", skip_serializing_if = "is_default")]
        min_submits: Option<u64>,
        /// The tasks in a row that must find room for it to close.
        #[serde(default, with = "key::probes", skip_serializing_if = "is_default")]
        probes: Option<u32>,
    },
    /// Drop a queued task of a lower priority, or hand the new one back.
    EvictLower,
}

impl PolicyConfig {
    pub(super) const WITH_SETTINGS: &[&str] =
        &["block", "retry", "retry_later", "sample", "breaker"];

    /// The policy's name in a file.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Abort => "abort",
            Self::CallerRuns => "caller_runs",
            Self::Discard => "discard",
            Self::DiscardOldest => "discard_oldest",
            Self::Block { .. } => "block",
            Self::Retry { .. } => "retry",
            Self::RetryLater { .. } => "retry_later",
            Self::Sample { .. } => "sample",
            Self::Breaker { .. } => "breaker",
            Self::EvictLower => "evict_lower",
        }
    }

    pub(super) fn build<T: Send + 'static>(
        &self,
        in_caller: Option<&InCaller<T>>,
    ) -> Result<Box<dyn Policy<T>>, BuildError> {
        Ok(match *self {
            Self::Abort => Box::new(Abort),
            Self::CallerRuns => {
                let problem = "only closures run by themselves; use `Config::builder_with_inline`, \
                               and set any `max_bytes` on the builder";
                let missing = || BuildError::new("policy", self.name(), problem);
                let run = Arc::clone(in_caller.ok_or_else(missing)?);
                Box::new(Inline(move |task| run(task)))
            }
            Self::Discard => Box::new(Discard),
            Self::DiscardOldest => Box::new(DiscardOldest),
            Self::Block { timeout } => Box::new(Block::up_to(timeout)),
            Self::Retry {
                attempts,
                pause,
                max_pause,
            } => Box::new(Retry::new(attempts, backoff(pause, max_pause))),
            Self::RetryLater {
                attempts,
                pause,
                max_pause,
                capacity,
            } => Box::new(RetryLater::new(
                attempts,
                backoff(pause, max_pause),
                capacity,
            )),
            Self::EvictLower => Box::new(EvictLower),
            Self::Sample { one_in, at_random } => match Sample::one_in(one_in) {
                sample if at_random => Box::new(sample.at_random()),
                sample => Box::new(sample),
            },
            Self::Breaker {
                threshold,
                window,
                cool_down,
                min_submits,
                probes,
            } => {
                let breaker = Breaker::new(threshold, window, cool_down);
                let breaker = with(breaker, min_submits, Breaker::min_submits);
                Box::new(with(breaker, probes, Breaker::probes))
            }
        })
    }
}

pub(super) fn backoff(pause: Duration, max_pause: Option<Duration>) -> Backoff {
    max_pause.map_or(Backoff::fixed(pause), |cap| {
        Backoff::exponential(pause, cap)
    })
}
