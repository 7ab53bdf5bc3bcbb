//! The batches that a file can describe.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Config,
    build::with,
    format::{is_default, key},
    policy::backoff,
};
use crate::{Batch, BuildError};

/// A [`Batch`], as data. A field does what the method of its name does, and `None` leaves that
/// method's default.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct BatchConfig {
    /// The most tasks in a batch.
    #[serde(with = "key::size")]
    pub size: usize,
    /// The most that they may weigh. It needs [`Config::batch_with_weigh`].
    #[serde(default, with = "key::max_bytes", skip_serializing_if = "is_default")]
    pub max_bytes: Option<usize>,
    /// How long a batch waits to fill.
    #[serde(default, with = "key::linger", skip_serializing_if = "is_default")]
    pub linger: Option<Duration>,
    /// How long a batch is retried.
    #[serde(default, with = "key::retry_for", skip_serializing_if = "is_default")]
    pub retry_for: Option<Duration>,
    /// How long a batch is retried whole, before it is halved.
    #[serde(
        default,
        with = "key::isolate_after",
        skip_serializing_if = "is_default"
    )]
    pub isolate_after: Option<Duration>,
    /// The pause before each retry, or before the first if there is a `max_pause`.
    #[serde(default, with = "key::pause", skip_serializing_if = "is_default")]
    pub pause: Option<Duration>,
    /// With this, the pause doubles up to it, with jitter.
    #[serde(default, with = "key::max_pause", skip_serializing_if = "is_default")]
    pub max_pause: Option<Duration>,
}

impl Config {
    /// The `batch` table, for [`build_batched`](crate::Builder::build_batched).
    ///
    /// ```
    /// let text = "workers = 1\ncapacity = 8192\nbatch = { size = 500, linger = '200ms' }";
    /// let config: ringpool::config::Config = toml::from_str(text)?;
    /// let sink = |lines: &[String]| Ok(print!("{}", lines.concat()));
    /// let logs = config.builder()?.build_batched(config.batch()?, move |_| sink)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// There is no such table, or it has `max_bytes`, or `max_pause` without `pause`.
    pub fn batch(&self) -> Result<Batch, BuildError> {
        let table = self.batch_table()?;
        if let Some(limit) = table.max_bytes {
            let problem = "nothing says what a task weighs; use `Config::batch_with_weigh`";
            return Err(BuildError::new("batch.max_bytes", limit, problem));
        }
        table.without_max_bytes()
    }

    /// Like [`batch`](Self::batch), with the function that weighs a task for its `max_bytes`.
    ///
    /// # Errors
    ///
    /// There is no `batch` table, or it has `max_pause` without `pause`.
    pub fn batch_with_weigh<T, W>(&self, weigh: W) -> Result<Batch<W>, BuildError>
    where
        W: Fn(&T) -> usize + Send + Sync + 'static,
    {
        let table = self.batch_table()?;
        let limit = table.max_bytes.unwrap_or(usize::MAX);
        Ok(table.without_max_bytes()?.max_bytes(limit, weigh))
    }

    fn batch_table(&self) -> Result<BatchConfig, BuildError> {
        let problem = "the pool has a sink, so write at least `batch = { size = ... }`";
        (self.batch).ok_or_else(|| BuildError::new("batch", "not set", problem))
    }
}

impl BatchConfig {
    fn without_max_bytes(self) -> Result<Batch, BuildError> {
        if let (None, Some(cap)) = (self.pause, self.max_pause) {
            let problem = "it needs `pause`, which is the first pause";
            return Err(BuildError::new(
                "batch.max_pause",
                format!("{cap:?}"),
                problem,
            ));
        }
        let b = Batch::new(self.size);
        let b = with(b, self.linger, Batch::linger);
        let b = with(b, self.retry_for, Batch::retry_for);
        let b = with(b, self.isolate_after, Batch::isolate_after);
        Ok(with(b, self.pause, |b, first| {
            b.backoff(backoff(first, self.max_pause))
        }))
    }
}
