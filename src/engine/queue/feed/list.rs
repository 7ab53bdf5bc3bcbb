//! The list of a pool's feeds, and a worker's copy of it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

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
        }
    }

    #[inline]
    fn version(&self) -> u64 {
        // SeqCst: pairs with the increment in `add`, for a closer or a worker that is about to park.
        self.version.load(SeqCst)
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

/// A worker's copy of the list, which it reads without the lock.
pub(crate) struct FeedList<T> {
    rings: Vec<Arc<FeedRing<T>>>,
    version: u64,
    /// Whose turn is next: a ring's index, or the length for the shared queue.
    turn: usize,
}

impl<T> FeedList<T> {
    pub(crate) fn new() -> Self {
        Self {
            rings: Vec::new(),
            version: 0,
            turn: 0,
        }
    }

    #[inline]
    pub(crate) fn rings(&self) -> &[Arc<FeedRing<T>>] {
        &self.rings
    }

    /// Moves the list out, and leaves an empty one. Put it back before the next refresh.
    pub(crate) fn lend(&mut self) -> Self {
        Self {
            rings: std::mem::take(&mut self.rings),
            ..*self
        }
    }

    /// Each ring in turn, and then `None` for the shared queue.
    #[inline]
    pub(crate) fn next_turn(&mut self) -> Option<&FeedRing<T>> {
        let ring = self.rings.get(self.turn);
        self.turn = ring.map_or(0, |_| self.turn + 1);
        ring.map(|ring| &**ring)
    }

    /// The index of a ring that has a task.
    #[inline(always)]
    pub(crate) fn poll(&self) -> Option<usize> {
        self.rings.iter().position(|ring| {
            ring.prefetch();
            ring.len() > 0
        })
    }

    /// Whether a producer is in the middle of a send.
    pub(crate) fn any_is_sending(&self) -> bool {
        self.rings.iter().any(|ring| ring.is_sending())
    }

    #[inline]
    pub(crate) fn has_finished(&self) -> bool {
        self.rings.iter().any(|ring| ring.is_finished())
    }

    #[inline]
    pub(crate) fn refresh(&mut self, feeds: &Feeds<T>) {
        let version = feeds.version();
        if version != self.version {
            (self.rings, self.version) = (feeds.rings(), version);
        }
    }

    #[inline]
    pub(crate) fn queued(&self) -> usize {
        self.rings.iter().map(|ring| ring.len()).sum()
    }
}
