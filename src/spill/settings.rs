use std::time::Duration;

use super::Encoding;
use crate::BuildError;
use crate::policy::Backoff;

const LARGEST_TASK: usize = 256 << 20;
const LARGEST_STAGING_BYTES: u64 = 4 << 30;
const MOST_IN_FLIGHT: usize = 1 << 20;
/// The most that the default `in_flight` rises to for a batched pool.
const MOST_FOR_BATCHES: usize = 1 << 16;
/// The most that the default `staging` rises to.
const MOST_FOR_BURSTS: usize = 1 << 20;
/// The default for each of `staging_bytes` and `in_flight_bytes`.
const MEMORY: usize = 32 << 20;

/// Which tasks go through the store.
///
/// Only those that do are durable, checked against their key, and retried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Those that find the pool full. A new task can overtake stored ones.
    Overflow,
    /// Also every new task while any is staged or pending, so that none overtakes them.
    Ordered,
    /// All of them, however they are submitted. A [feed](crate::Feed) is refused.
    #[default]
    Always,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) mode: Mode,
    pub(super) encoding: Encoding,
    pub(super) staging: usize,
    pub(super) is_staging_set: bool,
    pub(super) staging_bytes: Option<usize>,
    pub(super) quota: u64,
    pub(super) drop_oldest: bool,
    pub(super) max_task_size: usize,
    pub(super) in_flight: usize,
    pub(super) is_in_flight_set: bool,
    pub(super) in_flight_bytes: usize,
    pub(super) max_attempts: u32,
    pub(super) backoff: Backoff,
    pub(super) remember: Duration,
    pub(super) batch_size: Option<usize>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            mode: Mode::default(),
            encoding: Encoding::default(),
            staging: 8192,
            is_staging_set: false,
            staging_bytes: None,
            quota: 1 << 30,
            drop_oldest: false,
            max_task_size: 1 << 20,
            in_flight: 256,
            is_in_flight_set: false,
            batch_size: None,
            in_flight_bytes: MEMORY,
            max_attempts: 5,
            backoff: Backoff::exponential(Duration::from_millis(100), Duration::from_secs(30)),
            remember: Duration::from_secs(600),
        }
    }
}

impl Settings {
    /// `slot` is the size of one place in the staging ring.
    pub(super) fn check(&self, slot: usize) -> Result<(), BuildError> {
        let ranges = [
            (
                "staging",
                self.staging as u64,
                LARGEST_STAGING_BYTES / slot as u64,
            ),
            ("staging_bytes", self.staging_bytes(), u64::MAX),
            ("in_flight_bytes", self.in_flight_bytes as u64, u64::MAX),
            ("quota", self.quota, u64::MAX),
            (
                "max_task_size",
                self.max_task_size as u64,
                LARGEST_TASK as u64,
            ),
            ("in_flight", self.in_flight as u64, MOST_IN_FLIGHT as u64),
            ("max_attempts", self.max_attempts.into(), u32::MAX.into()),
        ];
        for (name, value, most) in ranges {
            if value == 0 {
                return Err(BuildError::new(name, value, "the spill needs at least 1"));
            }
            if value > most {
                return Err(BuildError::new(
                    name,
                    value,
                    format!("the spill allows at most {most}"),
                ));
            }
        }
        Ok(())
    }

    /// Raises the default `staging` where it takes the queue's place, so that it holds the same burst.
    pub(super) fn fit_queue(&mut self, capacity: usize) {
        if self.mode == Mode::Always && !self.is_staging_set {
            self.staging = capacity.clamp(self.staging, MOST_FOR_BURSTS);
        }
    }

    /// Raises the default `in_flight`, so that a batch can be on its way while each worker has one.
    pub(super) fn fit_batches(&mut self, batch_size: usize, workers: usize) {
        self.batch_size = Some(batch_size);
        if !self.is_in_flight_set {
            let wanted = batch_size.saturating_mul(workers + 1);
            self.in_flight = wanted.clamp(self.in_flight, MOST_FOR_BATCHES);
        }
    }

    /// A task that a worker holds cannot be dropped, so those must not fill the quota.
    pub(super) fn in_flight_bytes(&self) -> usize {
        let half = usize::try_from(self.quota.div_ceil(2)).ok();
        (self.in_flight_bytes).min(half.filter(|_| self.drop_oldest).unwrap_or(usize::MAX))
    }

    /// How many records that were in flight when a process died may run together, once each has
    /// used this many attempts. A sink's batch is halved at each; a handler's tasks go alone.
    pub(super) fn suspects_together(&self, attempts: u32) -> usize {
        match self.batch_size {
            _ if attempts >= self.attempts_until_alone() => 1,
            Some(size) => size >> attempts,
            None => self.in_flight,
        }
    }

    pub(super) fn attempts_until_alone(&self) -> u32 {
        self.batch_size.map_or(1, usize::ilog2)
    }

    /// Whoever asks for a very long ring means it to be used, so the default grows with it.
    pub(super) fn staging_bytes(&self) -> u64 {
        let default = MEMORY.max(self.staging.saturating_mul(256));
        self.staging_bytes.unwrap_or(default) as u64
    }
}
