//! Seats: one for each worker index, kept for the life of the pool.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use crossbeam_utils::CachePadded;

use super::counters::Work;
use super::latency::Recorder;
use super::mailbox::{Claim, Mailbox};
use super::sync::thread::JoinHandle;
use super::sync::{AtomicBool, AtomicU64, AtomicUsize, Backoff, Mutex, OnceLock};

pub(crate) struct Seat<T> {
    pub(crate) mailbox: CachePadded<Mailbox<T>>,
    pub(crate) desk: CachePadded<Desk>,
    pub(crate) index: usize,
    pub(crate) latency: Option<Recorder>,
    pub(crate) threads: Mutex<Threads>,
    next: OnceLock<Box<Seat<T>>>,
}

/// What only the seat's worker writes.
#[derive(Default)]
pub(crate) struct Desk {
    pub(crate) work: Work,
    reaching: AtomicBool,
    flushed: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Threads {
    pub(crate) current: Option<JoinHandle<()>>,
    /// The seat's last worker, until the current one has joined it.
    pub(crate) previous: Option<JoinHandle<()>>,
}

impl Desk {
    /// Marks the worker as about to read ctl and then pop, so that `shutdown_now` can wait it out.
    /// Otherwise a late pop could run a task from the middle of those that it returns.
    #[inline]
    pub(crate) fn reach(&self) -> Reach<'_> {
        // SeqCst: pairs with the load in `wait_for_reach`.
        self.reaching.store(true, SeqCst);
        Reach(&self.reaching)
    }

    pub(crate) fn wait_for_reach(&self) {
        let backoff = Backoff::new();
        while self.reaching.load(SeqCst) {
            backoff.snooze();
        }
    }

    /// Says that the worker had no task in hand and no open batch after it saw flush `request`.
    #[inline]
    pub(crate) fn acknowledge(&self, request: u64) {
        // Release: pairs with the load in `has_acknowledged`.
        self.flushed.store(request, Release);
    }

    pub(crate) fn has_acknowledged(&self, request: u64) -> bool {
        self.flushed.load(Acquire) >= request
    }
}

/// A worker between reading ctl and popping.
pub(crate) struct Reach<'a>(&'a AtomicBool);

impl Drop for Reach<'_> {
    #[inline]
    fn drop(&mut self) {
        // Release: pairs with the load in `wait_for_reach`.
        self.0.store(false, Release);
    }
}

impl<T> Seat<T> {
    fn new(index: usize, records_latency: bool) -> Self {
        Self {
            mailbox: CachePadded::new(Mailbox::new()),
            desk: CachePadded::default(),
            index,
            latency: records_latency.then(Recorder::new),
            threads: Mutex::default(),
            next: OnceLock::new(),
        }
    }
}

/// A list that only grows, so any thread can walk it without a lock.
pub(crate) struct Seats<T> {
    pub(crate) first: Seat<T>,
    /// How many seats have been used. The links are only `Acquire`, so by them alone a thread could
    /// miss a new worker that has missed that thread's own write.
    len: AtomicUsize,
}

impl<T> Seats<T> {
    pub(crate) fn new(records_latency: bool) -> Self {
        Self {
            first: Seat::new(0, records_latency),
            len: AtomicUsize::new(1),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Seat<T>> {
        // SeqCst: pairs with the update in `reserve`.
        self.up_to(self.len.load(SeqCst))
    }

    /// Takes the lowest vacant seat among the first `count`.
    pub(crate) fn reserve(&self, count: usize) -> Option<(&Seat<T>, Claim<'_, T>)> {
        let mut seats = self.up_to(count);
        let (seat, claim) = seats.find_map(|seat| Some((seat, seat.mailbox.reserve()?)))?;
        // SeqCst: pairs with the load in `iter`.
        self.len.fetch_max(seat.index + 1, SeqCst);
        Some((seat, claim))
    }

    /// The first `count` seats, made as they are reached.
    fn up_to(&self, count: usize) -> impl Iterator<Item = &Seat<T>> {
        (0..count).scan(&self.first, |seat, index| {
            if index > 0 {
                let make = || Box::new(Seat::new(index, seat.latency.is_some()));
                *seat = seat.next.get_or_init(make);
            }
            Some(*seat)
        })
    }

    pub(crate) fn sum(&self, count: impl Fn(&Work) -> u64) -> u64 {
        self.iter().map(|seat| count(&seat.desk.work)).sum()
    }
}

impl<T> Drop for Seats<T> {
    /// Unlinks one seat at a time: thousands of nested drops could overflow the stack.
    fn drop(&mut self) {
        let mut next = self.first.next.take();
        while let Some(mut seat) = next {
            next = seat.next.take();
        }
    }
}
