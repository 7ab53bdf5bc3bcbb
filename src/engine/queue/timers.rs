//! Delayed tasks that are not yet due.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::sync::atomic::Ordering::SeqCst;

use super::Entry;
use crate::engine::clock::NEVER;
use crate::engine::sync::{AtomicU64, Mutex};

struct Timer<T> {
    due: u64,
    /// Keeps tasks that are due together in the order of their submits.
    serial: u64,
    entry: Entry<T>,
}

impl<T> Ord for Timer<T> {
    /// The soonest is the greatest, and so the top of its heap.
    fn cmp(&self, other: &Self) -> Ordering {
        (other.due, other.serial).cmp(&(self.due, self.serial))
    }
}

impl<T> PartialOrd for Timer<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Timer<T> {
    fn eq(&self, other: &Self) -> bool {
        self.serial == other.serial
    }
}

impl<T> Eq for Timer<T> {}

struct Heaps<T> {
    /// One for each priority, so that eviction finds the least important task.
    levels: Box<[BinaryHeap<Timer<T>>]>,
    inserted: u64,
}

impl<T> Heaps<T> {
    fn soonest(&self) -> Option<(&Timer<T>, usize)> {
        let tops = self.levels.iter().enumerate();
        tops.filter_map(|(level, heap)| Some((heap.peek()?, level)))
            .max()
    }

    fn pop(&mut self, level: usize) -> Option<Entry<T>> {
        self.levels[level].pop().map(|timer| timer.entry)
    }

    fn pop_due_by(&mut self, time: u64) -> Option<Entry<T>> {
        let (_, level) = self.soonest().filter(|(timer, _)| timer.due <= time)?;
        self.pop(level)
    }
}

pub(super) struct Timers<T> {
    heaps: Mutex<Heaps<T>>,
    /// `NEVER` exactly when there are no timers. Workers read it without the lock.
    next_due: AtomicU64,
}

impl<T> Timers<T> {
    pub(super) fn new(levels: usize) -> Self {
        Self {
            heaps: Mutex::new(Heaps {
                levels: (0..levels).map(|_| BinaryHeap::new()).collect(),
                inserted: 0,
            }),
            next_due: AtomicU64::new(NEVER),
        }
    }

    pub(super) fn next_due(&self) -> u64 {
        self.next_due.load(SeqCst)
    }

    pub(super) fn insert(&self, entry: Entry<T>) {
        let due = entry.meta.as_ref().map_or(0, |meta| meta.ready);
        self.edit(|heaps| {
            heaps.levels[entry.level()].push(Timer {
                due: due.min(NEVER - 1),
                serial: heaps.inserted,
                entry,
            });
            heaps.inserted += 1;
        });
    }

    /// Passes on each task that is due at `now`, soonest first.
    pub(super) fn release(&self, now: u64, ready: impl FnMut(Entry<T>)) {
        self.edit(|heaps| std::iter::from_fn(|| heaps.pop_due_by(now)).for_each(ready));
    }

    pub(super) fn pop_soonest(&self) -> Option<Entry<T>> {
        self.edit(|heaps| heaps.pop_due_by(NEVER))
    }

    pub(super) fn pop_level(&self, level: usize) -> Option<Entry<T>> {
        self.edit(|heaps| heaps.pop(level))
    }

    pub(super) fn len_from(&self, level: usize) -> usize {
        let heaps = self.heaps.lock();
        heaps.levels[level..].iter().map(BinaryHeap::len).sum()
    }

    pub(super) fn inserted(&self) -> u64 {
        self.heaps.lock().inserted
    }

    pub(super) fn holds_any_before(&self, serial: u64) -> bool {
        let heaps = self.heaps.lock();
        heaps.levels.iter().flatten().any(|t| t.serial < serial)
    }

    /// Runs `read` while no task is being released.
    pub(super) fn while_still<R>(&self, read: impl FnOnce() -> R) -> R {
        let _heaps = self.heaps.lock();
        read()
    }

    fn edit<R>(&self, change: impl FnOnce(&mut Heaps<T>) -> R) -> R {
        let mut heaps = self.heaps.lock();
        let result = change(&mut heaps);
        let next_due = heaps.soonest().map_or(NEVER, |(timer, _)| timer.due);
        // SeqCst: pairs with the load in `next_due` by a worker that is about to park.
        self.next_due.store(next_due, SeqCst);
        result
    }
}
