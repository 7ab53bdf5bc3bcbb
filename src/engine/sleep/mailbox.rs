//! A worker's mailbox: where it waits when idle, and where a task can be put into its hands.
//!
//! ```text
//!  VACANT → CLAIMED → FULL, OPEN or VACANT   a starter reserves it, and its thread starts or fails
//!  CLOSED ⇄ OPEN                             the worker goes idle, or back to work
//!  OPEN → LOCKED → ASLEEP → OPEN             the worker sleeps, and wakes by itself
//!  ASLEEP → LOCKED → OPEN                    another thread wakes it without a task
//!  OPEN, ASLEEP → CLAIMED → FULL → CLOSED    a hand-off
//!  FULL → OPEN                               a drain takes the task
//!  OPEN → LOCKED → VACANT or OPEN            an idle worker tries to retire
//!  CLOSED → VACANT                           a busy worker retires
//! ```
//!
//! The state guards the cells. Whoever moved it to `CLAIMED` or `LOCKED` owns them until they move
//! it on; in `CLOSED` and `FULL` they belong to the one [`Receiver`], except that a drain may take
//! the task from a `FULL` mailbox while ctl holds the workers.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::engine::queue::{Entry, Meta};
use crate::sys::sync::{AtomicU32, Backoff, UnsafeCell};
use crate::sys::wake::Wake;

/// The worker is idle and awake.
const OPEN: u32 = 0;
/// The worker is idle and parked, or about to park.
const ASLEEP: u32 = 1;
/// The worker is idle, and its state will be settled in a few instructions.
const LOCKED: u32 = 2;
const CLAIMED: u32 = 3;
const FULL: u32 = 4;
/// A state of its own, so that a bare task costs the worker no second cache line.
const FULL_WITH_META: u32 = 5;
/// The worker is busy or starting.
const CLOSED: u32 = 6;
const VACANT: u32 = 7;

/// The state comes first, so that it shares a cache line with a task of up to 56 bytes.
#[repr(C)]
pub(crate) struct Mailbox<T> {
    state: AtomicU32,
    task: UnsafeCell<MaybeUninit<T>>,
    meta: UnsafeCell<Option<Meta>>,
    sleeper: UnsafeCell<Option<Wake>>,
}

// SAFETY: the state gives the cells to one thread at a time, and values only move through them.
unsafe impl<T: Send> Sync for Mailbox<T> {}

impl<T> Mailbox<T> {
    pub(crate) fn new() -> Self {
        Self {
            state: AtomicU32::new(VACANT),
            task: UnsafeCell::new(MaybeUninit::uninit()),
            meta: UnsafeCell::new(None),
            sleeper: UnsafeCell::new(None),
        }
    }

    /// Takes a vacant mailbox for a worker that is about to start.
    pub(crate) fn reserve(&self) -> Option<Reservation<'_, T>> {
        // Acquire: pairs with `vacate`, for the cells and for the slot's counters.
        let reserved = self
            .state
            .compare_exchange(VACANT, CLAIMED, Acquire, Relaxed);
        reserved.is_ok().then_some(Reservation(self))
    }

    /// A cheap hint that [`Mailbox::claim`] is worth trying.
    #[inline]
    pub(crate) fn looks_idle(&self) -> bool {
        self.state.load(Relaxed) <= LOCKED
    }

    /// [`Mailbox::looks_idle`], for a submitter that must not miss an idle worker.
    pub(crate) fn is_idle(&self) -> bool {
        // SeqCst: pairs with `open`, for a submitter that has just joined the waiters.
        self.state.load(SeqCst) <= LOCKED
    }

    /// Whether no task is here and no worker is busy here.
    pub(crate) fn is_at_rest(&self) -> bool {
        // Acquire: pairs with `open` and `vacate`, which follow `end_of_batch`.
        matches!(self.state.load(Acquire), OPEN | ASLEEP | LOCKED | VACANT)
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        matches!(self.state.load(Relaxed), FULL | FULL_WITH_META)
    }

    pub(crate) fn is_vacant(&self) -> bool {
        self.state.load(Relaxed) == VACANT
    }

    /// Wins the right to give the worker a task, if it is idle.
    #[inline]
    pub(crate) fn claim(&self) -> Option<Claim<'_, T>> {
        // SeqCst: pairs with `open`, for a submitter that has just joined the waiters.
        match self.state.compare_exchange(OPEN, CLAIMED, SeqCst, SeqCst) {
            Ok(_) => Some(Claim {
                mailbox: self,
                sleeper: None,
            }),
            Err(ASLEEP | LOCKED) => self.claim_slowly(),
            Err(_) => None,
        }
    }

    #[cold]
    fn claim_slowly(&self) -> Option<Claim<'_, T>> {
        let backoff = Backoff::new();
        loop {
            // Acquire: pairs with `vacate`, so that the caller then sees the lower worker count.
            match self.state.load(Acquire) {
                idle @ (OPEN | ASLEEP) if self.shift(idle, CLAIMED) => {
                    return Some(Claim {
                        mailbox: self,
                        // SAFETY: this thread moved the state to `CLAIMED`.
                        sleeper: (idle == ASLEEP)
                            .then(|| unsafe { self.sleeper() })
                            .flatten(),
                    });
                }
                OPEN | ASLEEP => {}
                LOCKED => backoff.snooze(),
                _ => return None,
            }
        }
    }

    /// Ends the worker's sleep, if it is asleep. The caller must then wake it.
    pub(super) fn interrupt(&self) -> Option<Sleeper> {
        // SeqCst: pairs with the store in `doze`.
        if self.state.load(SeqCst) != ASLEEP || !self.shift(ASLEEP, LOCKED) {
            return None;
        }
        // SAFETY: this thread moved the state to `LOCKED`.
        let sleeper = unsafe { self.sleeper() };
        // Release: pairs with the next `shift`, which takes over the cells.
        self.state.store(OPEN, Release);
        Some(Sleeper(sleeper))
    }

    /// The priority of the task that is here, if one is.
    ///
    /// # Safety
    ///
    /// As for [`Receiver::take`].
    pub(crate) unsafe fn priority(&self) -> Option<u8> {
        // Acquire: pairs with the store in `Claim::fill`.
        match self.state.load(Acquire) {
            FULL => Some(0),
            FULL_WITH_META => {
                // SAFETY: the caller's promise, and no submitter touches the cells of a full mailbox.
                (self.meta).with_mut(|cell| unsafe { (*cell).as_ref().map(Meta::priority) })
            }
            _ => None,
        }
    }

    /// Takes a task that the worker has not picked up, and leaves the mailbox open.
    ///
    /// # Safety
    ///
    /// As for [`Receiver::take`].
    pub(crate) unsafe fn steal(&self) -> Option<Entry<T>> {
        // SAFETY: the caller's promise.
        let entry = unsafe { self.read() }?;
        // Release: pairs with the next claim, which takes over the cells.
        self.state.store(OPEN, Release);
        Some(entry)
    }

    /// # Safety
    ///
    /// No other thread may be reading, and after `Some` the caller must move the state on.
    #[inline(always)]
    unsafe fn read(&self) -> Option<Entry<T>> {
        // Acquire: pairs with the store in `Claim::fill`.
        let meta = match self.state.load(Acquire) {
            FULL => None,
            // SAFETY: no submitter touches the cells of a full mailbox.
            FULL_WITH_META => self.meta.with_mut(|cell| unsafe { (*cell).take() }),
            _ => return None,
        };
        // SAFETY: as above. `fill` wrote the task, and the caller stops a second read.
        let task = (self.task).with_mut(|cell| unsafe { (*cell).assume_init_read() });
        let meta = meta.unwrap_or(Meta::NONE);
        Some(Entry { task, meta })
    }

    /// The worker's own end of the mailbox.
    ///
    /// # Safety
    ///
    /// Only the thread started for a successful [`Mailbox::reserve`] may call this, and only once.
    pub(crate) unsafe fn receiver(&self) -> Receiver<'_, T> {
        Receiver {
            mailbox: self,
            is_open: true,
        }
    }

    fn shift(&self, from: u32, to: u32) -> bool {
        // Acquire: pairs with the store that made the worker idle, for the cells. An exchange
        // passes that store on to the next reader, so it needs no `Release` of its own.
        let shifted = self.state.compare_exchange(from, to, Acquire, Relaxed);
        shifted.is_ok()
    }

    /// # Safety
    ///
    /// The caller must own the cells.
    unsafe fn sleeper(&self) -> Option<Wake> {
        // SAFETY: the caller's promise.
        self.sleeper.with_mut(|cell| unsafe { (*cell).clone() })
    }
}

/// The right to put one task in a mailbox. The worker waits until it is used.
#[must_use]
pub(crate) struct Claim<'a, T> {
    mailbox: &'a Mailbox<T>,
    sleeper: Option<Wake>,
}

impl<T> Claim<'_, T> {
    #[inline(always)]
    pub(crate) fn fill(self, task: T, meta: Option<Meta>) -> Sleeper {
        let mailbox = self.mailbox;
        // SAFETY: the state is `CLAIMED` by this thread, so the cells are its own.
        mailbox
            .task
            .with_mut(|cell| unsafe { cell.write(MaybeUninit::new(task)) });
        let full = if meta.is_some() {
            // SAFETY: as above. The cell holds `None`, so nothing is leaked.
            mailbox.meta.with_mut(|cell| unsafe { cell.write(meta) });
            FULL_WITH_META
        } else {
            FULL
        };
        // Release: pairs with the load in `Mailbox::read`.
        mailbox.state.store(full, Release);
        Sleeper(self.sleeper)
    }
}

/// A vacant mailbox, taken for a worker that is about to start.
#[must_use]
pub(crate) struct Reservation<'a, T>(&'a Mailbox<T>);

impl<'a, T> Reservation<'a, T> {
    /// The worker starts with a task.
    pub(crate) fn into_claim(self) -> Claim<'a, T> {
        Claim {
            mailbox: self.0,
            sleeper: None,
        }
    }

    /// The worker starts with no task.
    pub(crate) fn leave_open(self) {
        // Release: passes on what `reserve` acquired from the slot's last worker.
        self.0.state.store(OPEN, Release);
    }

    /// The worker did not start.
    pub(crate) fn leave_vacant(self) {
        // Release: as in `Receiver::vacate`.
        self.0.state.store(VACANT, Release);
    }
}

/// A worker that may have been asleep. Pass it to [`Sleepers::wake`](super::Sleepers::wake), outside
/// the gate.
#[must_use]
pub(crate) struct Sleeper(pub(super) Option<Wake>);

/// The worker's end of a mailbox.
pub(crate) struct Receiver<'a, T> {
    mailbox: &'a Mailbox<T>,
    /// Whether other threads may move the state. If not, it is `CLOSED`.
    is_open: bool,
}

impl<T> Receiver<'_, T> {
    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.is_open
    }

    /// Offers the mailbox to submitters.
    #[inline]
    pub(crate) fn open(&mut self) {
        assert!(!self.is_open);
        self.is_open = true;
        // SeqCst: pairs with `claim`, since the worker looks for waiters next.
        self.mailbox.state.store(OPEN, SeqCst);
    }

    /// Withdraws the offer. It fails if a task has come, or is about to.
    #[inline]
    pub(crate) fn close(&mut self) -> bool {
        self.is_open = self.is_open && !self.mailbox.shift(OPEN, CLOSED);
        !self.is_open
    }

    /// Takes the task if one has come, which closes the mailbox.
    ///
    /// # Safety
    ///
    /// No other thread may be in this method, [`Mailbox::priority`] or [`Mailbox::steal`].
    #[inline(always)]
    pub(crate) unsafe fn take(&mut self) -> Option<Entry<T>> {
        // SAFETY: the caller's promise, and the store below.
        let entry = unsafe { self.mailbox.read() }?;
        self.mailbox.state.store(CLOSED, Relaxed);
        self.is_open = false;
        Some(entry)
    }

    /// Announces that the worker will park. It fails if the mailbox is not simply open.
    pub(super) fn doze(&mut self, wake: &Wake) -> bool {
        if !self.mailbox.shift(OPEN, LOCKED) {
            return false;
        }
        let this = Some(wake.clone());
        // SAFETY: this thread moved the state to `LOCKED`.
        self.mailbox
            .sleeper
            .with_mut(|cell| unsafe { *cell = this });
        // SeqCst: pairs with the load in `interrupt`, since the worker looks at the queue next.
        self.mailbox.state.store(ASLEEP, SeqCst);
        true
    }

    /// Takes back [`Receiver::doze`], or returns `false` if another thread already has.
    pub(super) fn rouse(&mut self) -> bool {
        self.mailbox.shift(ASLEEP, OPEN)
    }

    /// Gives the mailbox up if no task has come and `retire` then succeeds.
    ///
    /// Submitters wait for the answer, so none is turned away by a worker that stays after all,
    /// and none that finds the mailbox vacant still counts its worker.
    pub(crate) fn vacate(self, retire: impl FnOnce() -> bool) -> Result<(), Self> {
        let state = &self.mailbox.state;
        if self.is_open && !self.mailbox.shift(OPEN, LOCKED) {
            return Err(self);
        }
        if retire() {
            // Release: pairs with `reserve` and `claim_slowly`.
            state.store(VACANT, Release);
            return Ok(());
        }
        if self.is_open {
            // Release: pairs with the next `shift`, which takes over the cells.
            state.store(OPEN, Release);
        }
        Err(self)
    }
}
