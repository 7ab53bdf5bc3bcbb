//! How much may wait: a live capacity, slots reserved for high priorities, and bytes.
//!
//! All three are one test against what is in use. That is the difference of two running totals,
//! what submitters have taken and what has been given back, so each side writes a cache line of its
//! own. Submitters keep a copy of the other total, and read the real one only when the queue looks
//! full. A total packs tasks and bytes into one word, so one exchange takes both or neither.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crossbeam_utils::CachePadded;

use super::pacing::Pacing;
use super::{Meta, Placed};
use crate::engine::settings::{MAX_LEVELS, MAX_WORKERS, Settings};
use crate::sys::sync::{AtomicU64, AtomicUsize};

/// How many tasks a pool holds that is bounded only in bytes.
const MOST_TASKS: usize = (1 << 28) - 1 - MAX_WORKERS;

/// An amount of room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Size {
    pub(crate) tasks: u64,
    pub(crate) bytes: u64,
}

impl Size {
    pub(crate) const ZERO: Self = Self { tasks: 0, bytes: 0 };

    #[inline]
    pub(crate) fn of_task(bytes: u64) -> Self {
        Self { tasks: 1, bytes }
    }
}

/// The room that a task must leave for a waiter: that waiter's bytes, whether it is delayed, and
/// its priority plus one, packed in a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Aside(pub(crate) u64);

impl Aside {
    pub(crate) const NONE: Self = Self(0);
    const DELAYED: u64 = 1 << 7;

    pub(crate) fn of(meta: &Meta) -> Self {
        Self(
            meta.bytes << 8
                | (u64::from(meta.is_delayed()) * Self::DELAYED)
                | (meta.level() as u64 + 1),
        )
    }

    #[inline]
    pub(crate) fn level(self) -> Option<usize> {
        ((self.0 % Self::DELAYED) as usize).checked_sub(1)
    }

    /// Whether the waiter could use an idle worker in place of a slot.
    #[inline]
    pub(crate) fn wants_worker(self) -> bool {
        self != Self::NONE && self.0 & Self::DELAYED == 0
    }

    #[inline]
    pub(super) fn size(self) -> Size {
        Size {
            tasks: (self != Self::NONE).into(),
            bytes: self.0 >> 8,
        }
    }
}

/// What submitters write.
#[derive(Default)]
struct Taken {
    total: AtomicU64,
    /// A recent value of `returned`. It never goes back.
    known_returned: AtomicU64,
}

pub(crate) struct Limits {
    taken: CachePadded<Taken>,
    returned: CachePadded<AtomicU64>,
    capacity: AtomicUsize,
    max_bytes: u64,
    /// For each level, the slots that are kept for the levels above it.
    reserved_above: [usize; MAX_LEVELS],
    /// How many low bits of a total count tasks.
    task_bits: u32,
    pacing: Pacing,
}

impl Limits {
    pub(super) fn new(settings: &Settings) -> Self {
        let unbounded = settings.max_bytes.map_or(usize::MAX / 4, |_| MOST_TASKS);
        let capacity = settings.capacity.unwrap_or(unbounded);
        let limits = Self::of_slots(
            settings,
            capacity,
            settings.max_capacity.unwrap_or(capacity),
        );
        Self {
            max_bytes: (settings.max_bytes.unwrap_or(0) as u64).min(u64::MAX >> limits.task_bits),
            reserved_above: std::array::from_fn(|level| settings.reserved_above(level)),
            ..limits
        }
    }

    /// A bound on the number of tasks alone.
    pub(super) fn of_slots(settings: &Settings, capacity: usize, ceiling: usize) -> Self {
        Self {
            taken: CachePadded::default(),
            returned: CachePadded::default(),
            capacity: AtomicUsize::new(capacity),
            max_bytes: 0,
            reserved_above: [0; MAX_LEVELS],
            // Each worker may overdraw by one, and a store by the capacity.
            task_bits: ((ceiling.min(usize::MAX / 4) + MAX_WORKERS).ilog2() + 1).max(16)
                + u32::from(settings.receipts && settings.levels > 1),
            pacing: settings.pacing(Some(capacity)),
        }
    }

    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        // SeqCst: pairs with `set_capacity`, for a submitter that has just joined the waiters.
        self.capacity.load(SeqCst)
    }

    /// The caller has checked it against the ceiling and the reserves.
    pub(crate) fn set_capacity(&self, capacity: usize) {
        self.capacity.store(capacity, SeqCst);
    }

    #[inline]
    pub(crate) fn max_bytes(&self) -> u64 {
        self.max_bytes
    }

    /// Takes room for a task of `level`, if that leaves `aside` free. The caller gives up `held`,
    /// the room of the tasks that it has evicted, in the same step.
    ///
    /// A task that needs no more than `held` always gets its room, even over the limit. So a
    /// lowered capacity causes no extra evictions.
    #[inline(always)]
    pub(super) fn take<T>(
        &self,
        level: usize,
        wanted: Size,
        held: Size,
        aside: Size,
    ) -> Option<Placed<T>> {
        self.take_by(level, wanted, held, aside, |total, old, new| {
            total.compare_exchange(old, new, SeqCst, Relaxed).is_ok()
        })
    }

    /// [`take`](Self::take) for one task, without its locked instruction. Every submitter must call
    /// it under the same lock.
    #[inline(always)]
    pub(super) fn take_under_lock<T>(&self, held: Size, aside: Size) -> Option<Placed<T>> {
        self.take_by(0, Size::of_task(0), held, aside, |total, _, new| {
            total.store(new, Release);
            true
        })
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn take_by<T>(
        &self,
        level: usize,
        wanted: Size,
        held: Size,
        aside: Size,
        exchange: impl Fn(&AtomicU64, u64, u64) -> bool,
    ) -> Option<Placed<T>> {
        let slots = (self.capacity() - self.reserved_above[level % MAX_LEVELS]) as u64;
        let mut looked_full = false;
        let fits = |used: u64, wanted, held, aside, limit| {
            wanted <= held || used + (wanted - held) + aside <= limit
        };
        let Taken {
            total,
            known_returned,
        } = &*self.taken;
        loop {
            // SeqCst: pairs with the exchange in `take`, which makes room if it gives up more than it
            // takes. It also makes `known` no older than the value that the last taker went by, so
            // that the difference fits its fields.
            let taken = total.load(SeqCst);
            // Acquire: pairs with its exchange below, so that `returned` is then no older.
            let known = known_returned.load(Acquire);
            let used = self.unpack(taken.wrapping_sub(known));
            if fits(used.tasks, wanted.tasks, held.tasks, aside.tasks, slots)
                && fits(
                    used.bytes,
                    wanted.bytes,
                    held.bytes,
                    aside.bytes,
                    self.max_bytes,
                )
            {
                let next = taken.wrapping_add(self.pack(wanted));
                let next = next.wrapping_sub(self.pack(held));
                if exchange(total, taken, next) {
                    let is_crowded = looked_full
                        && self
                            .pacing
                            .is_close(slots.saturating_sub(used.tasks) as usize);
                    return Some(if is_crowded {
                        Placed::NearlyFull
                    } else {
                        Placed::Ready
                    });
                }
                continue;
            }
            // SeqCst: pairs with `give_back`, for a submitter that has just joined the waiters.
            let returned = self.returned.load(SeqCst);
            looked_full = true;
            if returned != known {
                _ = known_returned.compare_exchange(known, returned, Release, Relaxed);
            } else if total.load(Relaxed) == taken {
                return None;
            }
        }
    }

    /// Takes room whether or not there is any, for a task that a worker puts back.
    pub(super) fn overdraw(&self, size: Size) {
        self.taken.total.fetch_add(self.pack(size), Relaxed);
    }

    #[inline]
    pub(super) fn give_back(&self, size: Size) {
        self.returned.fetch_add(self.pack(size), SeqCst);
    }

    /// Whether room has been given back since a submitter last looked.
    pub(super) fn has_new_room(&self) -> bool {
        self.returned.load(SeqCst) != self.taken.known_returned.load(Acquire)
    }

    /// What is in use, or less while tasks are leaving.
    pub(crate) fn used(&self) -> Size {
        let (most, returned) = self.used_and_returned();
        let left = self.unpack(self.returned.load(SeqCst).wrapping_sub(returned));
        Size {
            tasks: most.tasks.saturating_sub(left.tasks),
            bytes: most.bytes.saturating_sub(left.bytes),
        }
    }

    /// How many tasks hold room, or more while tasks are leaving.
    pub(super) fn most_tasks(&self) -> usize {
        self.used_and_returned().0.tasks as usize
    }

    fn used_and_returned(&self) -> (Size, u64) {
        let returned = self.returned.load(SeqCst);
        let taken = self.taken.total.load(Relaxed);
        (self.unpack(taken.wrapping_sub(returned)), returned)
    }

    #[inline]
    fn pack(&self, size: Size) -> u64 {
        size.bytes << self.task_bits | size.tasks
    }

    #[inline]
    fn unpack(&self, word: u64) -> Size {
        Size {
            tasks: word & ((1 << self.task_bits) - 1),
            bytes: word >> self.task_bits,
        }
    }
}
