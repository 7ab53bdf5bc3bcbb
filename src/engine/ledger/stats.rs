//! What a pool reports about itself.

use std::fmt;
use std::ops::AddAssign;
use std::time::{Duration, Instant};

use crate::task::{Loss, Reason};

/// A pool's gauges and its ledger.
///
/// Reading takes no lock that a submit or a worker needs, unless the pool has delays, feeds or a
/// rate limit, so the fields are not all from one instant. No counter ever reads lower than it did
/// before, and whenever the pool is at rest:
///
/// ```text
/// submitted           = accepted + rejected + ran_in_caller + discarded + forwarded + deferred
/// accepted + replayed = completed + panicked + failed + cancelled + evicted + expired + shed
///                       + abandoned + drained + queued + running
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Workers alive or starting.
    pub workers: usize,
    /// The most workers that there have been at once.
    pub largest_workers: usize,
    /// The present core size.
    pub core: usize,
    /// The present maximum size.
    pub max: usize,
    /// Tasks in a worker's hands, those of a batch that lingers or is being retried included.
    pub running: usize,
    /// Tasks in the queue and in feeds, delayed and cancelled ones included.
    pub queued: usize,
    /// How many tasks the shared queue can hold at present; `None` if it is unbounded.
    pub capacity: Option<usize>,
    /// The most that `capacity` can be [set](crate::Remote::set_capacity) to; `None` if it is fixed.
    pub max_capacity: Option<usize>,
    /// The part of `queued` that is in [feeds](crate::Feed).
    pub feed_queued: usize,
    /// How many tasks the feeds can hold together, beside `capacity`.
    pub feed_capacity: usize,
    /// What the queued tasks weigh; 0 without [`max_bytes`](crate::Builder::max_bytes).
    pub queued_bytes: usize,
    /// The bound on `queued_bytes`, if there is one.
    pub max_bytes: Option<usize>,
    /// The present [`max_wait`](crate::Builder::max_wait), if the pool has one.
    pub max_wait: Option<Duration>,
    /// Whether the pool is [paused](crate::Remote::pause).
    pub paused: bool,
    /// A bit for each priority that is [closed](crate::Submitter::close_level), from the lowest.
    pub closed_levels: u16,
    /// The present [`rate_limit`](crate::Builder::rate_limit), if the pool has one.
    pub rate_limit: Option<(u32, Duration)>,
    /// For how long in all that limit has held tasks back.
    pub throttled: Duration,
    /// Workers that hold tasks for a sink whose last answer was to [retry](crate::Failure::retry).
    pub sinks_down: usize,

    /// Submits that have returned.
    pub submitted: u64,
    /// Tasks that were queued or given to a worker.
    pub accepted: u64,
    /// Tasks handed back to the caller.
    pub rejected: u64,
    /// Tasks that the policy ran on the submitting thread.
    pub ran_in_caller: u64,
    /// Tasks dropped without being admitted.
    pub discarded: u64,
    /// Tasks that the policy passed to another pool.
    pub forwarded: u64,
    /// Tasks that the policy took for later.
    pub deferred: u64,
    /// Deferred tasks that entered the pool, were drained, expired or were cancelled, and tasks that
    /// returned after their batch failed.
    pub replayed: u64,
    /// Tasks that the policy deferred, or took after a sink failed on them, and then gave up on.
    pub deferred_lost: u64,

    /// Tasks whose handler returned, or whose batch the sink took.
    pub completed: u64,
    /// Tasks whose handler or sink panicked on them.
    pub panicked: u64,
    /// Tasks that met a sink's [`Failure`](crate::Failure), each time that they did.
    pub failed: u64,
    /// Tasks that were cancelled while they waited.
    pub cancelled: u64,
    /// Tasks lost as [`Evicted`](crate::Loss::Evicted) or [`Superseded`](crate::Loss::Superseded).
    pub evicted: u64,
    /// The part of `evicted` that was superseded.
    pub superseded: u64,
    /// Waiting tasks lost as [`Expired`](crate::Loss::Expired).
    pub expired: u64,
    /// Tasks lost as [`Shed`](crate::Loss::Shed).
    pub shed: u64,
    /// Tasks lost as [`NoWorker`](crate::Loss::NoWorker), and queued or batched ones lost as
    /// [`Closing`](crate::Loss::Closing).
    pub abandoned: u64,
    /// Tasks that [`shutdown_now`](crate::Submitter::shutdown_now) or [`drain`](crate::Pool::drain) took
    /// out.
    pub drained: u64,

    /// Submits that found the pool full, or the spill that they had to go through, whatever happened
    /// next. Build alerts on this.
    pub saturated: u64,
    /// Panics outside tasks: in hooks, destructors and the handler factory.
    pub hook_panics: u64,
    /// A recent time when the pool was full.
    pub last_saturation: Option<Saturation>,

    pub(crate) rejections: Rejections,
    pub(crate) losses: Losses,
}

/// A count for each cause. It prints as a map of those that are not 0.
macro_rules! by_cause {
    ($name:ident, $cause:ident) => {
        #[derive(Clone, Default, PartialEq, Eq)]
        pub(crate) struct $name(pub(crate) [u64; $cause::ALL.len()]);

        impl $name {
            fn iter(&self) -> impl Iterator<Item = ($cause, u64)> + use<> {
                $cause::ALL.into_iter().zip(self.0)
            }

            fn plus(&self, other: &Self) -> Self {
                Self(std::array::from_fn(|cause| self.0[cause] + other.0[cause]))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let seen = self.iter().filter(|&(_, count)| count > 0);
                f.debug_map().entries(seen).finish()
            }
        }
    };
}

by_cause!(Rejections, Reason);
by_cause!(Losses, Loss);

impl Stats {
    /// Each counter with its field's name, except `superseded`, which is a part of another.
    pub fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        macro_rules! named {
            ($($field:ident)*) => { [$((stringify!($field), self.$field)),*] };
        }
        named!(
            submitted accepted rejected ran_in_caller discarded forwarded deferred replayed
            deferred_lost completed panicked failed cancelled evicted expired shed abandoned drained
            saturated hook_panics
        )
        .into_iter()
    }

    /// `rejected`, split by reason.
    pub fn rejections(&self) -> impl Iterator<Item = (Reason, u64)> + use<> {
        self.rejections.iter()
    }

    /// Every task that [`on_loss`](crate::Builder::on_loss) has heard of, or would have, by reason.
    pub fn losses(&self) -> impl Iterator<Item = (Loss, u64)> + use<> {
        self.losses.iter()
    }
}

impl AddAssign<&Self> for Stats {
    /// Adds another pool's figures. The sum has a bound, and is paused, only if that is true of both.
    fn add_assign(&mut self, other: &Self) {
        let both = |a: Option<usize>, b: Option<usize>| Some(a?.saturating_add(b?));
        // No `..`, so that a new field cannot be forgotten here.
        macro_rules! summed {
            ($($field:ident)*) => {
                Self {
                    $($field: self.$field + other.$field,)*
                    capacity: both(self.capacity, other.capacity),
                    max_capacity: both(self.max_capacity, other.max_capacity),
                    max_bytes: both(self.max_bytes, other.max_bytes),
                    max_wait: self.max_wait.zip(other.max_wait).map(|(a, b)| a.max(b)),
                    paused: self.paused && other.paused,
                    closed_levels: self.closed_levels & other.closed_levels,
                    rate_limit: (self.rate_limit.zip(other.rate_limit))
                        .filter(|(a, b)| a.1 == b.1)
                        .map(|(a, b)| (a.0.saturating_add(b.0), a.1)),
                    losses: self.losses.plus(&other.losses),
                    last_saturation: [self.last_saturation, other.last_saturation]
                        .into_iter()
                        .flatten()
                        .max_by_key(|saturation| saturation.at),
                    rejections: self.rejections.plus(&other.rejections),
                }
            };
        }
        *self = summed!(
            workers largest_workers core max running queued feed_queued feed_capacity queued_bytes
            submitted accepted rejected ran_in_caller discarded forwarded deferred replayed
            deferred_lost completed panicked failed cancelled evicted superseded expired shed abandoned
            drained saturated hook_panics throttled sinks_down
        );
    }
}

/// A submit that found the pool full.
///
/// A clock read costs more than the rest of a refusal, so these are samples: the first saturation,
/// the first after each call to `stats`, and one in 1,024 of the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Saturation {
    /// When it was.
    pub at: Instant,
    /// How many tasks were queued.
    pub queued: usize,
}

/// One live worker. One that is `in_call` at two readings with the same `calls` was in the same call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkerStats {
    /// Its [`index`](crate::WorkerInfo::index).
    pub index: usize,
    /// How many tasks the workers at this index have taken.
    pub started: u64,
    /// Whether it has a task in hand, other than in a batch for a sink.
    pub busy: bool,
    /// Whether tasks must wait for it: it has one in hand or on its way, or a batch that it is
    /// sending or retrying. A batch that lingers does not count.
    pub occupied: bool,
    /// How many calls of any [`Handler`](crate::Handler) method they have begun, tasks included, or
    /// of a sink.
    pub calls: u64,
    /// Whether it is in such a call.
    pub in_call: bool,
}

/// A number that a policy reports about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Figure {
    /// The policy's name, in snake case.
    pub policy: &'static str,
    /// The figure's name, in snake case.
    pub name: &'static str,
    /// A sentence that says what it measures.
    pub help: &'static str,
    /// Its value now.
    pub value: u64,
    /// How the value moves.
    pub kind: FigureKind,
}

/// How the value of a [`Figure`] moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FigureKind {
    /// It only ever goes up.
    Counter,
    /// It goes up and down.
    Gauge,
}

impl Figure {
    /// A figure that only ever goes up.
    pub fn counter(
        policy: &'static str,
        name: &'static str,
        help: &'static str,
        value: u64,
    ) -> Self {
        Self {
            policy,
            name,
            help,
            value,
            kind: FigureKind::Counter,
        }
    }

    /// A figure that goes up and down.
    pub fn gauge(policy: &'static str, name: &'static str, help: &'static str, value: u64) -> Self {
        Self {
            policy,
            name,
            help,
            value,
            kind: FigureKind::Gauge,
        }
    }
}
