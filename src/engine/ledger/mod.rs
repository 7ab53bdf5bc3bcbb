//! The ledger: what is counted, and how it is read.
//!
//! Hot counts are kept by their one writer: a submitter's in its stripe of the gate, and a worker's
//! in its slot. The [`Ledger`] has the rest.

pub(crate) mod counters;
pub(crate) mod latency;
mod read;
pub(crate) mod stats;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;

pub(crate) use self::latency::Sampler;
use super::lifecycle::gate::own_stripe;
use crate::sys::sync::STRIPES;
use crate::task::{Ending, Loss, Reason};

/// What any thread may count, outside the gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    RanInCaller,
    Forwarded,
    /// A submit found a feed or a store full.
    SaturatedElsewhere,
    /// Deferred to a store that outlives the process.
    Stored,
    DeferredLost,
    /// Taken from a policy only to be ended. It counts as replayed, and so does the next.
    Recalled,
    Retried,
    Panicked,
    Failed,
    Cancelled,
    Evicted,
    Expired,
    Shed,
    Abandoned,
    Drained,
}

impl Event {
    const COUNT: usize = Self::Drained as usize + 1;
}

/// What is counted for a task that has left a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(crate) enum Fate {
    Completed,
    /// It waits on, somewhere else.
    Moved,
    /// With the reason that `on_loss` was given, if the task was a loss.
    Ended(Event, Option<Loss>),
}

impl Fate {
    #[inline]
    pub(crate) fn of(ending: &Ending, loss: Option<Loss>) -> Self {
        let event = match ending {
            Ending::Completed => return Self::Completed,
            Ending::Panicked(_) => Event::Panicked,
            Ending::SinkDown(_) | Ending::Undeliverable(_) => Event::Failed,
            Ending::Cancelled => Event::Cancelled,
            Ending::Lost(Loss::Evicted | Loss::Superseded) => Event::Evicted,
            Ending::Lost(Loss::Expired) => Event::Expired,
            Ending::Lost(Loss::Shed) => Event::Shed,
            Ending::Lost(Loss::Drained) | Ending::Unfinished => Event::Drained,
            Ending::Lost(_) | Ending::BatchPanicked(_) => Event::Abandoned,
        };
        Self::Ended(event, loss)
    }
}

#[derive(Default)]
struct Stripe {
    events: [AtomicU64; Event::COUNT],
    rejections: [AtomicU64; Reason::ALL.len()],
    /// The losses of tasks that were never admitted, and then all the others.
    discards: [AtomicU64; Loss::ALL.len()],
    losses: [AtomicU64; Loss::ALL.len()],
}

/// A recent saturation.
#[derive(Default)]
struct Sample {
    /// Whether it has been read since it was taken.
    read: AtomicBool,
    /// The time plus one; 0 before the first.
    at: AtomicU64,
    queued: AtomicUsize,
}

/// No protocol reads these counts, so loom need not model them.
pub(crate) struct Ledger {
    stripes: [CachePadded<Stripe>; STRIPES],
    /// A bit for each stripe that has been counted on, so that a sum can leave out the others.
    used: AtomicU32,
    saturation: CachePadded<Sample>,
}

impl Ledger {
    pub(super) fn new() -> Self {
        Self {
            stripes: std::array::from_fn(|_| CachePadded::default()),
            used: AtomicU32::new(0),
            saturation: CachePadded::default(),
        }
    }

    /// The bit is set before the count, so whoever must see the count sees the bit.
    #[inline]
    fn own(&self) -> &Stripe {
        const { assert!(STRIPES <= u32::BITS as usize) };
        let index = own_stripe();
        if self.used.load(Relaxed) & 1 << index == 0 {
            self.used.fetch_or(1 << index, Relaxed);
        }
        &self.stripes[index]
    }

    /// Returns the count before, on this thread's stripe.
    #[inline]
    pub(crate) fn count(&self, event: Event) -> u64 {
        // Release: pairs with the load in `sum`, so whoever sees a task counted finds it reported.
        self.own().events[event as usize].fetch_add(1, Release)
    }

    /// A completed task is its worker's to count.
    pub(crate) fn count_fate(&self, fate: Fate) {
        if let Fate::Ended(event, loss) = fate {
            if let Some(loss) = loss {
                self.own().losses[loss as usize].fetch_add(1, Relaxed);
            }
            self.count(event);
        }
    }

    #[inline]
    pub(crate) fn count_discard(&self, loss: Loss) {
        self.own().discards[loss as usize].fetch_add(1, Relaxed);
    }

    #[inline]
    pub(crate) fn count_rejection(&self, reason: Reason) {
        self.own().rejections[reason as usize].fetch_add(1, Relaxed);
    }

    fn sum(&self, count: impl Fn(&Stripe) -> &AtomicU64) -> u64 {
        let (mut left, mut sum) = (self.used.load(Relaxed), 0);
        while left != 0 {
            sum += count(&self.stripes[left.trailing_zeros() as usize]).load(Acquire);
            left &= left - 1;
        }
        sum
    }

    pub(super) fn events(&self, event: Event) -> u64 {
        self.sum(|stripe| &stripe.events[event as usize])
    }

    fn rejections(&self, reason: Reason) -> u64 {
        self.sum(|stripe| &stripe.rejections[reason as usize])
    }

    /// Whether to sample a saturation that had `earlier` ones before it on its stripe.
    #[inline]
    pub(super) fn wants_saturation(&self, earlier: u64) -> bool {
        earlier.is_multiple_of(1024) || self.saturation.read.load(Relaxed)
    }

    pub(super) fn note_saturation(&self, now: u64, queued: usize) {
        let sample = &self.saturation;
        sample.read.store(false, Relaxed);
        sample.queued.store(queued, Relaxed);
        // Release: pairs with the load in `last_saturation`, so that the first has its depth.
        sample.at.fetch_max(now + 1, Release);
    }

    /// Its time, and how many tasks were queued.
    fn last_saturation(&self) -> Option<(u64, usize)> {
        let sample = &self.saturation;
        let at = sample.at.load(Acquire).checked_sub(1)?;
        sample.read.store(true, Relaxed);
        Some((at, sample.queued.load(Relaxed)))
    }
}
