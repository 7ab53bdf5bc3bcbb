//! What a pool is built with and cannot change afterwards.

use std::num::NonZero;
use std::thread::available_parallelism;
use std::time::Duration;

use super::error::BuildError;
use super::task::Options;

pub(crate) const MAX_WORKERS: usize = 4096;

/// What a worker does when it has no task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Wait {
    /// Polls without a break. The fastest hand-off; each worker needs a CPU of its own.
    Spin,
    /// Polls, and lets other threads run in between. It still keeps a CPU busy.
    Yield,
    /// Polls for this long, then sleeps. The default, with 30 µs. Unpinned workers that are as many
    /// as the CPUs yield while they poll.
    SpinThenPark(Duration),
    /// Sleeps at once. Each task that finds the workers asleep pays for a wake-up.
    Park,
}

impl Default for Wait {
    fn default() -> Self {
        Self::SpinThenPark(Duration::from_micros(30))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) name: String,
    /// `None` is unbounded.
    pub(crate) capacity: Option<usize>,
    pub(crate) lazy_start: bool,
    pub(crate) eager_growth: bool,
    pub(crate) wait: Wait,
    pub(crate) pins: Vec<usize>,
    /// How many CPUs the thread that built the pool may use.
    pub(crate) cpus: usize,
    pub(crate) stack_size: Option<usize>,
    pub(crate) max_batch: usize,
    pub(crate) tick_every: Option<Duration>,
    pub(crate) record_latency: bool,
    pub(crate) levels: usize,
    pub(crate) delays: bool,
    pub(crate) deadlines: bool,
    pub(crate) max_wait: Option<Duration>,
    /// The target and the interval.
    pub(crate) shed: Option<(Duration, Duration)>,
    pub(crate) receipts: bool,
    /// The lane that this pool is, if any. Its one worker goes by that index, and `resize` is
    /// refused.
    pub(crate) lane: Option<usize>,
}

impl Settings {
    pub(crate) fn new(name: String) -> Self {
        Self {
            name,
            capacity: None,
            lazy_start: false,
            eager_growth: false,
            wait: Wait::default(),
            pins: Vec::new(),
            cpus: available_parallelism().map_or(1, NonZero::get),
            stack_size: None,
            max_batch: 1024,
            tick_every: None,
            record_latency: false,
            levels: 1,
            delays: false,
            deadlines: false,
            max_wait: None,
            shed: None,
            receipts: false,
            lane: None,
        }
    }

    /// Whether that many workers leave no CPU for a submitter.
    pub(crate) fn is_crowded(&self, workers: usize) -> bool {
        self.pins.is_empty() && workers >= self.cpus
    }

    pub(crate) fn supports(&self, options: &Options) -> bool {
        usize::from(options.priority) < self.levels
            && (options.deadline.is_none() || self.takes_deadlines())
            && (options.at.is_none() || self.delays)
    }

    fn takes_deadlines(&self) -> bool {
        self.deadlines || self.max_wait.is_some()
    }

    /// Whether each task is stamped with the time of its submit.
    pub(crate) fn stamps_tasks(&self) -> bool {
        self.record_latency || self.max_wait.is_some() || self.shed.is_some()
    }

    pub(crate) fn needs_meta(&self) -> bool {
        self.stamps_tasks() || self.levels > 1 || self.delays || self.deadlines || self.receipts
    }

    /// Whether admission turns on finding an idle worker, and not only on room in the queue.
    pub(crate) fn seeks_idle_worker(&self) -> bool {
        self.capacity == Some(0) || self.eager_growth
    }

    pub(crate) fn pin_of(&self, worker: usize) -> Option<usize> {
        Some(self.pins[worker.checked_rem(self.pins.len())?])
    }
}

/// The rule for worker counts, when a pool is built and when it is resized.
pub(crate) fn check_sizes(core: usize, max: usize) -> Result<(), BuildError> {
    check_worker_limit("core", core)?;
    check_worker_count("max", max)?;
    if max < core {
        let problem = format!("it must be at least `core`, which is {core}");
        return Err(BuildError::new("max", max, problem));
    }
    Ok(())
}

pub(crate) fn check_worker_count(setting: &'static str, count: usize) -> Result<(), BuildError> {
    if count == 0 {
        return Err(BuildError::new(
            setting,
            count,
            "a pool needs at least 1 worker",
        ));
    }
    check_worker_limit(setting, count)
}

fn check_worker_limit(setting: &'static str, count: usize) -> Result<(), BuildError> {
    if count > MAX_WORKERS {
        let problem = format!("a pool has at most {MAX_WORKERS} workers");
        return Err(BuildError::new(setting, count, problem));
    }
    Ok(())
}
