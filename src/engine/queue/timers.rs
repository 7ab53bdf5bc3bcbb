//! Delayed tasks that are not yet due.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::atomic::Ordering::SeqCst;

use super::{Entry, Sieve};
use crate::sys::sync::{AtomicU64, Mutex};
use crate::sys::time::NEVER;

/// How many timers are sorted at a time. That many fit in a CPU's own cache.
const RUN: usize = 4096;

/// When a task is due, and a serial number that keeps those due together in the order of their
/// submits. The soonest is the greatest, and so the top of a heap.
type Rank = Reverse<(u64, u64)>;

/// A value that is ordered by its rank alone.
struct Ranked<V>(Rank, V);

impl<V> Ord for Ranked<V> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

impl<V> PartialOrd for Ranked<V> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<V> PartialEq for Ranked<V> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<V> Eq for Ranked<V> {}

type Timer<T> = Ranked<Entry<T>>;

/// The timers of one priority. One heap of a million would miss the cache at each of its levels, so
/// a full heap is sorted into a run, and the runs are merged as they are read.
struct Heap<T> {
    fresh: BinaryHeap<Timer<T>>,
    /// Each has the rank of its last timer, which is its soonest.
    runs: BinaryHeap<Ranked<Vec<Timer<T>>>>,
    len: usize,
}

impl<T> Heap<T> {
    fn push(&mut self, timer: Timer<T>) {
        if self.fresh.len() == RUN {
            let mut run = std::mem::take(&mut self.fresh).into_vec();
            run.sort_unstable();
            self.runs.push(Ranked(run[RUN - 1].0, run));
        }
        self.fresh.push(timer);
        self.len += 1;
    }

    fn soonest(&self) -> Option<Rank> {
        (self.fresh.peek().map(|timer| timer.0)).max(self.runs.peek().map(|run| run.0))
    }

    fn pop(&mut self) -> Option<Timer<T>> {
        let soonest = self.soonest()?;
        self.len -= 1;
        let Some(mut run) = self.runs.peek_mut().filter(|run| run.0 == soonest) else {
            return self.fresh.pop();
        };
        let timer = run.1.pop();
        // A few late timers must not keep a whole run's memory.
        if run.1.len() * 8 < run.1.capacity() {
            run.1.shrink_to_fit();
        }
        match run.1.last() {
            Some(next) => run.0 = next.0,
            None => _ = PeekMut::pop(run),
        }
        timer
    }
}

struct Heaps<T> {
    /// One for each priority, so that eviction finds the least important task.
    levels: Box<[Heap<T>]>,
    inserted: u64,
}

impl<T> Heaps<T> {
    fn next_due(&self) -> u64 {
        let soonest = self.levels.iter().filter_map(Heap::soonest).max();
        soonest.map_or(NEVER, |Reverse((due, _))| due)
    }

    fn pop(&mut self) -> Option<Timer<T>> {
        self.levels
            .iter_mut()
            .max_by_key(|heap| heap.soonest())?
            .pop()
    }
}

pub(crate) struct Timers<T> {
    heaps: Mutex<Heaps<T>>,
    /// `NEVER` exactly when there are no timers. Workers read it without the lock.
    next_due: AtomicU64,
}

impl<T> Timers<T> {
    pub(super) fn new(levels: usize) -> Self {
        let heap = |_| Heap {
            fresh: BinaryHeap::new(),
            runs: BinaryHeap::new(),
            len: 0,
        };
        Self {
            heaps: Mutex::new(Heaps {
                levels: (0..levels).map(heap).collect(),
                inserted: 0,
            }),
            next_due: AtomicU64::new(NEVER),
        }
    }

    #[inline]
    pub(super) fn next_due(&self) -> u64 {
        self.next_due.load(SeqCst)
    }

    /// When the last of them is due.
    pub(crate) fn last_due(&self) -> Option<u64> {
        let heaps = self.heaps.lock();
        let fresh = heaps.levels.iter().flat_map(|heap| &heap.fresh);
        let runs = heaps
            .levels
            .iter()
            .flat_map(|heap| &heap.runs)
            .map(|run| &run.1[0]);
        fresh.chain(runs).map(|timer| timer.1.meta.ready).max()
    }

    /// Adds a task that is due at its `ready`, and says whether it is now the soonest.
    pub(super) fn insert(&self, entry: Entry<T>) -> bool {
        self.edit(|heaps| {
            let (due, next_due) = (entry.meta.ready, heaps.next_due());
            heaps.inserted += 1;
            heaps.levels[entry.meta.level()].push(Ranked(Reverse((due, heaps.inserted)), entry));
            due < next_due
        })
    }

    /// Passes on each task that is due at `now`, soonest first, and says how many there were.
    pub(super) fn release(&self, now: u64, ready: impl FnMut(Entry<T>)) -> usize {
        self.edit(|heaps| {
            let due =
                std::iter::from_fn(|| Some((heaps.next_due() <= now).then(|| heaps.pop())??.1));
            due.map(ready).count()
        })
    }

    pub(super) fn sift(&self, sieve: Sieve<'_, T>) {
        self.edit(|heaps| {
            let all = std::iter::from_fn(|| heaps.pop());
            let kept = Vec::from_iter(
                all.filter_map(|Ranked(rank, entry)| Some(Ranked(rank, sieve(entry)?))),
            );
            kept.into_iter()
                .for_each(|timer| heaps.levels[timer.1.meta.level()].push(timer));
        });
    }

    pub(super) fn pop_level(&self, level: usize) -> Option<Entry<T>> {
        self.edit(|heaps| Some(heaps.levels[level].pop()?.1))
    }

    pub(super) fn len_from(&self, level: usize) -> usize {
        self.heaps.lock().levels[level..]
            .iter()
            .map(|heap| heap.len)
            .sum()
    }

    fn edit<R>(&self, change: impl FnOnce(&mut Heaps<T>) -> R) -> R {
        let mut heaps = self.heaps.lock();
        let result = change(&mut heaps);
        // SeqCst: pairs with the load in `next_due` by a worker that is about to park.
        self.next_due.store(heaps.next_due(), SeqCst);
        result
    }
}
