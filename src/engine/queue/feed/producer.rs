//! The sending end of a feed's ring.
//!
//! A producer claims positions, reads its door or ctl, and only then fills them and moves the tail. A thread
//! that empties a closed pool, or a worker about to retire or sleep, reads the claim after
//! both have changed. So either the producer sees the change, or the other sees the claim and waits for the
//! tail to reach it.

use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use super::{FeedRing, Feeds};
use crate::error::BuildError;
use crate::sys::prefetch_for_write;
use crate::sys::sync::{Backoff, barrier, copy_into};

pub(crate) struct Producer<T> {
    ring: Arc<FeedRing<T>>,
    /// The slots before this position are known to be free.
    free_until: u64,
    /// Where [`Producer::try_claim`] stops. It is at most `free_until`.
    clear_until: u64,
}

impl<T> Producer<T> {
    pub(crate) fn new(
        capacity: usize,
        keeps_times: bool,
        priority: u8,
        bell: usize,
    ) -> Result<Self, BuildError> {
        Ok(Self {
            ring: Arc::new(FeedRing::new(capacity, keeps_times, priority, bell)?),
            free_until: capacity as u64,
            clear_until: 0,
        })
    }

    pub(crate) fn ring(&self) -> &Arc<FeedRing<T>> {
        &self.ring
    }

    /// How many tasks it has sent.
    #[inline(always)]
    pub(crate) fn position(&self) -> u64 {
        self.ring.promised.load(Relaxed)
    }

    /// How many slots are known to be free.
    #[inline(always)]
    pub(crate) fn room(&self) -> u64 {
        self.free_until - self.position()
    }

    /// Learns what the consumer has freed. It costs the consumer a cache miss.
    #[inline]
    pub(crate) fn refresh(&mut self) {
        self.free_until = self.ring.head() + self.ring.capacity;
    }

    /// Lets [`Producer::try_claim`] have the free slots before `position`.
    pub(crate) fn clear_until(&mut self, position: u64) {
        self.clear_until = position.min(self.free_until);
    }

    /// Notes when the task for a free slot was sent.
    pub(crate) fn stamp(&self, position: u64, time: u64) {
        self.ring.times[self.ring.index(position)].store(time, Relaxed);
    }

    /// Claims `count` slots, if they lie before `clear_until` and need no fence.
    #[inline(always)]
    pub(crate) fn try_claim(&mut self, count: usize) -> Option<Sending<'_, T>> {
        let from = self.position();
        let to = from.checked_add(count as u64)?;
        (to <= self.clear_until)
            .then(|| Sending::begin(&self.ring, from, to))
            .filter(Sending::is_unfenced)
    }

    /// Claims `count` slots with a light barrier. There must be [`room`](Producer::room).
    #[inline(always)]
    pub(crate) fn claim(&mut self, count: usize) -> Sending<'_, T> {
        assert!(count as u64 <= self.room());
        let from = self.position();
        Sending::begin(&self.ring, from, from + count as u64)
    }

    pub(crate) fn close(&mut self) {
        self.ring.closed.store(true, SeqCst);
    }
}

/// A claim on free slots, which a closing pool waits for. Dropping it withdraws it.
pub(crate) struct Sending<'a, T> {
    ring: &'a FeedRing<T>,
    from: u64,
    to: u64,
}

impl<'a, T> Sending<'a, T> {
    #[inline(always)]
    fn begin(ring: &'a FeedRing<T>, from: u64, to: u64) -> Self {
        ring.promised.store(to, Relaxed);
        // Pairs with the barriers in `Feeds::wait_for_senders` and `Turns::fence`.
        barrier::light();
        Self { ring, from, to }
    }

    #[inline(always)]
    pub(crate) fn is_unfenced(&self) -> bool {
        self.ring.door.is_unfenced()
    }

    /// Has the worker poll the ring again, if it is dormant. The claim must be fenced.
    pub(crate) fn rouse(&self, feeds: &Feeds<T>) {
        // SeqCst: pairs with the store in `FeedRing::doze`.
        if !self.ring.is_polled.load(SeqCst) {
            self.ring.is_polled.swap(true, Relaxed);
            feeds.ring_bell(self.ring.bell);
        }
    }

    /// Announces the claim again, for those who read it with no heavy barrier.
    pub(crate) fn fence(&self) {
        // SeqCst: pairs with the load in `FeedRing::promised`.
        self.ring.promised.store(self.to, SeqCst);
    }

    /// Fills a claim of one slot.
    #[inline(always)]
    pub(crate) fn send(self, task: T) {
        assert!(self.to.wrapping_sub(self.from) == 1);
        let slot = self.ring.slot(self.from);
        // The worker had these lines last, and a store that waits for one holds up all behind it.
        let ahead = const { 512_usize.div_ceil(size_of::<T>() | 1) as u64 + 1 };
        prefetch_for_write(self.ring.slot(self.from + ahead));
        // SAFETY: a claimed slot is free, so it belongs to the producer.
        slot.with_mut(|slot| unsafe { slot.write(MaybeUninit::new(task)) });
        self.publish();
    }

    /// Fills the claim from the front of `tasks`.
    #[inline]
    pub(crate) fn send_from(self, tasks: &mut Vec<T>) {
        let count = (self.to - self.from) as usize;
        let left = (tasks.len().checked_sub(count)).expect("there is a task for each slot");
        let (wrapped, onward) = self.ring.slots.split_at(self.ring.index(self.from));
        let onward = &onward[..count.min(onward.len())];
        let wrapped = &wrapped[..count - onward.len()];
        let first = tasks.as_mut_ptr();
        // SAFETY: claimed slots are free, and the vector has the tasks, as just checked. Each is
        // read once, and the vector is then left with the others only.
        unsafe {
            copy_into(onward, first.cast::<MaybeUninit<T>>());
            if !wrapped.is_empty() {
                copy_into(wrapped, first.add(onward.len()).cast::<MaybeUninit<T>>());
            }
            if left > 0 {
                first.copy_from(first.add(count), left);
            }
            tasks.set_len(left);
        }
        self.publish();
    }

    #[inline(always)]
    fn publish(self) {
        let sent = ManuallyDrop::new(self);
        sent.ring.tail.store(sent.to, Release);
    }
}

impl<T> Drop for Sending<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.ring.promised.store(self.from, Relaxed);
    }
}

impl<T> FeedRing<T> {
    fn promised(&self) -> u64 {
        // SeqCst: pairs with the store in `Sending::fence`.
        self.promised.load(SeqCst)
    }

    /// Whether the producer has claimed slots that it has not filled.
    pub(super) fn is_sending(&self) -> bool {
        self.promised() > self.tail()
    }

    /// Makes a fenced ring dormant, unless it has a task or is about to.
    pub(super) fn doze(&self) -> bool {
        self.is_polled.swap(false, SeqCst);
        self.promised() == self.head()
    }

    /// Waits until a claim that was made before the call has been filled or withdrawn.
    pub(super) fn wait_for_sender(&self) {
        let (seen, backoff) = (self.promised(), Backoff::new());
        while seen.min(self.promised()) > self.tail() {
            backoff.snooze();
        }
    }
}
