//! A worker's mailbox: where it waits when idle, and where a task can be put into its hands.
//!
//! ```text
//!  VACANT ⇄ CLOSED ⇄ OPEN ⇄ ASLEEP         the worker moves between these
//!  OPEN, ASLEEP → CLAIMED → FULL → CLOSED   a hand-off
//!  ASLEEP → LOCKED → OPEN                   a wake-up without a task
//!  OPEN → LOCKED → VACANT or OPEN           the worker tries to retire
//! ```
//!
//! The state guards the cells. Whoever moved it to `CLAIMED` or `LOCKED` owns them until they move
//! it on; in `CLOSED` and `FULL` they belong to the one [`Tenant`].

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::queue::{Entry, Meta};
use super::sync::thread::{self, Thread};
use super::sync::{AtomicU32, AtomicUsize, Backoff, UnsafeCell};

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
    sleeper: UnsafeCell<Option<Thread>>,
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
    pub(crate) fn reserve(&self) -> Option<Claim<'_, T>> {
        // Acquire: pairs with `vacate`, for the cells and for the seat's counters.
        let reserved = self
            .state
            .compare_exchange(VACANT, CLAIMED, Acquire, Relaxed);
        reserved.is_ok().then_some(Claim {
            mailbox: self,
            sleeper: None,
        })
    }

    /// A cheap hint that [`Mailbox::claim`] is worth trying.
    #[inline]
    pub(crate) fn looks_idle(&self) -> bool {
        self.state.load(Relaxed) <= LOCKED
    }

    /// Whether no task is here and no worker is busy here.
    pub(crate) fn is_at_rest(&self) -> bool {
        // Acquire: pairs with `open` and `vacate`, which follow `end_of_batch`.
        matches!(self.state.load(Acquire), OPEN | ASLEEP | LOCKED | VACANT)
    }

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

    /// Wakes the worker if it is asleep, and says whether this call did it.
    pub(crate) fn wake(&self, sleepers: &AtomicUsize) -> bool {
        // SeqCst: pairs with the store in `doze`.
        if self.state.load(SeqCst) != ASLEEP || !self.shift(ASLEEP, LOCKED) {
            return false;
        }
        // SAFETY: this thread moved the state to `LOCKED`.
        let sleeper = unsafe { self.sleeper() };
        // Release: pairs with the next `shift`, which takes over the cells.
        self.state.store(OPEN, Release);
        Sleeper(sleeper).wake(sleepers);
        true
    }

    /// The worker's own end of the mailbox.
    ///
    /// # Safety
    ///
    /// Only the thread started for a successful [`Mailbox::reserve`] may call this, and only once.
    pub(crate) unsafe fn tenant(&self) -> Tenant<'_, T> {
        Tenant {
            mailbox: self,
            offered: true,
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
    unsafe fn sleeper(&self) -> Option<Thread> {
        // SAFETY: the caller's promise.
        self.sleeper.with_mut(|cell| unsafe { (*cell).clone() })
    }
}

/// The right to put one task in a mailbox. The worker waits until it is used.
#[must_use]
pub(crate) struct Claim<'a, T> {
    mailbox: &'a Mailbox<T>,
    sleeper: Option<Thread>,
}

impl<T> Claim<'_, T> {
    #[inline]
    pub(crate) fn fill(self, Entry { task, meta }: Entry<T>) -> Sleeper {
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
        // Release: pairs with the load in `Tenant::take`.
        mailbox.state.store(full, Release);
        Sleeper(self.sleeper)
    }

    /// Ends a reservation whose worker starts with no task.
    pub(crate) fn leave_open(self) {
        // Release: passes on what `reserve` acquired from the seat's last worker.
        self.mailbox.state.store(OPEN, Release);
    }

    /// Ends a reservation whose worker did not start.
    pub(crate) fn leave_vacant(self) {
        // Release: as in `Tenant::vacate`.
        self.mailbox.state.store(VACANT, Release);
    }
}

/// A worker that may need unparking, which is best done outside the gate.
#[must_use]
pub(crate) struct Sleeper(Option<Thread>);

impl Sleeper {
    /// Counts it out of `sleepers` at once. It may wait long for a CPU, and until then every submit
    /// would search the seats for it.
    #[inline]
    pub(crate) fn wake(self, sleepers: &AtomicUsize) {
        if let Some(thread) = self.0 {
            sleepers.fetch_sub(1, Relaxed);
            thread.unpark();
        }
    }
}

/// The worker's end of a mailbox.
pub(crate) struct Tenant<'a, T> {
    mailbox: &'a Mailbox<T>,
    /// Whether other threads may move the state. If not, it is `CLOSED`.
    offered: bool,
}

impl<T> Tenant<'_, T> {
    #[inline]
    pub(crate) fn is_offered(&self) -> bool {
        self.offered
    }

    /// Offers the mailbox to submitters.
    #[inline]
    pub(crate) fn open(&mut self) {
        assert!(!self.offered);
        self.offered = true;
        // SeqCst: pairs with `claim`, since the worker looks for waiters next.
        self.mailbox.state.store(OPEN, SeqCst);
    }

    /// Withdraws the offer. It fails if a task has come, or is about to.
    #[inline]
    pub(crate) fn close(&mut self) -> bool {
        self.offered = self.offered && !self.mailbox.shift(OPEN, CLOSED);
        !self.offered
    }

    /// Takes the task if one has come, which closes the mailbox.
    #[inline]
    pub(crate) fn take(&mut self) -> Option<Entry<T>> {
        let mailbox = self.mailbox;
        // Acquire: pairs with the store in `Claim::fill`.
        let meta = match mailbox.state.load(Acquire) {
            FULL => None,
            // SAFETY: a full mailbox's cells belong to the tenant.
            FULL_WITH_META => mailbox.meta.with_mut(|cell| unsafe { (*cell).take() }),
            _ => return None,
        };
        // SAFETY: as above. `fill` wrote the task, and the store below stops a second read.
        let task = mailbox
            .task
            .with_mut(|cell| unsafe { (*cell).assume_init_read() });
        mailbox.state.store(CLOSED, Relaxed);
        self.offered = false;
        Some(Entry { task, meta })
    }

    /// Announces that the worker will park. It fails if the mailbox is not simply open.
    pub(crate) fn doze(&mut self) -> bool {
        if !self.mailbox.shift(OPEN, LOCKED) {
            return false;
        }
        let this = Some(thread::current());
        // SAFETY: this thread moved the state to `LOCKED`.
        self.mailbox
            .sleeper
            .with_mut(|cell| unsafe { *cell = this });
        // SeqCst: pairs with the load in `wake`, since the worker looks at the queue next.
        self.mailbox.state.store(ASLEEP, SeqCst);
        true
    }

    /// Takes back [`Tenant::doze`], or returns `false` if another thread already has.
    pub(crate) fn rouse(&mut self) -> bool {
        self.mailbox.shift(ASLEEP, OPEN)
    }

    /// Gives the mailbox up if no task has come and `retire` then succeeds.
    ///
    /// Submitters wait for the answer, so none is turned away by a worker that stays after all,
    /// and none that finds the mailbox vacant still counts its worker.
    pub(crate) fn vacate(self, retire: impl FnOnce() -> bool) -> Result<(), Self> {
        let state = &self.mailbox.state;
        if self.offered && !self.mailbox.shift(OPEN, LOCKED) {
            return Err(self);
        }
        if retire() {
            // Release: pairs with `reserve` and `claim_slowly`.
            state.store(VACANT, Release);
            return Ok(());
        }
        if self.offered {
            // Release: pairs with the next `shift`, which takes over the cells.
            state.store(OPEN, Release);
        }
        Err(self)
    }
}
