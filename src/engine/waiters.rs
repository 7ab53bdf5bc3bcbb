//! Submitters that wait for room: threads and futures in one line, by priority and then by age.
//!
//! A waiter joins the line, then offers its task again. A worker makes room, then looks at the line.
//! Both steps are `SeqCst`, so one side sees the other.
//!
//! Room is not handed to the waiter that is woken, so a running submitter may take it first. That
//! is what keeps a full pool fast. But a waiter that was woken in vain gets a *claim*: until it is
//! in, other tasks are admitted only if they leave room for it.
//!
//! A thread always acts on its wake-up. A future may not, if it is kept and no longer polled. So the
//! waiter behind it is woken too, and after [`PATIENCE`] its claim lapses and more are woken.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crossbeam_utils::CachePadded;

use super::lifecycle::ctl::Ctl;
use super::queue::Size;
use crate::sys::few::Few;
use crate::sys::runtime::Runtime;
use crate::sys::sync::{AtomicBool, AtomicU64, AtomicUsize, Mutex};
use crate::sys::time::NEVER;
use crate::sys::wake::Wake;

/// How long a woken future has to act, in nanoseconds.
const PATIENCE: u64 = 10_000_000;

/// A place in the line. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    priority: Reverse<u8>,
    serial: u64,
}

#[derive(Clone, Copy)]
struct Claim {
    ticket: Ticket,
    bytes: u64,
}

impl Claim {
    /// In one word, which is never 0.
    fn pack(self) -> u64 {
        self.bytes << 8 | u64::from(self.ticket.priority.0 + 1)
    }
}

#[derive(Default)]
struct Line {
    issued: u64,
    asleep: BTreeMap<Ticket, Wake>,
    /// The futures that have been woken and have not acted, and when each was.
    unanswered: BTreeMap<Ticket, u64>,
    /// When the last of those was woken.
    last_woken: u64,
    claim: Option<Claim>,
}

impl Line {
    /// Takes the first sleeper out of the line, and says whether it is a future.
    fn wake_first(&mut self, clock: &Runtime, woken: &mut Few<Wake>) -> Option<bool> {
        let (ticket, wake) = self.asleep.pop_first()?;
        let is_future = wake.is_future();
        if is_future {
            self.last_woken = clock.now();
            self.unanswered.insert(ticket, self.last_woken);
        }
        woken.push(wake);
        Some(is_future)
    }

    fn wake_next(&mut self, clock: &Runtime, woken: &mut Few<Wake>) {
        if (self.claimant_woken()).is_some_and(|at| clock.has_come(at + PATIENCE)) {
            self.claim = None;
        }
        if self.wake_first(clock, woken) == Some(true) {
            self.wake_first(clock, woken);
        }
    }

    /// When the future that has the claim was woken, if it has not acted since.
    fn claimant_woken(&self) -> Option<u64> {
        self.unanswered.get(&self.claim?.ticket).copied()
    }

    fn has_claim(&self, ticket: Ticket) -> bool {
        self.claim.is_some_and(|claim| claim.ticket == ticket)
    }

    fn needs_workers(&self) -> bool {
        !self.asleep.is_empty() || self.claimant_woken().is_some()
    }

    fn overdue_at(&self) -> u64 {
        if self.needs_workers() && !self.unanswered.is_empty() {
            self.last_woken + PATIENCE
        } else {
            NEVER
        }
    }
}

/// What the caller must do after a change to the line. Wakers are user code, so they are neither
/// woken nor dropped under the lock.
#[must_use]
pub(crate) struct Wakes {
    pub(crate) waiters: Few<Wake>,
    /// Whether to wake a worker, so that it sets an alarm for [`Waiters::overdue_at`].
    pub(crate) worker: bool,
    pub(crate) unused: Option<Wake>,
}

pub(crate) struct Waiters {
    /// Whether a worker that makes room must call [`Waiters::notify`].
    any: CachePadded<AtomicBool>,
    /// The packed [`Claim`], or 0. It decides only who goes first, so it may be read late.
    claim: AtomicU64,
    overdue_at: AtomicU64,
    line: Mutex<Line>,
    /// How many of the pool's own workers are waiting for room in it.
    blocked_workers: AtomicUsize,
}

impl Waiters {
    pub(super) fn new() -> Self {
        Self {
            any: CachePadded::default(),
            claim: AtomicU64::new(0),
            overdue_at: AtomicU64::new(NEVER),
            line: Mutex::default(),
            blocked_workers: AtomicUsize::new(0),
        }
    }

    #[inline(always)]
    pub(crate) fn any(&self) -> bool {
        // SeqCst: pairs with the store in `edit`.
        self.any.load(SeqCst)
    }

    /// The room that a task of this priority must leave for a claim.
    pub(crate) fn aside(&self, priority: u8) -> Size {
        // SeqCst: a waiter that has just joined must not miss that the claim has gone.
        let claim = self.claim.load(SeqCst);
        if claim & 0xff > priority.into() {
            Size::of_task(claim >> 8)
        } else {
            Size::ZERO
        }
    }

    /// When a worker should call [`Waiters::wake_overdue`].
    pub(crate) fn overdue_at(&self) -> u64 {
        // SeqCst: pairs with the store in `edit`, for a worker that is about to park.
        self.overdue_at.load(SeqCst)
    }

    pub(crate) fn was_woken(&self, ticket: Ticket) -> bool {
        !self.line.lock().asleep.contains_key(&ticket)
    }

    /// Joins the line, and says whether the waiter has the claim. One that was woken in vain passes
    /// its old ticket, and keeps its place.
    pub(crate) fn join(
        &self,
        ctl: &Ctl,
        ticket: &mut Option<Ticket>,
        (priority, bytes): (u8, u64),
        wake: Wake,
    ) -> (bool, Wakes) {
        self.edit(ctl, |line, wakes| {
            let has_waited = ticket.is_some();
            let ticket = *ticket.get_or_insert_with(|| {
                line.issued += 1;
                Ticket {
                    priority: Reverse(priority),
                    serial: line.issued,
                }
            });
            line.unanswered.remove(&ticket);
            wakes.unused = line.asleep.insert(ticket, wake);
            let was_passed = has_waited && wakes.unused.is_none();
            if was_passed && line.claim.is_none_or(|claim| ticket < claim.ticket) {
                line.claim = Some(Claim { ticket, bytes });
            }
            line.has_claim(ticket)
        })
    }

    /// Leaves the line. Unless the waiter `used_up` the room that it was woken for, or if others
    /// have been kept out for it, the next one is woken.
    pub(crate) fn leave(&self, ctl: &Ctl, clock: &Runtime, ticket: Ticket, used_up: bool) -> Wakes {
        let leave = |line: &mut Line, wakes: &mut Wakes| {
            line.unanswered.remove(&ticket);
            wakes.unused = line.asleep.remove(&ticket);
            let had_claim = line.claim.take_if(|claim| claim.ticket == ticket).is_some();
            if had_claim || wakes.unused.is_none() && !used_up {
                line.wake_next(clock, &mut wakes.waiters);
            }
        };
        self.edit(ctl, leave).1
    }

    /// Says that there is room for a task.
    pub(crate) fn notify(&self, ctl: &Ctl, clock: &Runtime) -> Wakes {
        (self.edit(ctl, |line, wakes| line.wake_next(clock, &mut wakes.waiters))).1
    }

    pub(crate) fn notify_all(&self, ctl: &Ctl, clock: &Runtime) -> Wakes {
        let all = |line: &mut Line, wakes: &mut Wakes| {
            while line.wake_first(clock, &mut wakes.waiters).is_some() {}
        };
        self.edit(ctl, all).1
    }

    /// Gives up on the futures that have not acted, and wakes twice as many in their stead.
    pub(crate) fn wake_overdue(&self, ctl: &Ctl, clock: &Runtime) -> Wakes {
        let replace = |line: &mut Line, wakes: &mut Wakes| {
            if !clock.has_come(line.overdue_at()) {
                return;
            }
            if line.claimant_woken().is_some() {
                line.claim = None;
            }
            for _ in 0..2 * std::mem::take(&mut line.unanswered).len() {
                line.wake_first(clock, &mut wakes.waiters);
            }
        };
        self.edit(ctl, replace).1
    }

    fn edit<R>(&self, ctl: &Ctl, change: impl FnOnce(&mut Line, &mut Wakes) -> R) -> (R, Wakes) {
        let mut wakes = Wakes {
            waiters: Few::default(),
            worker: false,
            unused: None,
        };
        let mut line = self.line.lock();
        let (claim, overdue_at) = (line.claim.map(Claim::pack), line.overdue_at());
        let result = change(&mut line, &mut wakes);
        if line.claim.map(Claim::pack) != claim {
            self.claim.store(line.claim.map_or(0, Claim::pack), SeqCst);
            _ = ctl.update(|ctl| ctl.setting_aside(line.claim.is_some()));
        }
        if line.overdue_at() != overdue_at {
            self.overdue_at.store(line.overdue_at(), SeqCst);
            wakes.worker = overdue_at == NEVER;
        }
        self.any.store(line.needs_workers(), SeqCst);
        (result, wakes)
    }

    /// Runs `wait` with the calling worker counted as blocked.
    pub(crate) fn block_worker<R>(&self, wait: impl FnOnce() -> R) -> R {
        // Relaxed: the last worker to count itself reads every earlier count.
        self.blocked_workers.fetch_add(1, Relaxed);
        let outcome = wait();
        self.blocked_workers.fetch_sub(1, Relaxed);
        outcome
    }

    pub(crate) fn blocked_workers(&self) -> usize {
        self.blocked_workers.load(Relaxed)
    }
}
