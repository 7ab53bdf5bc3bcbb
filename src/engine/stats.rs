//! What a pool reports about itself.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Instant;

use super::Engine;
use super::counters::{Event, Fate};
use super::latency::Latency;

/// A pool's gauges and its ledger.
///
/// Reading takes no lock that a submit or a worker needs, unless the pool has delays, so the fields
/// are not all from one instant. No counter ever reads lower than it did before, and whenever the
/// pool is at rest:
///
/// ```text
/// submitted           = accepted + rejected + ran_in_caller + discarded + forwarded + deferred
/// accepted + replayed = completed + panicked + cancelled + evicted + expired + shed + abandoned
///                       + drained + queued + running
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
    /// Tasks in a worker's hands.
    pub running: usize,
    /// Tasks in the queue, delayed and cancelled ones included.
    pub queued: usize,
    /// How many tasks the queue holds; `None` if it is unbounded.
    pub capacity: Option<usize>,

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
    /// Deferred tasks that entered the pool.
    pub replayed: u64,
    /// Deferred tasks that the policy gave up on, for whatever reason.
    pub deferred_lost: u64,

    /// Tasks whose handler returned.
    pub completed: u64,
    /// Tasks whose handler panicked.
    pub panicked: u64,
    /// Tasks that a worker found cancelled.
    pub cancelled: u64,
    /// Tasks lost as [`Evicted`](crate::Loss::Evicted).
    pub evicted: u64,
    /// Queued tasks lost as [`Expired`](crate::Loss::Expired).
    pub expired: u64,
    /// Tasks lost as [`Shed`](crate::Loss::Shed).
    pub shed: u64,
    /// Tasks lost as [`NoWorker`](crate::Loss::NoWorker), and delayed tasks that were not yet due
    /// at [`shutdown`](crate::Pool::shutdown).
    pub abandoned: u64,
    /// Tasks that [`shutdown_now`](crate::Pool::shutdown_now) returned.
    pub drained: u64,

    /// Submits that found the pool full, whatever happened next. Build alerts on this.
    pub saturated: u64,
    /// Panics outside tasks: in hooks, destructors and the handler factory.
    pub hook_panics: u64,
    /// A recent time when the pool was full.
    pub last_saturation: Option<Saturation>,
}

impl Stats {
    /// Each counter with its field's name.
    pub fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        macro_rules! named {
            ($($field:ident)*) => { [$((stringify!($field), self.$field)),*] };
        }
        named!(
            submitted accepted rejected ran_in_caller discarded forwarded deferred replayed
            deferred_lost completed panicked cancelled evicted expired shed abandoned drained
            saturated hook_panics
        )
        .into_iter()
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

/// One live worker. One that is busy at two readings with the same `started` was in the same task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkerStats {
    /// Its [`index`](crate::WorkerInfo::index).
    pub index: usize,
    /// How many tasks the workers at this index have taken.
    pub started: u64,
    /// Whether it has a task in hand.
    pub busy: bool,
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

/// Samples saturations. No protocol reads it, so loom need not model it.
#[derive(Default)]
pub(super) struct SaturationProbe {
    /// Whether the sample has been read since it was taken.
    read: AtomicBool,
    /// The time plus one; 0 before the first.
    at: AtomicU64,
    queued: AtomicUsize,
}

impl SaturationProbe {
    /// Whether to sample a saturation that had `earlier` ones before it on its stripe.
    #[inline]
    pub(super) fn is_due(&self, earlier: u64) -> bool {
        earlier.is_multiple_of(1024) || self.read.load(Relaxed)
    }
}

impl<T> Engine<T> {
    #[cold]
    pub(super) fn sample_saturation(&self) {
        let probe = &self.saturation;
        probe.read.store(false, Relaxed);
        probe.queued.store(self.queue.len(), Relaxed);
        // Release: pairs with the load in `last_saturation`, so that the first has its depth.
        probe.at.fetch_max(self.clock.now() + 1, Release);
    }

    fn last_saturation(&self) -> Option<Saturation> {
        let probe = &self.saturation;
        let at = probe.at.load(Acquire).checked_sub(1)?;
        probe.read.store(true, Relaxed);
        Some(Saturation {
            at: self.clock.instant_of(at),
            queued: probe.queued.load(Relaxed),
        })
    }

    pub(crate) fn stats(&self) -> Stats {
        let ctl = self.ctl.load();
        let ended = |fate| self.seats.sum(|work| work.ended(fate).get());
        let running = self
            .seats
            .iter()
            .map(|seat| usize::from(seat.desk.work.is_busy() || seat.mailbox.is_full()));
        // Fields are read from a task's end back to its start, so that a reader seldom sees one
        // ended and not yet accepted.
        let mut stats = Stats {
            completed: ended(Fate::Completed),
            panicked: ended(Fate::Panicked),
            cancelled: ended(Fate::Cancelled),
            expired: ended(Fate::Expired),
            shed: ended(Fate::Shed),
            abandoned: ended(Fate::Abandoned) + self.tally.get(Event::Abandoned),
            drained: self.tally.get(Event::Drained),
            evicted: self.gate.sum(|counts| counts.evicted.get()),
            running: running.sum(),
            queued: self.queue.len(),
            deferred_lost: self.tally.get(Event::DeferredLost),
            replayed: self.gate.sum(|counts| counts.replayed.get()),
            accepted: self.gate.sum(|counts| counts.accepted.get()),
            rejected: self.tally.get(Event::Rejected),
            ran_in_caller: self.tally.get(Event::RanInCaller),
            discarded: self.tally.get(Event::Discarded),
            forwarded: self.tally.get(Event::Forwarded),
            deferred: self.deferrals.sum(|deferred| deferred.get()),
            submitted: 0,
            saturated: self.gate.sum(|counts| counts.saturated.get()),
            hook_panics: self.tally.get(Event::HookPanic),
            last_saturation: self.last_saturation(),
            workers: ctl.workers(),
            largest_workers: self.largest_workers.load(Relaxed),
            core: ctl.core(),
            max: ctl.max(),
            capacity: self.settings.capacity,
        };
        stats.submitted = stats.accepted
            + stats.rejected
            + stats.ran_in_caller
            + stats.discarded
            + stats.forwarded
            + stats.deferred;
        stats
    }

    pub(crate) fn latency(&self) -> Latency {
        Latency::merge(self.seats.iter().filter_map(|seat| seat.latency.as_ref()))
    }

    pub(crate) fn workers(&self) -> Vec<WorkerStats> {
        let taken = self.seats.iter().filter(|seat| !seat.mailbox.is_vacant());
        taken
            .map(|seat| WorkerStats {
                index: seat.index,
                busy: seat.desk.work.is_busy(),
                started: seat.desk.work.begun(),
            })
            .collect()
    }

    pub(crate) fn figures(&self) -> Vec<Figure> {
        let mut figures = Vec::new();
        if let Some(policy) = self.policy() {
            policy.report(&mut figures);
        }
        figures
    }
}
