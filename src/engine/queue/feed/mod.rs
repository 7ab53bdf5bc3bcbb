//! Feeds: rings with one producer each.
//!
//! A ring has a [`Producer`] and, at any moment, one consumer: the pool's only worker, or a thread
//! that has stopped the worker in order to drain. In a stream, neither side uses a locked instruction
//! for a task. Where one must see the other's write, the rare side pays with a heavy [`barrier`].

#![allow(unsafe_code)]

mod door;
mod list;
mod producer;
mod streak;
mod turns;

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crossbeam_utils::CachePadded;

use self::door::Door;
pub(crate) use self::list::Feeds;
pub(crate) use self::producer::{Producer, Sending};
pub(crate) use self::streak::Streak;
pub(crate) use self::turns::Turns;
use super::{Entry, Meta, check_memory};
use crate::error::BuildError;
use crate::sys::aligned::Aligned;
use crate::sys::prefetch;
use crate::sys::sync::{AtomicBool, AtomicU64, UnsafeCell, barrier};

/// Positions count tasks since the ring was made, and never wrap.
pub(crate) struct FeedRing<T> {
    /// The position of the next task to be sent.
    tail: CachePadded<AtomicU64>,
    cursor: CachePadded<Cursor>,
    known_tail: CachePadded<AtomicU64>,
    /// Above the tail while the producer is deciding whether to send, or is sending.
    promised: CachePadded<AtomicU64>,
    /// Whether the producer has gone.
    closed: AtomicBool,
    door: Arc<Door>,
    /// Whether the worker polls it. If not it is dormant, and a send must ring its `bell`.
    is_polled: AtomicBool,
    /// Which bit of the list's bells is this ring's.
    bell: usize,
    priority: u8,
    /// A power of two of them, and at least `capacity`.
    slots: Aligned<UnsafeCell<MaybeUninit<T>>>,
    /// When each slot's task was sent, if the pool asks. `tail` and `head` guard them.
    times: Box<[std::sync::atomic::AtomicU64]>,
    capacity: u64,
}

/// The consumer's place in a ring.
#[derive(Default)]
struct Cursor {
    /// The position of the next task to be taken.
    head: AtomicU64,
    /// Above the head while the worker is deciding whether to take a task in a [`Streak`].
    claimed: AtomicU64,
    /// The position at which a streak ends.
    limit: AtomicU64,
}

impl Cursor {
    /// Takes the task before position `next` out of its slot.
    ///
    /// # Safety
    ///
    /// The caller must be the only consumer, and the slot must be the head's and full.
    #[inline(always)]
    unsafe fn take<T>(&self, slot: &UnsafeCell<MaybeUninit<T>>, next: u64) -> T {
        // SAFETY: the caller's promise, and the store stops a second read.
        let task = slot.with_mut(|slot| unsafe { (*slot).assume_init_read() });
        self.head.store(next, Release);
        task
    }
}

// SAFETY: a slot belongs to the producer until `tail` passes it, and then to the consumer until
// `head` does. Values only move through it.
unsafe impl<T: Send> Sync for FeedRing<T> {}

impl<T> FeedRing<T> {
    fn new(
        capacity: usize,
        keeps_times: bool,
        priority: u8,
        bell: usize,
    ) -> Result<Self, BuildError> {
        if capacity == 0 {
            return Err(BuildError::new("feed", 0, "a feed holds at least 1 task"));
        }
        check_memory::<(T, u64)>("feed", capacity, 1)?;
        let slots = 0..capacity.next_power_of_two();
        check_memory::<(T, u64)>("feed", slots.len(), 1)?;
        barrier::prepare();
        let empty = || UnsafeCell::new(MaybeUninit::uninit());
        let no_memory = || BuildError::new("feed", capacity, "there is not enough memory for it");
        Ok(Self {
            tail: CachePadded::default(),
            cursor: CachePadded::default(),
            known_tail: CachePadded::default(),
            promised: CachePadded::default(),
            closed: AtomicBool::new(false),
            door: Arc::default(),
            is_polled: AtomicBool::new(true),
            bell,
            priority,
            slots: Aligned::new(slots.len(), empty).ok_or_else(no_memory)?,
            times: slots.filter(|_| keeps_times).map(|_| 0.into()).collect(),
            capacity: capacity as u64,
        })
    }

    #[inline(always)]
    fn index(&self, position: u64) -> usize {
        position as usize & (self.slots.len() - 1)
    }

    #[inline(always)]
    fn slot(&self, position: u64) -> &UnsafeCell<MaybeUninit<T>> {
        // SAFETY: the length is a power of two, so the index is below it.
        unsafe { self.slots.get_unchecked(self.index(position)) }
    }

    pub(crate) fn priority(&self) -> u8 {
        self.priority
    }

    pub(crate) fn door(&self) -> &Arc<Door> {
        &self.door
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity as usize
    }

    #[inline(always)]
    pub(crate) fn head(&self) -> u64 {
        // Acquire: pairs with the store in `take`, which frees the slots before it.
        self.cursor.head.load(Acquire)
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

    /// For the consumer. Unlike `len`, it seldom takes the tail's cache line from the producer.
    #[inline]
    fn has_task(&self) -> bool {
        let head = self.head();
        head < self.tail_beyond(head + 1)
    }

    /// A tail that the consumer has read: the last one, if that is at least `wanted`. Reading a
    /// new one costs the producer a cache miss.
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

    /// Asks the CPU for the first slot, so that it arrives with the tail and not after it.
    #[inline(always)]
    pub(crate) fn prefetch(&self) {
        prefetch(self.slot(self.cursor.head.load(Relaxed)));
    }

    /// Takes the first task, if there is one, with the time that its slot has if it `is_stamped`.
    ///
    /// # Safety
    ///
    /// The caller must be the only consumer.
    pub(crate) unsafe fn pop(&self, is_stamped: impl FnOnce(u64) -> bool) -> Option<Entry<T>> {
        self.has_task().then(|| {
            let (position, mut meta) = (self.head(), Meta::NONE);
            meta.set_priority(self.priority);
            if is_stamped(position) {
                meta.ready = self.times[self.index(position)].load(Relaxed);
            }
            // SAFETY: the caller's promise, and the test above.
            let task = unsafe { self.cursor.take(self.slot(position), position + 1) };
            Entry { task, meta }
        })
    }

    /// Moves up to `most` tasks to the end of `tasks`, and says how many.
    ///
    /// # Safety
    ///
    /// The caller must be the only consumer.
    pub(crate) unsafe fn pop_into(&self, tasks: &mut Vec<T>, most: usize) -> usize {
        let head = self.head();
        let ready = self.tail_beyond(head + most as u64).saturating_sub(head) as usize;
        let slots = &self.slots[self.index(head)..];
        let slots = &slots[..slots.len().min(ready).min(most)];
        let read = |slot: &UnsafeCell<MaybeUninit<T>>| {
            // SAFETY: the caller's promise, these slots are below the tail, and the store below
            // stops a second read.
            slot.with_mut(|slot| unsafe { (*slot).assume_init_read() })
        };
        tasks.extend(slots.iter().map(read));
        self.cursor.head.store(head + slots.len() as u64, Release);
        slots.len()
    }

    /// Whether it will never hold a task again.
    fn is_finished(&self) -> bool {
        // SeqCst: pairs with the store in `Producer::close`, for a worker that is about to park.
        self.closed.load(SeqCst) && self.len() == 0
    }
}
