//! What a pool is built with and cannot change afterwards.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::thread::available_parallelism;
use std::time::Duration;

use super::ledger::Sampler;
use super::queue::pacing::Pacing;
use crate::error::BuildError;
use crate::sys::runtime::Runtime;
use crate::task::Options;

pub(crate) const MAX_WORKERS: usize = 4096;
pub(crate) const MAX_LEVELS: usize = 16;
pub(crate) const DEFAULT_MAX_BATCH: usize = 1024;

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

/// What a pool does when a method of a [`Handler`](crate::Handler) panics.
///
/// Where one handler owns all the state, as in a pool of one worker or a lane, the default is
/// `Stop`. It is `Replace` for closures, several workers, sinks and a spill's handlers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AfterPanic {
    /// The worker gets a new handler from the factory, without the old one's state, and goes on.
    Replace,
    /// The pool stops. No later task starts, queued ones go to `on_loss` as
    /// [`Closing`](crate::Loss::Closing), submits are refused, and
    /// [`stop_cause`](crate::Remote::stop_cause) has the panic's message.
    Stop,
}

/// The sizes that can change while a pool runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub(crate) core: usize,
    pub(crate) max: usize,
    pub(crate) keep_alive: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) name: String,
    pub(crate) runtime: Runtime,
    /// What the pool starts with. `None` is unbounded.
    pub(crate) capacity: Option<usize>,
    /// Whether every submit is refused. The queue is then a ring of one slot, which stays empty.
    pub(crate) feeds_only: bool,
    pub(crate) max_capacity: Option<usize>,
    pub(crate) max_bytes: Option<usize>,
    /// Slots by the lowest level that may use them.
    pub(crate) reserved: BTreeMap<u8, usize>,
    pub(crate) level_capacities: BTreeMap<u8, usize>,
    /// What the pool starts with.
    pub(crate) rate_limit: Option<(u32, Duration)>,
    pub(crate) start_paused: bool,
    /// How many keys it conflates by.
    pub(crate) keys: Option<usize>,
    pub(crate) lazy_start: bool,
    pub(crate) eager_growth: bool,
    pub(crate) wait: Wait,
    pub(crate) pins: Vec<usize>,
    /// How many CPUs the thread that built the pool may use.
    pub(crate) cpus: usize,
    pub(crate) stack_size: Option<usize>,
    pub(crate) max_batch: usize,
    pub(crate) tick_every: Option<Duration>,
    pub(crate) after_panic: AfterPanic,
    pub(crate) record_latency: bool,
    pub(crate) sample_latency: Option<u32>,
    pub(crate) levels: usize,
    pub(crate) delays: bool,
    pub(crate) deadlines: bool,
    /// What the pool starts with.
    pub(crate) max_wait: Option<Duration>,
    pub(crate) level_max_waits: BTreeMap<u8, Duration>,
    /// The target and the interval.
    pub(crate) shed: Option<(Duration, Duration)>,
    /// Whether its tasks are jobs, which a full queue is purged of once they are cancelled.
    pub(crate) purges: bool,
    pub(crate) receipts: bool,
    pub(crate) spans: bool,
    /// The lane that this pool is, if any. Its worker goes by that index.
    pub(crate) lane: Option<usize>,
    /// Why the pool must keep exactly one worker, if it must.
    pub(crate) single: Option<&'static str>,
    derived: Derived,
}

/// Answers that are needed for every task, worked out once by [`Settings::finish`].
#[derive(Clone, Copy, Debug, Default)]
struct Derived {
    /// How many levels a submit may choose from.
    queued_levels: usize,
    sampler: Option<Sampler>,
    stamps_all: bool,
    takes_deadlines: bool,
    inspects_tasks: bool,
    seeks_idle_worker: bool,
}

impl Settings {
    pub(crate) fn new(name: String) -> Self {
        Self {
            name,
            runtime: Runtime::system(),
            capacity: None,
            feeds_only: false,
            max_capacity: None,
            max_bytes: None,
            reserved: BTreeMap::new(),
            level_capacities: BTreeMap::new(),
            rate_limit: None,
            start_paused: false,
            keys: None,
            lazy_start: false,
            eager_growth: false,
            wait: Wait::default(),
            pins: Vec::new(),
            cpus: available_parallelism().map_or(1, NonZero::get),
            stack_size: None,
            max_batch: DEFAULT_MAX_BATCH,
            tick_every: None,
            after_panic: AfterPanic::Replace,
            record_latency: false,
            sample_latency: None,
            levels: 1,
            delays: false,
            deadlines: false,
            max_wait: None,
            level_max_waits: BTreeMap::new(),
            shed: None,
            purges: false,
            receipts: false,
            spans: false,
            lane: None,
            single: None,
            derived: Derived::default(),
        }
    }

    /// Computes `derived`, once the settings are final. The methods that read it are right only
    /// afterwards.
    pub(super) fn finish(mut self) -> Self {
        let limits_waiting = self.max_wait.is_some() || !self.level_max_waits.is_empty();
        let one_in = self.sample_latency.or(self.record_latency.then_some(1));
        let stamps_all = limits_waiting || self.shed.is_some() || one_in == Some(1);
        self.derived = Derived {
            queued_levels: if self.feeds_only { 0 } else { self.levels },
            sampler: one_in.map(Sampler),
            stamps_all,
            takes_deadlines: self.deadlines || limits_waiting,
            inspects_tasks: self.max_bytes.is_some() || self.spans || self.feeds_only,
            seeks_idle_worker: self.capacity == Some(0) || self.eager_growth,
        };
        self
    }

    /// Whether that many workers leave no CPU for a submitter.
    #[inline]
    pub(crate) fn is_crowded(&self, workers: usize) -> bool {
        self.pins.is_empty() && workers >= self.cpus
    }

    #[inline]
    pub(crate) fn supports(&self, options: &Options) -> bool {
        usize::from(options.priority) < self.derived.queued_levels
            && (options.deadline.is_none() || self.takes_deadlines())
            && (options.at.is_none() || self.delays)
    }

    #[inline]
    pub(crate) fn takes_deadlines(&self) -> bool {
        self.derived.takes_deadlines
    }

    /// Which tasks have their latency recorded, if any do.
    #[inline]
    pub(crate) fn sampler(&self) -> Option<Sampler> {
        self.derived.sampler
    }

    /// Whether every task is stamped with the time of its submit.
    #[inline]
    pub(crate) fn stamps_all(&self) -> bool {
        self.derived.stamps_all
    }

    /// Whether even a task without options must be weighed, given a span or refused.
    #[inline]
    pub(crate) fn inspects_tasks(&self) -> bool {
        self.derived.inspects_tasks
    }

    pub(crate) fn uses_stamps(&self) -> bool {
        self.stamps_all() || self.sampler().is_some()
    }

    /// Whether one ring, with at most a stamp in each slot, can be the whole queue.
    pub(crate) fn fits_a_ring(&self) -> bool {
        let has_limits = self.max_capacity.is_some()
            || self.max_bytes.is_some()
            || !self.level_capacities.is_empty();
        let has_options = self.levels > 1 || self.delays || self.takes_deadlines();
        !(has_limits || has_options || self.receipts || self.spans)
    }

    /// The most tasks that can ever be queued, and the setting that says so.
    pub(crate) fn ceiling(&self) -> Option<(&'static str, usize)> {
        let capacity = self.capacity.map(|slots| ("capacity", slots));
        (self.max_capacity.map(|slots| ("max_capacity", slots))).or(capacity)
    }

    /// The most tasks that `capacity_for` ever lets a level hold. Stored ones go past that bound,
    /// or lower levels would begin before them.
    pub(crate) fn level_ceiling(&self, level: u8) -> Option<usize> {
        let slots = self.level_capacities.get(&level).copied();
        slots.filter(|_| level == 0 || !self.receipts)
    }

    /// Whether a task that could queue may go straight to an idle worker. Under these settings it
    /// would wait there, beyond their bounds.
    #[inline]
    pub(crate) fn has_short_cut(&self) -> bool {
        self.rate_limit.is_none() && self.level_capacities.is_empty()
    }

    /// How many slots a task of `level` may not use.
    pub(crate) fn reserved_above(&self, level: usize) -> usize {
        let above = self
            .reserved
            .iter()
            .filter(|(own, _)| usize::from(**own) > level);
        above.fold(0, |sum, (_, slots)| sum.saturating_add(*slots))
    }

    /// The pacing for a ring of this size. A driver's one thread has nobody to make way for.
    pub(crate) fn pacing(&self, capacity: Option<usize>) -> Pacing {
        let capacity = capacity.unwrap_or(usize::MAX);
        match (self.runtime.is_driven(), self.keys) {
            (true, _) => Pacing::new(0),
            (false, None) => Pacing::new(capacity),
            (false, Some(_)) => Pacing::new(capacity).conflating(),
        }
    }

    /// Whether admission depends on finding an idle worker, and not only on room in the queue.
    #[inline]
    pub(crate) fn seeks_idle_worker(&self) -> bool {
        self.derived.seeks_idle_worker
    }

    /// Whether a step's last task is counted in the next step: under a driver, which may let time
    /// pass first, and where submitters depend on finding an idle worker.
    #[inline(always)]
    pub(crate) fn counts_late(&self) -> bool {
        self.runtime.is_driven() || self.seeks_idle_worker()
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

/// The rule for a rate limit, when a pool is built and when it is changed.
pub(crate) fn check_rate_limit(tasks: u32, per: Duration) -> Result<(), BuildError> {
    let problem = match (tasks, per) {
        (0, _) => "no task could ever begin; allow at least 1, or use `pause`",
        (_, Duration::ZERO) => "the period must be longer than zero",
        _ => return Ok(()),
    };
    Err(BuildError::new(
        "rate_limit",
        format!("{tasks} per {per:?}"),
        problem,
    ))
}

/// The rule for a capacity under [`Settings::max_capacity`] and [`Settings::reserved`].
pub(crate) fn check_capacity(settings: &Settings, capacity: usize) -> Result<(), BuildError> {
    let reserved = settings.reserved_above(0);
    let problem = match settings.max_capacity {
        Some(most) if capacity > most => format!("it must be at most `max_capacity`, {most}"),
        Some(_) if capacity == 0 => "with `max_capacity`, it must be at least 1".to_owned(),
        _ if reserved > 0 && capacity <= reserved => {
            format!("it must be more than the {reserved} slots that `reserve` keeps")
        }
        _ => return Ok(()),
    };
    Err(BuildError::new("capacity", capacity, problem))
}
