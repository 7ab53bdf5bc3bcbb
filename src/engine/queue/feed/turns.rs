//! A worker's view of the feeds: those that it polls, in turn, and those that are dormant.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{FeedRing, Feeds};
use crate::sys::sync::{FENCED_TASKS, FEW_FEEDS, barrier};

/// How many refreshes a feed may stay empty for before it goes dormant.
const PATIENCE: u64 = 16;

struct Polled<T> {
    ring: Arc<FeedRing<T>>,
    /// Its head when it was last fenced, and when the idle feeds were last looked for.
    fenced_at: u64,
    seen_at: u64,
}

impl<T> Polled<T> {
    fn new(ring: Arc<FeedRing<T>>) -> Self {
        let head = ring.head();
        Self {
            ring,
            fenced_at: head,
            seen_at: head,
        }
    }

    /// Says whether that calls for a heavy barrier.
    fn fence(&mut self) -> bool {
        self.fenced_at = self.ring.head();
        self.ring.door.fence()
    }
}

pub(crate) struct Turns<T> {
    polled: Vec<Polled<T>>,
    /// The rings of each bell. It is empty while there are so few feeds that all are polled.
    dormant: Vec<Vec<Arc<FeedRing<T>>>>,
    version: u64,
    refreshes: u64,
    /// Whose turn is next: an index into `polled`, or its length for the shared queue.
    turn: usize,
}

impl<T> Turns<T> {
    pub(crate) fn new() -> Self {
        Self {
            polled: Vec::new(),
            dormant: Vec::new(),
            version: 0,
            refreshes: 0,
            turn: 0,
        }
    }

    #[inline]
    pub(crate) fn rings(&self) -> impl ExactSizeIterator<Item = &FeedRing<T>> {
        self.polled.iter().map(|polled| &*polled.ring)
    }

    #[inline]
    pub(crate) fn ring(&self, index: usize) -> &FeedRing<T> {
        &self.polled[index].ring
    }

    /// Each ring in turn, and then `None` for the shared queue.
    #[inline]
    pub(crate) fn next_turn(&mut self) -> Option<Arc<FeedRing<T>>> {
        let polled = self.polled.get(self.turn);
        self.turn = polled.map_or(0, |_| self.turn + 1);
        polled.map(|polled| Arc::clone(&polled.ring))
    }

    /// The index of a ring that has a task.
    #[inline(always)]
    pub(crate) fn poll(&self) -> Option<usize> {
        self.rings().position(|ring| {
            ring.prefetch();
            ring.len() > 0
        })
    }

    /// Whether a dormant ring has a task.
    #[inline(always)]
    pub(crate) fn has_rung(&self, feeds: &Feeds<T>) -> bool {
        !self.dormant.is_empty() && feeds.has_rung()
    }

    /// The highest priority among the rings that have a task, and the index of one such.
    pub(crate) fn top(&self) -> Option<(usize, usize)> {
        let ready = self.rings().enumerate().filter(|(_, ring)| ring.has_task());
        ready
            .map(|(index, ring)| (ring.priority.into(), index))
            .max()
    }

    #[inline]
    pub(crate) fn queued(&self) -> usize {
        self.rings().map(FeedRing::len).sum()
    }

    /// Whether a producer is in the middle of a send.
    pub(crate) fn any_is_sending(&self) -> bool {
        self.rings().any(FeedRing::is_sending)
    }

    #[inline]
    pub(crate) fn has_finished(&self) -> bool {
        self.rings().any(FeedRing::is_finished)
    }

    /// Brings in the rings that are new, or have been roused.
    #[inline]
    pub(crate) fn refresh(&mut self, feeds: &Feeds<T>) {
        if feeds.version() != self.version || self.has_rung(feeds) {
            self.update(feeds);
        }
    }

    #[cold]
    fn update(&mut self, feeds: &Feeds<T>) {
        let (version, bells) = (feeds.version(), feeds.take_bells());
        if std::mem::replace(&mut self.version, version) != version {
            self.polled = feeds.rings().into_iter().map(Polled::new).collect();
            let bells = if self.polled.len() > FEW_FEEDS {
                u64::BITS
            } else {
                0
            };
            self.dormant = (0..bells).map(|_| Vec::new()).collect();
        }
        for (_, rings) in self
            .dormant
            .iter_mut()
            .enumerate()
            .filter(|(bell, _)| bells >> bell & 1 == 1)
        {
            let roused = rings.extract_if(.., |ring| ring.is_polled.load(Relaxed));
            self.polled.extend(roused.map(Polled::new));
        }
    }

    /// Lets the rings go dormant that have been idle for a while, or since the last sleep.
    #[inline]
    pub(crate) fn tidy(&mut self, is_sleeping: bool) {
        self.refreshes += 1;
        if !self.dormant.is_empty() && (is_sleeping || self.refreshes.is_multiple_of(PATIENCE)) {
            self.drop_idle();
        }
    }

    #[cold]
    fn drop_idle(&mut self) {
        let is_idle = |polled: &Polled<T>| polled.ring.tail() == polled.seen_at;
        Self::fence_all(self.polled.iter_mut().filter(|polled| is_idle(polled)));
        let dozes = |polled: &mut Polled<T>| {
            let dozes = is_idle(polled) && polled.ring.doze();
            polled.seen_at = polled.ring.head();
            dozes
        };
        for Polled { ring, .. } in self.polled.extract_if(.., dozes) {
            self.dormant[ring.bell].push(ring);
        }
    }

    /// Tells the producers of the busy rings that they need no fence. For the only worker.
    pub(crate) fn unfence(&self) {
        for Polled {
            ring, fenced_at, ..
        } in &self.polled
        {
            if !ring.door.is_unfenced()
                && ring.head() - fenced_at >= FENCED_TASKS
                && barrier::is_available()
            {
                ring.door.unfence();
            }
        }
    }

    /// Has the producers fence their claims and look for sleepers, as the worker is about to sleep.
    pub(crate) fn fence(&mut self) {
        Self::fence_all(self.polled.iter_mut());
    }

    fn fence_all<'a>(rings: impl Iterator<Item = &'a mut Polled<T>>)
    where
        T: 'a,
    {
        if rings
            .filter_map(|polled| polled.fence().then_some(()))
            .count()
            > 0
        {
            // Pairs with the barrier in `Sending::begin`.
            barrier::heavy();
        }
    }
}
