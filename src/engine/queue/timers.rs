//! Delayed tasks that are not yet due.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::atomic::Ordering::SeqCst;

use super::Entry;
use crate::sys::sync::{AtomicU64, Mutex};
use crate::sys::time::NEVER;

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
    /// How many tasks of each priority have come due.
    released: Box<[u64]>,
    inserted: u64,
    /// The serial at which the last flush began.
    mark: u64,
    /// How many timers are left from between each mark and the next. No count is 0.
    since_mark: BTreeMap<u64, usize>,
}

impl<T> Heaps<T> {
    fn soonest(&self) -> Option<(&Timer<T>, usize)> {
        let tops = self.levels.iter().enumerate();
        tops.filter_map(|(level, heap)| Some((heap.peek()?, level)))
            .max()
    }

    fn pop(&mut self, level: usize) -> Option<Entry<T>> {
        let timer = self.levels[level].pop()?;
        let mut earlier = self.since_mark.range_mut(..=timer.serial);
        let (&mark, left) = earlier.next_back().expect("each timer is counted");
        *left -= 1;
        if *left == 0 {
            self.since_mark.remove(&mark);
        }
        Some(timer.entry)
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
                released: vec![0; levels].into(),
                inserted: 0,
                mark: 0,
                since_mark: BTreeMap::new(),
            }),
            next_due: AtomicU64::new(NEVER),
        }
    }

    #[inline]
    pub(super) fn next_due(&self) -> u64 {
        self.next_due.load(SeqCst)
    }

    /// Adds a task that is due at its `ready`, and says whether it is now the soonest.
    pub(super) fn insert(&self, entry: Entry<T>) -> bool {
        self.edit(|heaps| {
            let due = entry.meta.ready;
            let is_soonest = heaps.soonest().is_none_or(|(timer, _)| due < timer.due);
            heaps.levels[entry.meta.level()].push(Timer {
                due,
                serial: heaps.inserted,
                entry,
            });
            heaps.inserted += 1;
            *heaps.since_mark.entry(heaps.mark).or_default() += 1;
            is_soonest
        })
    }

    /// Passes on each task that is due at `now`, soonest first, and says how many there were.
    pub(super) fn release(&self, now: u64, mut ready: impl FnMut(Entry<T>)) -> usize {
        self.edit(|heaps| {
            let mut count = 0;
            while let Some(entry) = heaps.pop_due_by(now) {
                heaps.released[entry.meta.level()] += 1;
                ready(entry);
                count += 1;
            }
            count
        })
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

    pub(super) fn released(&self, level: usize) -> u64 {
        self.heaps.lock().released[level]
    }

    /// Starts a separate count for timers that are added from now on, so that a flush can tell
    /// without a search whether any earlier one is left.
    pub(super) fn mark(&self) -> u64 {
        let mut heaps = self.heaps.lock();
        heaps.mark = heaps.inserted;
        heaps.mark
    }

    pub(super) fn holds_before(&self, mark: u64) -> bool {
        self.heaps.lock().since_mark.range(..mark).next().is_some()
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
