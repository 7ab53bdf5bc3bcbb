//! The list of a pool's feeds.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, SeqCst};

use crossbeam_utils::CachePadded;

use super::FeedRing;
use crate::sys::sync::{AtomicU64, Mutex, barrier};

struct Open<T> {
    rings: Vec<Arc<FeedRing<T>>>,
    /// How many tasks the rings that have left the list had taken in.
    earlier: u64,
}

/// A pool's feeds that are open or still hold tasks.
pub(crate) struct Feeds<T> {
    open: Mutex<Open<T>>,
    /// Goes up with each change to the list. While it is 0, nobody takes the lock.
    version: AtomicU64,
    /// A bit is set when a dormant ring with that `bell` gets a task.
    bells: CachePadded<AtomicU64>,
}

/// Sums over a pool's feeds.
#[derive(Default)]
pub(crate) struct FeedTotals {
    pub(crate) accepted: u64,
    pub(crate) queued: usize,
    pub(crate) capacity: usize,
}

impl<T> Feeds<T> {
    pub(crate) fn new() -> Self {
        Self {
            open: Mutex::new(Open {
                rings: Vec::new(),
                earlier: 0,
            }),
            version: AtomicU64::new(0),
            bells: CachePadded::default(),
        }
    }

    #[inline]
    pub(super) fn version(&self) -> u64 {
        // SeqCst: pairs with the increment in `add`, for a closer or a worker that is about to park.
        self.version.load(SeqCst)
    }

    /// Has the worker read the list again, and poll every ring.
    pub(crate) fn touch(&self) -> bool {
        self.version() != 0 && self.version.fetch_add(1, SeqCst) != 0
    }

    /// The bell for a new ring.
    pub(crate) fn next_bell(&self) -> usize {
        self.open
            .lock()
            .rings
            .last()
            .map_or(0, |last| (last.bell + 1) % u64::BITS as usize)
    }

    pub(super) fn ring_bell(&self, bell: usize) {
        self.bells.fetch_or(1 << bell, SeqCst);
    }

    #[inline]
    pub(super) fn has_rung(&self) -> bool {
        // SeqCst: pairs with `ring_bell`, for a worker that is about to park.
        self.bells.load(SeqCst) != 0
    }

    pub(super) fn take_bells(&self) -> u64 {
        // Acquire: pairs with `ring_bell`, which follows the change to `is_polled`.
        self.bells.swap(0, Acquire)
    }

    /// Takes the fast path from the feeds whose priority `is_closed`.
    pub(crate) fn bar(&self, is_closed: impl Fn(u8) -> bool) {
        let rings = self.rings();
        rings
            .iter()
            .filter(|ring| is_closed(ring.priority))
            .for_each(|ring| ring.door.bar());
    }

    pub(crate) fn unbar(&self, priority: u8) {
        let rings = self.rings();
        rings
            .iter()
            .filter(|ring| ring.priority == priority)
            .for_each(|ring| ring.door.unbar());
    }

    /// Adds a ring if `allow`, which runs under the list's lock, agrees.
    pub(crate) fn add<E>(
        &self,
        ring: &Arc<FeedRing<T>>,
        allow: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        let mut open = self.open.lock();
        self.version.fetch_add(1, SeqCst);
        allow()?;
        open.rings.push(Arc::clone(ring));
        Ok(())
    }

    /// Removes the finished rings. If none is left, it calls `none_left` under the list's lock.
    pub(crate) fn prune(&self, none_left: impl FnOnce()) {
        if self.version() == 0 {
            return;
        }
        let mut open = self.open.lock();
        let Open { rings, earlier } = &mut *open;
        for finished in rings.extract_if(.., |ring| ring.is_finished()) {
            *earlier += finished.tail();
            self.version.fetch_add(1, SeqCst);
        }
        if rings.is_empty() {
            none_left();
        }
    }

    pub(crate) fn rings(&self) -> Vec<Arc<FeedRing<T>>> {
        match self.version() {
            0 => Vec::new(),
            _ => self.open.lock().rings.clone(),
        }
    }

    /// Waits for each producer that may have read ctl before the caller changed it.
    pub(crate) fn wait_for_senders(&self) {
        let rings = self.rings();
        if !rings.is_empty() {
            barrier::heavy();
        }
        rings.iter().for_each(|ring| ring.wait_for_sender());
    }

    /// Ends the worker's streak, if it has one, after the task that it has or is taking.
    pub(crate) fn cut_streaks(&self) {
        self.rings().iter().for_each(|ring| ring.cut_streak());
    }

    /// [`Feeds::cut_streaks`], and waits for a task that is being taken.
    pub(crate) fn stop_streaks(&self) {
        let rings = self.rings();
        rings.iter().for_each(|ring| ring.cut_streak());
        if !rings.is_empty() {
            // Pairs with the barriers in `Streak::claim` and `Work::begin_taking_lightly`.
            barrier::heavy();
        }
        rings.iter().for_each(|ring| ring.wait_for_claim());
    }

    pub(crate) fn totals(&self) -> FeedTotals {
        if self.version() == 0 {
            return FeedTotals::default();
        }
        let open = self.open.lock();
        let rings = || open.rings.iter();
        FeedTotals {
            queued: rings().map(|ring| ring.len()).sum(),
            capacity: rings().map(|ring| ring.capacity()).sum(),
            accepted: open.earlier + rings().map(|ring| ring.tail()).sum::<u64>(),
        }
    }
}

/// Drops the tasks that are still in the rings, which happens only if the pool's driver was
/// abandoned. A ring that has left the list is empty.
impl<T> Drop for Feeds<T> {
    fn drop(&mut self) {
        for ring in self.rings() {
            // SAFETY: each worker and each drain borrows the list, so there is no other consumer.
            while unsafe { ring.pop(|_| false) }.is_some() {}
        }
    }
}
