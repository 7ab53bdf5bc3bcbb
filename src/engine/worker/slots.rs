//! What a pool keeps about its workers: a slot for each index, and what they all share.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::batch::Held;
use super::start::Launcher;
use crate::engine::holder::Removal;
use crate::engine::ledger::counters::Work;
use crate::engine::ledger::latency::Recorder;
use crate::engine::queue::Entry;
use crate::engine::sleep::{Mailbox, Reservation};
use crate::sys::affinity::Mask;
use crate::sys::runtime::Spawned;
use crate::sys::sync::{AtomicU64, AtomicUsize, Mutex, MutexGuard, OnceLock};
use crate::sys::time::nanos;

/// The place of one worker after another, kept for the life of the pool.
pub(crate) struct WorkerSlot<T> {
    mailbox: CachePadded<Mailbox<T>>,
    work: CachePadded<Work>,
    /// The last flush request that the worker has answered.
    flushed: AtomicU64,
    index: usize,
    latency: Option<Recorder>,
    held: Mutex<Held<T>>,
    threads: Mutex<Threads>,
    next: OnceLock<Box<WorkerSlot<T>>>,
}

#[derive(Default)]
pub(crate) struct Threads {
    pub(crate) current: Option<Spawned>,
    /// The slot's last worker, until the current one has joined it.
    pub(crate) previous: Option<Spawned>,
}

impl<T> WorkerSlot<T> {
    fn new(index: usize, records_latency: bool) -> Self {
        Self {
            mailbox: CachePadded::new(Mailbox::new()),
            work: CachePadded::default(),
            flushed: AtomicU64::new(0),
            index,
            latency: records_latency.then(Recorder::new),
            held: Mutex::new(Held::new()),
            threads: Mutex::default(),
            next: OnceLock::new(),
        }
    }

    #[inline(always)]
    pub(crate) fn mailbox(&self) -> &Mailbox<T> {
        &self.mailbox
    }

    #[inline(always)]
    pub(crate) fn work(&self) -> &Work {
        &self.work
    }

    pub(crate) fn index(&self) -> usize {
        self.index
    }

    #[inline]
    pub(crate) fn latency(&self) -> Option<&Recorder> {
        self.latency.as_ref()
    }

    /// The tasks that wait for the worker's sink. The worker locks this before it begins taking.
    pub(super) fn lock_held(&self) -> MutexGuard<'_, Held<T>> {
        self.held.lock()
    }

    /// Takes those tasks out, for a drain.
    pub(crate) fn take_held(&self, which: Removal) -> Vec<Entry<T>> {
        let taken = self
            .lock_held()
            .extract(|meta| which.covers(meta.priority()));
        self.work.release(taken.len());
        taken
    }

    pub(crate) fn lock_threads(&self) -> MutexGuard<'_, Threads> {
        self.threads.lock()
    }

    /// Says that the worker had no task in hand and no open batch after it saw flush `request`.
    #[inline]
    pub(super) fn acknowledge(&self, request: u64) {
        // Release: pairs with the load in `has_acknowledged`.
        self.flushed.store(request, Release);
    }

    pub(crate) fn has_acknowledged(&self, request: u64) -> bool {
        self.flushed.load(Acquire) >= request
    }
}

/// How often the handler factory has failed in a row, and when it may be called again.
#[derive(Default)]
struct SetUpBackoff {
    failures: u32,
    retry_at: u64,
}

/// So many failures in a row are retried at once.
const FREE_FAILURES: u32 = 3;
/// The first and the longest pause after those, in nanoseconds.
const SET_UP_PAUSES: (u64, u64) = (1_000_000, 1_000_000_000);

pub(crate) struct Workers<T> {
    /// The head of a list that only grows, so any thread can walk it without a lock.
    first: WorkerSlot<T>,
    /// How many slots have been used. It is `SeqCst` and the links are only `Acquire`: by the links
    /// alone, a thread that writes and then walks the slots could miss a new worker, while that
    /// worker missed the write.
    len: AtomicUsize,
    /// How many times a flush has asked the workers to answer.
    flushes: CachePadded<AtomicU64>,
    /// How many tasks have gone back from a worker to the queue or the policy.
    returns: AtomicU64,
    /// In nanoseconds.
    keep_alive: AtomicU64,
    largest: std::sync::atomic::AtomicUsize,
    /// Dropped at termination, and the user's factory with it.
    launcher: Mutex<Option<Launcher>>,
    backoff: Mutex<SetUpBackoff>,
    mask: Mask,
}

impl<T> Workers<T> {
    pub(crate) fn new(records_latency: bool, keep_alive: Duration) -> Self {
        Self {
            first: WorkerSlot::new(0, records_latency),
            len: AtomicUsize::new(1),
            flushes: CachePadded::default(),
            returns: AtomicU64::new(0),
            keep_alive: AtomicU64::new(nanos(keep_alive)),
            largest: 0.into(),
            launcher: Mutex::new(None),
            backoff: Mutex::default(),
            mask: Mask::current(),
        }
    }

    #[inline(always)]
    pub(crate) fn first(&self) -> &WorkerSlot<T> {
        &self.first
    }

    #[inline]
    pub(crate) fn slots(&self) -> impl Iterator<Item = &WorkerSlot<T>> {
        // SeqCst: pairs with the update in `reserve`.
        self.up_to(self.len.load(SeqCst))
    }

    /// A hint that a worker is idle. It is cheap to read: a busy worker keeps writing the queue's
    /// head, but not its mailbox.
    #[inline(always)]
    pub(crate) fn any_looks_idle(&self) -> bool {
        self.first.mailbox.looks_idle() || self.len.load(Relaxed) > 1 && self.other_looks_idle()
    }

    #[inline(never)]
    fn other_looks_idle(&self) -> bool {
        self.slots().skip(1).any(|slot| slot.mailbox.looks_idle())
    }

    /// Takes the lowest vacant slot among the first `count`.
    pub(super) fn reserve(&self, count: usize) -> Option<(&WorkerSlot<T>, Reservation<'_, T>)> {
        let mut slots = self.up_to(count);
        let (slot, reserved) = slots.find_map(|slot| Some((slot, slot.mailbox.reserve()?)))?;
        // SeqCst: pairs with the load in `slots`.
        self.len.fetch_max(slot.index + 1, SeqCst);
        Some((slot, reserved))
    }

    /// The first `count` slots, made as they are reached.
    #[inline]
    fn up_to(&self, count: usize) -> impl Iterator<Item = &WorkerSlot<T>> {
        (0..count).scan(&self.first, |slot, index| {
            if index > 0 {
                let make = || Box::new(WorkerSlot::new(index, slot.latency.is_some()));
                *slot = slot.next.get_or_init(make);
            }
            Some(*slot)
        })
    }

    pub(crate) fn sum(&self, count: impl Fn(&Work) -> u64) -> u64 {
        self.slots().map(|slot| count(&slot.work)).sum()
    }

    /// Waits for each worker that was taking a task at the call.
    pub(crate) fn wait_for_taking(&self) {
        self.slots().for_each(|slot| slot.work.wait_for_taking());
    }

    /// Asks every busy worker to end its batch and acknowledge the number that this returns.
    pub(crate) fn request_flush(&self) -> u64 {
        // Release: pairs with `flush_request`, so that the worker's answer follows the request.
        self.flushes.fetch_add(1, Release) + 1
    }

    #[inline(always)]
    pub(super) fn flush_request(&self) -> u64 {
        self.flushes.load(Acquire)
    }

    pub(crate) fn returns(&self) -> u64 {
        // Acquire: pairs with `note_return`, so a flush that begins with this count sees the task.
        self.returns.load(Acquire)
    }

    pub(crate) fn note_return(&self) {
        self.returns.fetch_add(1, Release);
    }

    pub(super) fn keep_alive(&self) -> u64 {
        self.keep_alive.load(SeqCst)
    }

    pub(crate) fn set_keep_alive(&self, keep_alive: Duration) {
        // SeqCst: pairs with the load in `keep_alive` by a worker that is about to park.
        self.keep_alive.store(nanos(keep_alive), SeqCst);
    }

    pub(crate) fn largest(&self) -> usize {
        self.largest.load(Relaxed)
    }

    pub(super) fn note_count(&self, workers: usize) {
        self.largest.fetch_max(workers, Relaxed);
    }

    pub(super) fn launcher(&self) -> MutexGuard<'_, Option<Launcher>> {
        self.launcher.lock()
    }

    pub(crate) fn take_launcher(&self) -> Option<Launcher> {
        self.launcher.lock().take()
    }

    /// When the factory may next be called.
    pub(super) fn set_up_at(&self) -> u64 {
        self.backoff.lock().retry_at
    }

    pub(super) fn note_set_up(&self) {
        *self.backoff.lock() = SetUpBackoff::default();
    }

    pub(super) fn note_failed_set_up(&self, now: u64) {
        let mut backoff = self.backoff.lock();
        backoff.failures = backoff.failures.saturating_add(1);
        if let Some(doublings) = backoff.failures.checked_sub(FREE_FAILURES + 1) {
            let (first, longest) = SET_UP_PAUSES;
            backoff.retry_at = now + (first << doublings.min(20)).min(longest);
        }
    }

    /// The CPUs of a worker that is not pinned.
    pub(super) fn mask(&self) -> &Mask {
        &self.mask
    }
}

impl<T> Drop for Workers<T> {
    /// Unlinks one slot at a time: thousands of nested drops could overflow the stack.
    fn drop(&mut self) {
        let mut next = self.first.next.take();
        while let Some(mut slot) = next {
            next = slot.next.take();
        }
    }
}
