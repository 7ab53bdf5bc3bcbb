//! The queue of a pool with priorities, delays, deadlines, timestamps or no bound.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crossbeam_utils::CachePadded;

use super::Entry;
use super::timers::Timers;
use crate::engine::clock::{Clock, NEVER};
use crate::engine::settings::Settings;
use crate::engine::sync::{ArrayQueue, AtomicU64, AtomicUsize, Backoff, SegQueue};

enum Ring<T> {
    Bounded(ArrayQueue<T>),
    Unbounded(SegQueue<T>),
}

/// The ready tasks of one priority.
struct Level<T> {
    ring: Ring<Entry<T>>,
    /// With `popped`, tells a flush when the tasks that it saw have left.
    pushed: CachePadded<AtomicU64>,
    popped: CachePadded<AtomicU64>,
}

impl<T> Level<T> {
    fn push(&self, entry: Entry<T>) -> Result<(), Entry<T>> {
        match &self.ring {
            Ring::Bounded(ring) => ring.push(entry)?,
            Ring::Unbounded(ring) => ring.push(entry),
        }
        self.pushed.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Pushes a task that holds room, so the ring, as large as the whole queue, has a slot for it.
    fn push_reserved(&self, mut entry: Entry<T>) {
        // Only a stale view of the ring's head can refuse it.
        while let Err(back) = self.push(entry) {
            entry = back;
        }
    }

    fn pop(&self) -> Option<Entry<T>> {
        let entry = match &self.ring {
            Ring::Bounded(ring) => ring.pop(),
            Ring::Unbounded(ring) => ring.pop(),
        }?;
        self.count_pop();
        Some(entry)
    }

    fn count_pop(&self) {
        // Release: pairs with the load in `has_passed`, which then sees that the worker is busy.
        self.popped.fetch_add(1, Release);
    }

    fn len(&self) -> usize {
        match &self.ring {
            Ring::Bounded(ring) => ring.len(),
            Ring::Unbounded(ring) => ring.len(),
        }
    }

    fn is_empty(&self) -> bool {
        match &self.ring {
            Ring::Bounded(ring) => ring.is_empty(),
            Ring::Unbounded(ring) => ring.is_empty(),
        }
    }
}

/// One capacity shared by several rings and the timers.
struct Room {
    capacity: usize,
    used: CachePadded<AtomicUsize>,
}

impl Room {
    fn take(&self) -> bool {
        // SeqCst: pairs with `give_back`, for a submitter that has just joined the waiters.
        let one_more = |used| (used < self.capacity).then_some(used + 1);
        self.used.fetch_update(SeqCst, SeqCst, one_more).is_ok()
    }

    fn give_back(&self) {
        self.used.fetch_sub(1, SeqCst);
    }
}

pub(crate) struct Ranked<T> {
    /// Least important first.
    levels: Box<[Level<T>]>,
    timers: Option<Timers<T>>,
    /// `None` if there is no bound, or if a single ring keeps it.
    room: Option<Room>,
    clock: Clock,
}

impl<T> Ranked<T> {
    pub(super) fn new(settings: &Settings, clock: Clock) -> Self {
        let level = |_| Level {
            ring: match settings.capacity {
                Some(capacity) => Ring::Bounded(ArrayQueue::new(capacity)),
                None => Ring::Unbounded(SegQueue::new()),
            },
            pushed: CachePadded::default(),
            popped: CachePadded::default(),
        };
        let shared = settings.levels > 1 || settings.delays;
        Self {
            levels: (0..settings.levels).map(level).collect(),
            timers: settings.delays.then(|| Timers::new(settings.levels)),
            room: settings.capacity.filter(|_| shared).map(|capacity| Room {
                capacity,
                used: CachePadded::default(),
            }),
            clock,
        }
    }

    pub(super) fn push(&self, entry: Entry<T>) -> Result<(), Entry<T>> {
        match &self.room {
            Some(room) if !room.take() => return Err(entry),
            None if !entry.is_delayed() => return self.levels[entry.level()].push(entry),
            _ => self.place(entry),
        }
        Ok(())
    }

    /// Stores a task for which there is room.
    fn place(&self, entry: Entry<T>) {
        match &self.timers {
            Some(timers) if entry.is_delayed() => timers.insert(entry),
            _ => self.levels[entry.level()].push_reserved(entry),
        }
    }

    pub(super) fn push_evicting(&self, mut entry: Entry<T>) -> Result<Option<Entry<T>>, Entry<T>> {
        let own = entry.level();
        let Some(room) = &self.room else {
            let level = &self.levels[own];
            let Ring::Bounded(ring) = &level.ring else {
                return self.push(entry).map(|()| None);
            };
            let victim = ring.force_push(entry).inspect(|_| level.count_pop());
            level.pushed.fetch_add(1, Relaxed);
            return Ok(victim);
        };
        let backoff = Backoff::new();
        loop {
            entry = match self.push(entry) {
                Ok(()) => return Ok(None),
                Err(entry) => entry,
            };
            // An empty ring does not show that a level has no task: one may be on its way in.
            let is_lowest = |&level: &usize| level == 0 || self.len_from(level) >= room.capacity;
            let mut levels = (0..=own).take_while(is_lowest);
            // The victim's room passes straight to the new task, so no third task can take it.
            if let Some(victim) = levels.find_map(|level| self.evict(level)) {
                self.place(entry);
                return Ok(Some(victim));
            }
            if self.len_from(own + 1) >= room.capacity {
                return Err(entry);
            }
            // Some room is held by a task that another thread is moving in or out.
            backoff.snooze();
        }
    }

    fn evict(&self, level: usize) -> Option<Entry<T>> {
        let delayed = || self.timers.as_ref()?.pop_level(level);
        self.levels[level].pop().or_else(delayed)
    }

    pub(super) fn pop(&self) -> Option<Entry<T>> {
        self.release_due();
        let entry = self.levels.iter().rev().find_map(Level::pop)?;
        self.give_back_room();
        Some(entry)
    }

    pub(super) fn pop_delayed(&self) -> Option<Entry<T>> {
        let entry = self.timers.as_ref()?.pop_soonest()?;
        self.give_back_room();
        Some(entry)
    }

    fn give_back_room(&self) {
        if let Some(room) = &self.room {
            room.give_back();
        }
    }

    pub(super) fn release_due(&self) {
        if let Some(timers) = &self.timers
            && self.has_delayed()
            && let now = self.clock.now()
            && timers.next_due() <= now
        {
            timers.release(now, |entry| self.levels[entry.level()].push_reserved(entry));
        }
    }

    pub(super) fn next_due(&self) -> u64 {
        self.timers.as_ref().map_or(NEVER, Timers::next_due)
    }

    pub(super) fn has_delayed(&self) -> bool {
        self.next_due() != NEVER
    }

    pub(super) fn has_ready(&self) -> bool {
        self.levels.iter().any(|level| !level.is_empty())
    }

    pub(super) fn len(&self) -> usize {
        match &self.room {
            Some(room) => room.used.load(Relaxed),
            None => self.len_from(0),
        }
    }

    /// How many tasks wait at `level` or above.
    fn len_from(&self, level: usize) -> usize {
        self.ready_from(level) + self.timers.as_ref().map_or(0, |t| t.len_from(level))
    }

    pub(super) fn ready_from(&self, level: usize) -> usize {
        self.levels[level..].iter().map(Level::len).sum()
    }

    /// How many delayed tasks there have been.
    pub(crate) fn delayed_mark(&self) -> u64 {
        self.timers.as_ref().map_or(0, Timers::inserted)
    }

    /// Whether each delayed task from before `mark` has left the timers.
    pub(crate) fn has_released(&self, mark: u64) -> bool {
        !self
            .timers
            .as_ref()
            .is_some_and(|t| t.holds_any_before(mark))
    }

    /// How many tasks have entered each ring. The caller must have waited for the gate.
    pub(crate) fn marks(&self) -> Vec<u64> {
        let read = || self.levels.iter().map(|l| l.pushed.load(Relaxed)).collect();
        match &self.timers {
            // Releases push outside the gate, but inside the timers' lock.
            Some(timers) => timers.while_still(read),
            None => read(),
        }
    }

    pub(crate) fn has_passed(&self, marks: &[u64]) -> bool {
        let mut levels = self.levels.iter().zip(marks);
        levels.all(|(level, &mark)| level.popped.load(Acquire) >= mark)
    }
}
