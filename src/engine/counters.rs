//! The counters behind the ledger, each kept where writing it is cheapest.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::gate::own_stripe;
use super::pacing::Run;
use super::sync::{AtomicU64, STRIPES};

/// A count with one writer at a time, so that adding to it needs no locked instruction.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    /// Adds one and returns the count before.
    #[inline]
    pub(crate) fn bump(&self) -> u64 {
        let before = self.0.load(Relaxed);
        // Release: pairs with `get`, so whoever sees a task counted sees what the task did.
        self.0.store(before + 1, Release);
        before
    }

    /// Raises the count to `value`, and returns by how much.
    pub(crate) fn raise_to(&self, value: u64) -> u64 {
        let before = self.0.load(Relaxed);
        self.0.store(before.max(value), Relaxed);
        value.saturating_sub(before)
    }

    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Acquire)
    }
}

/// What submitters count inside the gate.
#[derive(Default)]
pub(crate) struct Admissions {
    pub(crate) accepted: Counter,
    pub(crate) replayed: Counter,
    /// Tasks put in the queue, as opposed to straight into a worker's hands.
    pub(crate) pushed: Counter,
    pub(crate) evicted: Counter,
    pub(crate) saturated: Counter,
    pub(crate) run: Run,
}

/// What a worker counts. The counts belong to its seat, and outlive it.
#[derive(Default)]
pub(crate) struct Work {
    pub(crate) popped: Counter,
    /// Tasks taken from the mailbox.
    pub(crate) handed: Counter,
    endings: [Counter; Fate::COUNT],
}

/// What became of a task that a worker took.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Completed,
    Panicked,
    Cancelled,
    Expired,
    Shed,
    Abandoned,
    /// Put back for another worker.
    Requeued,
}

impl Fate {
    const COUNT: usize = Self::Requeued as usize + 1;
}

impl Work {
    #[inline]
    pub(crate) fn ended(&self, fate: Fate) -> &Counter {
        &self.endings[fate as usize]
    }

    pub(crate) fn begun(&self) -> u64 {
        self.popped.get() + self.handed.get()
    }

    /// Whether the worker has a task in hand. A task begun during the call may count as one.
    pub(crate) fn is_busy(&self) -> bool {
        let ended: u64 = self.endings.iter().map(Counter::get).sum();
        self.begun() > ended
    }
}

/// What any thread may count, outside the gate.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    Rejected,
    RanInCaller,
    Discarded,
    Forwarded,
    DeferredLost,
    Abandoned,
    Drained,
    HookPanic,
}

impl Event {
    const COUNT: usize = Self::HookPanic as usize + 1;
}

/// Striped counts of [`Event`]s. No protocol reads them, so loom need not model them.
pub(crate) struct Tally([CachePadded<[std::sync::atomic::AtomicU64; Event::COUNT]>; STRIPES]);

impl Tally {
    pub(crate) fn new() -> Self {
        Self(std::array::from_fn(|_| CachePadded::default()))
    }

    #[inline]
    pub(crate) fn count(&self, event: Event) {
        self.0[own_stripe()][event as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn get(&self, event: Event) -> u64 {
        let count = |stripe: &CachePadded<[std::sync::atomic::AtomicU64; Event::COUNT]>| {
            stripe[event as usize].load(Relaxed)
        };
        self.0.iter().map(count).sum()
    }
}
