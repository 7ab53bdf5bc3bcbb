//! The general queue: a [`Level`] for each priority and [`Timers`], under shared [`Limits`].

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;

use super::level::Level;
use super::timers::Timers;
use super::{Aside, Entry, IsDead, Limits, Meta, Placed, Queue, Sieve, Size, Victims};
use crate::engine::settings::Settings;
use crate::error::BuildError;
use crate::sys::sync::Backoff;

const ONE_SLOT: Size = Size { tasks: 1, bytes: 0 };

/// What is counted for one level apart.
struct Share {
    /// From `capacity_for`.
    limits: Option<Limits>,
    /// Only a hint, which spares tasks an eviction that could not make enough room.
    bytes: AtomicU64,
}

pub(crate) struct Priority<T> {
    /// Least important first.
    levels: Box<[Level<T>]>,
    timers: Option<Timers<T>>,
    limits: Option<Limits>,
    /// One for each level, or none if no setting needs them.
    shares: Box<[Share]>,
    /// The level that last gave a worker a task. Only a hint.
    busy_level: CachePadded<AtomicUsize>,
}

impl<T> Priority<T> {
    pub(super) fn new(settings: &Settings) -> Result<Self, BuildError> {
        let levels = || 0..settings.levels as u8;
        let (bounds, is_weighed) = (&settings.level_capacities, settings.max_bytes.is_some());
        let has_shares = is_weighed && settings.levels > 1 || !bounds.is_empty();
        let share = |level| Share {
            limits: bounds.get(&level).map(|&slots| {
                let ceiling = settings.level_ceiling(level).unwrap_or(u32::MAX as usize);
                Limits::of_slots(settings, slots, ceiling.max(slots))
            }),
            bytes: 0.into(),
        };
        Ok(Self {
            levels: (levels().map(|level| Level::new(settings, level)))
                .collect::<Result<_, _>>()?,
            timers: settings.delays.then(|| Timers::new(settings.levels)),
            limits: (settings.capacity.is_some() || is_weighed).then(|| Limits::new(settings)),
            shares: levels().filter(|_| has_shares).map(share).collect(),
            busy_level: CachePadded::default(),
        })
    }

    /// Takes room for a task in its level's share.
    #[inline(always)]
    fn enter_level(&self, meta: &Meta, aside: Aside) -> bool {
        self.shares.get(meta.level()).is_none_or(|share| {
            let aside = if aside.level() == Some(meta.level()) {
                ONE_SLOT
            } else {
                Size::ZERO
            };
            let fits = |limits: &Limits| limits.take::<T>(0, ONE_SLOT, Size::ZERO, aside).is_some();
            let fits = share.limits.as_ref().is_none_or(fits);
            if fits && meta.bytes > 0 {
                share.bytes.fetch_add(meta.bytes, Relaxed);
            }
            fits
        })
    }

    /// Takes that room whether or not there is any.
    fn overdraw_level(&self, meta: &Meta) {
        if let Some(share) = self.shares.get(meta.level()) {
            (share.limits.iter()).for_each(|limits| limits.overdraw(ONE_SLOT));
            share.bytes.fetch_add(meta.bytes, Relaxed);
        }
    }

    /// Gives that room back, and returns what the task still holds of the shared limits.
    #[inline(always)]
    fn leave_level(&self, meta: &Meta) -> Size {
        if let Some(share) = self.shares.get(meta.level()) {
            share
                .limits
                .iter()
                .for_each(|limits| limits.give_back(ONE_SLOT));
            if meta.bytes > 0 {
                share.bytes.fetch_sub(meta.bytes, Relaxed);
            }
        }
        Size::of_task(meta.bytes)
    }

    /// Stores a task that is in its level's share, if it gets room under the shared limits too.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn place(&self, task: T, meta: &mut Meta, held: Size, aside: Aside) -> Result<Placed<T>, T> {
        let placed = match &self.limits {
            Some(limits) => {
                limits.take(meta.level(), Size::of_task(meta.bytes), held, aside.size())
            }
            None => Some(Placed::Ready),
        };
        let Some(placed) = placed else {
            return Err(task);
        };
        if meta.is_delayed()
            && let Some(timers) = &self.timers
        {
            let soonest = timers.insert(Entry {
                task,
                meta: meta.take(),
            });
            return Ok(Placed::Delayed { soonest });
        }
        self.levels[meta.level()].push(task, meta);
        Ok(placed)
    }

    #[inline(always)]
    fn free(&self, meta: &Meta) {
        let size = self.leave_level(meta);
        if let Some(limits) = &self.limits {
            limits.give_back(size);
        }
    }

    /// `sieve`, which also frees the room of what it does not keep.
    fn freeing(&self, sieve: Sieve<'_, T>) -> impl FnMut(Entry<T>) -> Option<Entry<T>> {
        move |entry| {
            let room = entry.meta.without_extra();
            sieve(entry).or_else(|| {
                self.free(&room);
                None
            })
        }
    }

    /// How many tasks wait at `level` or above.
    fn len_from(&self, level: usize) -> usize {
        let ready: usize = self.levels[level..].iter().map(Level::len).sum();
        ready + self.timers.as_ref().map_or(0, |t| t.len_from(level))
    }

    fn evict(&self, level: usize) -> Option<Entry<T>> {
        let delayed = || self.timers.as_ref()?.pop_level(level);
        self.levels[level].remove().or_else(delayed)
    }

    /// Moves each task that is due at `now` into its ring, and says how many there were.
    pub(crate) fn release_due(&self, now: u64) -> usize {
        let due = self.timers.as_ref().filter(|t| t.next_due() <= now);
        due.map_or(0, |timers| {
            timers.release(now, |Entry { task, mut meta }| {
                meta.set_delayed(false);
                self.levels[meta.level()].push(task, &mut meta);
            })
        })
    }

    /// Passes the delayed tasks through `sieve`, the soonest first.
    pub(crate) fn sift_delayed(&self, sieve: Sieve<'_, T>) {
        (self.timers.iter()).for_each(|timers| timers.sift(&mut self.freeing(&mut *sieve)));
    }

    /// Queues a stored task as if the tasks of lower levels took no slots, so that it does not wait
    /// for one of them to begin. The queue then holds at most twice its capacity, and the task's
    /// level may pass its own bound.
    pub(crate) fn push_past_lower(&self, task: T, meta: &mut Meta) -> Result<Placed<T>, T> {
        let lower = || -> usize { self.levels[..meta.level()].iter().map(Level::len).sum() };
        if lower() == 0 {
            return Err(task);
        }
        self.overdraw_level(meta);
        let Some(limits) = &self.limits else {
            return self.place(task, meta, Size::ZERO, Aside::NONE);
        };
        // Taken first, so that no submitter fills this level's ring meanwhile.
        limits.overdraw(ONE_SLOT);
        let used = limits.most_tasks();
        let lower = lower();
        let placed = match lower > 0 && used <= limits.capacity() + lower.min(limits.capacity()) {
            true => self.place(task, meta, ONE_SLOT, Aside::NONE),
            false => Err(task),
        };
        placed.inspect_err(|_| {
            limits.give_back(ONE_SLOT);
            self.leave_level(meta);
        })
    }

    #[cfg(feature = "spill")]
    pub(crate) fn has_stored(&self, level: usize, wait_for_workers: &dyn Fn()) -> bool {
        (self.levels[level].seek_stored(wait_for_workers, |_, _| ())).is_some()
    }

    /// Takes out the first stored task of a level, and says how many others are ahead of it.
    #[cfg(feature = "spill")]
    pub(crate) fn remove_stored(
        &self,
        level: usize,
        wait_for_workers: &dyn Fn(),
    ) -> Option<(Entry<T>, usize)> {
        let removed = self.levels[level]
            .seek_stored(wait_for_workers, |front, at| Some((front.remove(at)?, at)))?;
        removed.inspect(|(entry, _)| self.free(&entry.meta))
    }

    /// Makes the task that `take` gives the first of `level`, over the limits if need be. It says
    /// whether it could, and does not call `take` if not.
    pub(crate) fn put_back(&self, level: usize, take: impl FnOnce() -> Entry<T>) -> bool {
        self.levels[level].put_back(|| {
            let entry = take();
            self.overdraw_level(&entry.meta);
            (self.limits.iter())
                .for_each(|limits| limits.overdraw(Size::of_task(entry.meta.bytes)));
            entry
        })
    }
}

impl<T> Queue<T> for Priority<T> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn push(&self, mut task: T, meta: &mut Meta, aside: Aside) -> Result<Placed<T>, T> {
        while self.enter_level(meta, aside) {
            task = match self.place(task, meta, Size::ZERO, aside) {
                Err(task) => task,
                placed => return placed,
            };
            self.leave_level(meta);
            // A waiter that was woken for new room may have found its level's share taken by this
            // task. Nobody would wake it again, so this task must use that room.
            if self.shares.is_empty() || !self.limits.as_ref().is_some_and(Limits::has_new_room) {
                break;
            }
        }
        Err(task)
    }

    fn push_evicting(
        &self,
        mut task: T,
        meta: &mut Meta,
        aside: Aside,
        levels: usize,
        victims: &mut Victims<T>,
    ) -> Result<Placed<T>, T> {
        let spared = self
            .shares
            .iter()
            .skip(levels)
            .map(|share| share.bytes.load(Relaxed));
        if spared.sum::<u64>() + meta.bytes > self.limits.as_ref().map_or(0, Limits::max_bytes) {
            return self.push(task, meta, aside);
        }
        // The victims' room passes straight to the new task, so no third task can take it.
        let mut held = Size::ZERO;
        let mut seize = |victim: Entry<T>, held: &mut Size| {
            (held.tasks, held.bytes) = (
                held.tasks + 1,
                held.bytes + self.leave_level(&victim.meta).bytes,
            );
            victims.push(victim);
        };
        // Two submitters that kept their victims' room could wait for each other.
        let release = |held: &mut Size| {
            if let Some(limits) = self.limits.as_ref().filter(|_| *held != Size::ZERO) {
                limits.give_back(std::mem::replace(held, Size::ZERO));
            }
        };
        // Only a task of the same level makes room in that level's share, and that passes on too.
        if !self.enter_level(meta, aside) {
            let Some(victim) = (meta.level() < levels)
                .then(|| self.evict(meta.level()))
                .flatten()
            else {
                return self.push(task, meta, aside);
            };
            self.overdraw_level(meta);
            seize(victim, &mut held);
        }
        let backoff = Backoff::new();
        loop {
            // A victim that a worker had put back has left no slot in the ring.
            if held != Size::ZERO
                && meta.level() < levels
                && self.levels[meta.level()].is_full()
                && let Some(victim) = self.evict(meta.level())
            {
                seize(victim, &mut held);
                continue;
            }
            task = match self.place(task, meta, held, aside) {
                Err(task) => task,
                placed => return placed,
            };
            let in_use = self.limits.as_ref().map_or(0, Limits::most_tasks);
            let others = in_use.saturating_sub(held.tasks as usize);
            // An empty ring does not show that a level has no task: one may be on its way in.
            let is_lowest = |&level: &usize| level == 0 || self.len_from(level) >= others;
            if let Some(victim) = (0..levels)
                .take_while(is_lowest)
                .find_map(|level| self.evict(level))
            {
                seize(victim, &mut held);
                continue;
            }
            release(&mut held);
            if levels == 0 || self.len_from(levels) >= others {
                self.leave_level(meta);
                return self.push(task, meta, aside);
            }
            // Some room is held by a task that another thread is moving in or out.
            backoff.snooze();
        }
    }

    #[inline(always)]
    fn pop(&self) -> Option<Entry<T>> {
        let busy = self.busy_level.load(Relaxed);
        for index in (0..self.levels.len()).rev() {
            let level = &self.levels[index];
            // A pop from an empty ring costs a fence, and `is_empty` on a busy one costs a cache
            // miss on its tail. So only the busy level is popped without that test.
            if (index == busy || !level.is_empty())
                && let Some(entry) = level.pop().ok()?
            {
                if index != busy {
                    self.busy_level.store(index, Relaxed);
                }
                self.free(&entry.meta);
                return Some(entry);
            }
        }
        None
    }

    fn remove(&self, level: usize) -> Option<Entry<T>> {
        self.levels[level]
            .remove()
            .inspect(|entry| self.free(&entry.meta))
    }

    fn remove_dead(&self, is_dead: IsDead<'_, T>, wait_for_workers: &dyn Fn()) -> Option<Entry<T>> {
        let mut levels = self.levels.iter();
        let dead = levels.find_map(|level| level.remove_dead(is_dead, wait_for_workers));
        dead.inspect(|dead| self.free(&dead.meta))
    }

    fn sift(&self, sieve: Sieve<'_, T>) {
        (self.levels.iter()).for_each(|level| level.sift(&mut self.freeing(&mut *sieve)));
        self.sift_delayed(sieve);
    }

    #[inline]
    fn has_ready(&self) -> bool {
        self.levels.iter().any(|level| !level.is_empty())
    }

    fn ready_len(&self) -> usize {
        self.levels.iter().map(Level::len).sum()
    }

    fn len_at(&self, level: usize) -> usize {
        self.levels[level].len()
    }

    fn top_level(&self) -> Option<usize> {
        self.levels.iter().rposition(|level| !level.is_empty())
    }

    #[inline]
    fn limits(&self) -> Option<&Limits> {
        self.limits.as_ref()
    }

    #[inline]
    fn timers(&self) -> Option<&Timers<T>> {
        self.timers.as_ref()
    }
}
