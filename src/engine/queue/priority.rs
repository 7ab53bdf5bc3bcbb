//! The general queue: a [`Level`] for each priority and [`Timers`], under shared [`Limits`].

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;

use super::level::Level;
use super::timers::Timers;
use super::{Entry, Limits, Meta, Placed, Queue, Size};
use crate::engine::settings::Settings;
use crate::error::BuildError;
use crate::sys::few::Few;
use crate::sys::sync::Backoff;
use crate::sys::time::NEVER;

pub(crate) struct Priority<T> {
    /// Least important first.
    levels: Box<[Level<T>]>,
    timers: Option<Timers<T>>,
    limits: Option<Limits>,
    /// The bytes in each level, if the pool weighs tasks and has priorities. Only a hint, which
    /// spares tasks an eviction that could not make enough room.
    bytes: Box<[AtomicU64]>,
    /// The level that last gave a worker a task. Only a hint, too.
    busy_level: CachePadded<AtomicUsize>,
}

impl<T> Priority<T> {
    pub(super) fn new(settings: &Settings) -> Result<Self, BuildError> {
        let levels = 0..settings.levels;
        let is_weighed = settings.max_bytes.is_some() && settings.levels > 1;
        Ok(Self {
            levels: (levels.clone())
                .map(|level| Level::new(settings, level))
                .collect::<Result<_, _>>()?,
            timers: settings.delays.then(|| Timers::new(settings.levels)),
            limits: Limits::new(settings),
            busy_level: CachePadded::default(),
            bytes: levels.filter(|_| is_weighed).map(|_| 0.into()).collect(),
        })
    }

    /// Stores a task that holds room.
    #[inline(always)]
    fn place(&self, task: T, meta: &mut Meta) -> Placed<T> {
        if let Some(bytes) = self.bytes.get(meta.level()) {
            bytes.fetch_add(meta.bytes, Relaxed);
        }
        if meta.is_delayed()
            && let Some(timers) = &self.timers
        {
            let meta = meta.take();
            let soonest = timers.insert(Entry { task, meta });
            return Placed::Delayed { soonest };
        }
        self.levels[meta.level()].push(task, meta);
        Placed::Ready
    }

    /// Notes that a task has been taken out, and returns the room that it still holds.
    #[inline(always)]
    fn note_removal(&self, meta: &Meta) -> Size {
        if let Some(bytes) = self.bytes.get(meta.level()) {
            bytes.fetch_sub(meta.bytes, Relaxed);
        }
        Size::of_task(meta.bytes)
    }

    #[inline(always)]
    fn free(&self, entry: Entry<T>) -> Entry<T> {
        if let Some(limits) = &self.limits {
            limits.give_back(self.note_removal(&entry.meta));
        }
        entry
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

    #[inline]
    pub(crate) fn soonest(&self) -> u64 {
        self.timers.as_ref().map_or(NEVER, Timers::next_due)
    }

    pub(super) fn delayed_len(&self) -> usize {
        self.timers.as_ref().map_or(0, |timers| timers.len_from(0))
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

    /// The delayed task that is due soonest, whether or not its time has come.
    pub(crate) fn remove_delayed(&self) -> Option<Entry<T>> {
        Some(self.free(self.timers.as_ref()?.pop_soonest()?))
    }

    /// Marks the tasks that are delayed now, for [`Priority::has_released`].
    pub(crate) fn mark_delayed(&self) -> u64 {
        self.timers.as_ref().map_or(0, Timers::mark)
    }

    pub(crate) fn has_released(&self, mark: u64) -> bool {
        !self.timers.as_ref().is_some_and(|t| t.holds_before(mark))
    }

    /// How many tasks have moved from the timers to the ring of `level`.
    pub(crate) fn released(&self, level: usize) -> u64 {
        self.timers.as_ref().map_or(0, |t| t.released(level))
    }
}

impl<T> Queue<T> for Priority<T> {
    #[inline(always)]
    fn push(&self, task: T, meta: &mut Meta, aside: Size) -> Result<Placed<T>, T> {
        if let Some(limits) = &self.limits
            && !limits.take(meta.level(), Size::of_task(meta.bytes), Size::ZERO, aside)
        {
            return Err(task);
        }
        Ok(self.place(task, meta))
    }

    fn push_evicting(
        &self,
        task: T,
        meta: &mut Meta,
        aside: Size,
        levels: usize,
        victims: &mut Few<Entry<T>>,
    ) -> Result<Placed<T>, T> {
        let Some(limits) = &self.limits else {
            return self.push(task, meta, aside);
        };
        let spared = self.bytes.iter().skip(levels);
        if spared.map(|bytes| bytes.load(Relaxed)).sum::<u64>() + meta.bytes > limits.max_bytes() {
            return self.push(task, meta, aside);
        }
        // The victims' room passes straight to the new task, so no third task can take it.
        let mut held = Size::ZERO;
        let backoff = Backoff::new();
        while !limits.take(meta.level(), Size::of_task(meta.bytes), held, aside) {
            let others = limits.most_tasks().saturating_sub(held.tasks as usize);
            // An empty ring does not show that a level has no task: one may be on its way in.
            let is_lowest = |&level: &usize| level == 0 || self.len_from(level) >= others;
            let mut candidates = (0..levels).take_while(is_lowest);
            if let Some(victim) = candidates.find_map(|level| self.evict(level)) {
                held.tasks += 1;
                held.bytes += self.note_removal(&victim.meta).bytes;
                victims.push(victim);
                continue;
            }
            // Two submitters that kept their victims' room could wait for each other.
            if held != Size::ZERO {
                limits.give_back(std::mem::replace(&mut held, Size::ZERO));
            }
            if levels == 0 || self.len_from(levels) >= others {
                return self.push(task, meta, aside);
            }
            // Some room is held by a task that another thread is moving in or out.
            backoff.snooze();
        }
        Ok(self.place(task, meta))
    }

    #[inline(always)]
    fn pop(&self) -> Option<Entry<T>> {
        let busy = self.busy_level.load(Relaxed);
        for (index, level) in self.levels.iter().enumerate().rev() {
            // A pop from an empty ring costs a fence, and `is_empty` on a busy one costs a cache
            // miss on its tail. So only the busy level is popped without that test.
            if (index == busy || !level.is_empty())
                && let Some(entry) = level.pop().ok()?
            {
                if index != busy {
                    self.busy_level.store(index, Relaxed);
                }
                return Some(self.free(entry));
            }
        }
        None
    }

    fn remove(&self) -> Option<Entry<T>> {
        Some(self.free(self.levels.iter().rev().find_map(Level::remove)?))
    }

    fn remove_dead(
        &self,
        is_dead: &mut dyn FnMut(&T, &Meta) -> bool,
        wait_for_workers: &dyn Fn(),
    ) -> Option<Entry<T>> {
        let mut levels = self.levels.iter();
        let dead = levels.find_map(|level| level.remove_dead(is_dead, wait_for_workers))?;
        Some(self.free(dead))
    }

    #[inline]
    fn has_ready(&self) -> bool {
        self.levels.iter().any(|level| !level.is_empty())
    }

    fn ready_len(&self) -> usize {
        self.levels.iter().map(Level::len).sum()
    }

    #[inline]
    fn limits(&self) -> Option<&Limits> {
        self.limits.as_ref()
    }

    #[inline]
    fn with_timers(&self) -> Option<&Self> {
        self.timers.as_ref().map(|_| self)
    }
}
