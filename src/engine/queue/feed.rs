//! Feeds: rings with one producer each, and the list of a pool's open ones.
//!
//! A ring has a [`Producer`] and, at any moment, one consumer: the pool's only worker, or a thread
//! that has stopped the worker in order to drain. Neither side uses a locked instruction. Where one
//! must see the other's write, the rare side pays for both with a heavy [`barrier`].

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crossbeam_utils::CachePadded;

use super::{Entry, Meta, check_memory};
use crate::error::BuildError;
use crate::sys::sync::{AtomicBool, AtomicU64, Backoff, Mutex, UnsafeCell, barrier, copy_into};
use crate::sys::{prefetch, prefetch_for_write};

/// Positions count tasks since the ring was made, and never wrap.
pub(crate) struct FeedRing<T> {
    /// The position of the next task to be sent.
    tail: CachePadded<AtomicU64>,
    /// The position of the next task to be taken.
    head: CachePadded<AtomicU64>,
    known_tail: CachePadded<AtomicU64>,
    /// Whether the producer is between reading ctl and moving `tail`.
    sending: CachePadded<AtomicBool>,
    /// Whether the producer has gone.
    closed: AtomicBool,
    /// A power of two of them, and at least `capacity`.
    slots: Box<[UnsafeCell<MaybeUninit<T>>]>,
    /// When each slot's task was sent, if the pool asks. `tail` and `head` guard them.
    times: Box<[std::sync::atomic::AtomicU64]>,
    capacity: u64,
}

// SAFETY: a slot belongs to the producer until `tail` passes it, and then to the consumer until
// `head` does. Values only move through it.
unsafe impl<T: Send> Sync for FeedRing<T> {}

impl<T> FeedRing<T> {
    #[inline(always)]
    fn index(&self, position: u64) -> usize {
        position as usize & (self.slots.len() - 1)
    }

    #[inline(always)]
    fn slot(&self, position: u64) -> &UnsafeCell<MaybeUninit<T>> {
        // SAFETY: the length is a power of two, so the index is below it.
        unsafe { self.slots.get_unchecked(self.index(position)) }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity as usize
    }

    #[inline(always)]
    pub(crate) fn head(&self) -> u64 {
        // Acquire: pairs with the store in `take`, which frees the slots before it.
        self.head.load(Acquire)
    }

    #[inline(always)]
    pub(crate) fn tail(&self) -> u64 {
        // Acquire: pairs with the store in `Sending::publish`, which fills the slots before it.
        self.tail.load(Acquire)
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        let tail = self.tail();
        tail.saturating_sub(self.head()) as usize
    }

    /// A tail that the consumer has read: the last one, if that is at least `wanted`. Reading a
    /// new one takes the line from the producer.
    #[inline]
    pub(crate) fn tail_beyond(&self, wanted: u64) -> u64 {
        // Acquire and Release: it stands for a read of `tail`, for whoever consumes next too.
        let mut tail = self.known_tail.load(Acquire);
        if tail < wanted {
            tail = self.tail();
            self.known_tail.store(tail, Release);
        }
        tail
    }

    /// The slots from position `from` towards `to`, as far as the end of the array.
    #[inline(always)]
    pub(crate) fn reader(&self, from: u64, to: u64) -> Reader<'_, T> {
        let slots = &self.slots[self.index(from)..];
        Reader {
            slots: slots[..slots.len().min((to - from) as usize)].iter(),
            head: &self.head,
            position: from,
        }
    }

    /// Asks the CPU for the first slot, so that it arrives with the tail and not after it.
    #[inline(always)]
    pub(crate) fn prefetch(&self) {
        prefetch(self.slot(self.head.load(Relaxed)));
    }

    /// Takes the first task, if there is one, with the time that its slot has if it `is_stamped`.
    ///
    /// # Safety
    ///
    /// The caller must be the only consumer.
    pub(crate) unsafe fn pop(&self, is_stamped: impl FnOnce(u64) -> bool) -> Option<Entry<T>> {
        let position = self.head();
        (position < self.tail()).then(|| {
            let mut meta = Meta::NONE;
            if is_stamped(position) {
                meta.ready = self.times[self.index(position)].load(Relaxed);
            }
            // SAFETY: the caller's promise, and the test above.
            let task = unsafe { self.reader(position, position + 1).take() };
            Entry { task, meta }
        })
    }

    /// Whether it will never hold a task again.
    fn is_finished(&self) -> bool {
        // SeqCst: pairs with the store in `Producer::close`, for a worker that is about to park.
        self.closed.load(SeqCst) && self.len() == 0
    }
}

/// What a consumer's loop needs of a ring, in registers.
pub(crate) struct Reader<'a, T> {
    slots: std::slice::Iter<'a, UnsafeCell<MaybeUninit<T>>>,
    head: &'a AtomicU64,
    position: u64,
}

impl<T> Reader<'_, T> {
    #[inline(always)]
    pub(crate) fn is_done(&self) -> bool {
        self.slots.len() == 0
    }

    #[inline(always)]
    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    /// Takes the next task. The reader must not be done.
    ///
    /// # Safety
    ///
    /// The caller must be the only consumer. The reader's position must be the ring's head, and it
    /// must end at or before a value that the caller has had as the tail.
    #[inline(always)]
    pub(crate) unsafe fn take(&mut self) -> T {
        let slot = self.slots.next().expect("the reader is not done");
        // SAFETY: by the caller's promise the slot is full, and the store stops a second read.
        let task = slot.with_mut(|slot| unsafe { (*slot).assume_init_read() });
        self.position += 1;
        self.head.store(self.position, Release);
        task
    }
}

/// The sending end of a ring.
pub(crate) struct Producer<T> {
    ring: Arc<FeedRing<T>>,
    tail: u64,
    /// The slots before this position are known to be free.
    free_until: u64,
}

impl<T> Producer<T> {
    pub(crate) fn new(capacity: usize, keeps_times: bool) -> Result<Self, BuildError> {
        if capacity == 0 {
            return Err(BuildError::new("feed", 0, "a feed holds at least 1 task"));
        }
        check_memory::<(T, u64)>("feed", capacity, 1)?;
        let slots = 0..capacity.next_power_of_two();
        check_memory::<(T, u64)>("feed", slots.len(), 1)?;
        barrier::prepare();
        let empty = |_| UnsafeCell::new(MaybeUninit::uninit());
        let ring = FeedRing {
            tail: CachePadded::default(),
            head: CachePadded::default(),
            known_tail: CachePadded::default(),
            sending: CachePadded::default(),
            closed: AtomicBool::new(false),
            slots: slots.clone().map(empty).collect(),
            times: slots.filter(|_| keeps_times).map(|_| 0.into()).collect(),
            capacity: capacity as u64,
        };
        Ok(Self {
            ring: Arc::new(ring),
            tail: 0,
            free_until: capacity as u64,
        })
    }

    pub(crate) fn ring(&self) -> &Arc<FeedRing<T>> {
        &self.ring
    }

    /// How many tasks it has sent.
    #[inline(always)]
    pub(crate) fn position(&self) -> u64 {
        self.tail
    }

    /// How many slots are known to be free.
    #[inline(always)]
    pub(crate) fn room(&self) -> u64 {
        self.free_until - self.tail
    }

    /// Learns what the consumer has freed. It costs the consumer a cache miss.
    #[inline]
    pub(crate) fn refresh(&mut self) {
        self.free_until = self.ring.head() + self.ring.capacity;
    }

    /// Notes when the task for a free slot was sent.
    pub(crate) fn stamp(&self, position: u64, time: u64) {
        self.ring.times[self.ring.index(position)].store(time, Relaxed);
    }

    /// Announces a send. The caller then reads ctl, and sends only if the pool is open.
    #[inline(always)]
    pub(crate) fn begin(&mut self) -> Sending<'_, T> {
        self.ring.sending.store(true, Relaxed);
        // Pairs with the barrier in `Feeds::wait_for_senders`.
        barrier::light();
        Sending {
            ring: &self.ring,
            tail: &mut self.tail,
            free_until: self.free_until,
        }
    }

    pub(crate) fn close(&mut self) {
        self.ring.closed.store(true, SeqCst);
    }
}

/// A send under way, which a closing pool waits for.
pub(crate) struct Sending<'a, T> {
    ring: &'a FeedRing<T>,
    tail: &'a mut u64,
    free_until: u64,
}

impl<T> Sending<'_, T> {
    /// Sends a task, for which there must be [`room`](Producer::room).
    #[inline(always)]
    pub(crate) fn send(self, task: T) {
        let tail = *self.tail;
        assert!(tail < self.free_until);
        // SAFETY: the slot is free, as just checked, so it belongs to the producer.
        (self.ring.slot(tail)).with_mut(|slot| unsafe { slot.write(MaybeUninit::new(task)) });
        // The worker had these lines last, and a store that waits for one holds up all behind it.
        let ahead = const { 512_usize.div_ceil(size_of::<T>() | 1) as u64 + 1 };
        prefetch_for_write(self.ring.slot(tail + ahead));
        self.publish(tail + 1);
    }

    /// Sends the first `count` of `tasks`, for which there must be [`room`](Producer::room).
    #[inline]
    pub(crate) fn send_from(self, tasks: &mut Vec<T>, count: usize) {
        let tail = *self.tail;
        assert!(count <= tasks.len() && count as u64 <= self.free_until - tail);
        let (wrapped, onward) = self.ring.slots.split_at(self.ring.index(tail));
        let onward = &onward[..count.min(onward.len())];
        let wrapped = &wrapped[..count - onward.len()];
        let left = tasks.len() - count;
        let first = tasks.as_mut_ptr();
        // SAFETY: the slots are free and the vector has the tasks, as just checked. Each is read
        // once, and the vector is then left with the others only.
        unsafe {
            for (slots, from) in [(onward, first), (wrapped, first.add(onward.len()))] {
                copy_into(slots, from.cast::<MaybeUninit<T>>());
            }
            if left > 0 {
                first.copy_from(first.add(count), left);
            }
            tasks.set_len(left);
        }
        self.publish(tail + count as u64);
    }

    #[inline(always)]
    fn publish(self, tail: u64) {
        *self.tail = tail;
        self.ring.tail.store(tail, Release);
    }
}

impl<T> Drop for Sending<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // Release: pairs with the load in `wait_for_senders`, which then sees the new tail.
        self.ring.sending.store(false, Release);
    }
}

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
        for ring in rings {
            let backoff = Backoff::new();
            while ring.sending.load(Acquire) {
                backoff.snooze();
            }
        }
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

    /// Moves the list out, and leaves an empty one that a refresh does not fill.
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
