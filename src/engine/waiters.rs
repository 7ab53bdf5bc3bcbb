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
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::{AcqRel, Relaxed, SeqCst};

use crossbeam_utils::CachePadded;
use smallvec::SmallVec;

use super::lifecycle::ctl::Ctl;
use super::queue::Aside;
use super::settings::Settings;
use crate::sys::runtime::Runtime;
use crate::sys::sync::{AtomicBool, AtomicU64, AtomicUsize, Mutex, MutexGuard};
use crate::sys::time::NEVER;
use crate::sys::wake::Wake;

/// How long a woken future has to act, in nanoseconds.
const PATIENCE: u64 = 10_000_000;

/// A place in the line. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Ticket {
    priority: Reverse<u8>,
    serial: u64,
}

impl Ticket {
    const FIRST: Self = Self {
        priority: Reverse(u8::MAX),
        serial: 0,
    };
}

#[derive(Clone, Copy)]
struct Claim {
    ticket: Ticket,
    room: Aside,
}

type Woken = SmallVec<[Wake; 4]>;

#[derive(Default)]
struct Line {
    issued: u64,
    asleep: BTreeMap<Ticket, Wake>,
    /// The futures that have been woken and have not acted, and when each was. It has room for all
    /// who are asleep, so that waking one allocates nothing.
    unanswered: HashMap<Ticket, u64>,
    /// When the last of those was woken.
    last_woken: u64,
    claim: Option<Claim>,
    /// Whether room may suit one priority only, so that the first of each is woken.
    by_level: bool,
}

impl Line {
    /// Takes the first sleeper from `from` on out of the line, and says whether it is a future.
    fn wake_first(
        &mut self,
        from: Ticket,
        clock: &Runtime,
        woken: &mut Woken,
    ) -> Option<(Ticket, bool)> {
        let ticket = *self.asleep.range(from..).next()?.0;
        let wake = self.asleep.remove(&ticket)?;
        let is_future = wake.is_future();
        if is_future {
            self.last_woken = clock.now();
            self.unanswered.insert(ticket, self.last_woken);
        }
        woken.push(wake);
        Some((ticket, is_future))
    }

    fn aside(&self) -> Aside {
        self.claim.map_or(Aside::NONE, |claim| claim.room)
    }

    fn wake_next(&mut self, clock: &Runtime, woken: &mut Woken) {
        if (self.claimant_woken()).is_some_and(|at| clock.has_come(at + PATIENCE)) {
            self.claim = None;
        }
        let mut from = Ticket::FIRST;
        while let Some((ticket, is_future)) = self.wake_first(from, clock, woken) {
            if is_future {
                self.wake_first(ticket, clock, woken);
            }
            if !self.by_level {
                break;
            }
            from = Ticket {
                serial: u64::MAX,
                ..ticket
            };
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
#[derive(Default)]
#[must_use]
pub(crate) struct Wakes {
    pub(crate) waiters: Woken,
    /// Whether to wake a worker, so that it sets an alarm for [`Waiters::overdue_at`].
    pub(crate) worker: bool,
    pub(crate) unused: Option<Wake>,
}

pub(crate) struct Waiters {
    /// Whether a worker that makes room must call [`Waiters::notify`].
    any: CachePadded<AtomicBool>,
    /// The [`Aside`] of the claim. It decides only who goes first, so it may be read late.
    claim: AtomicU64,
    overdue_at: AtomicU64,
    line: Mutex<Line>,
    /// Wake-ups that submitters have left for whoever holds the lock.
    owed: AtomicUsize,
    /// How many of the pool's own workers are waiting for room in it.
    blocked_workers: AtomicUsize,
}

impl Waiters {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            any: CachePadded::default(),
            claim: AtomicU64::new(0),
            overdue_at: AtomicU64::new(NEVER),
            line: Mutex::new(Line {
                by_level: !settings.level_capacities.is_empty(),
                ..Line::default()
            }),
            owed: AtomicUsize::new(0),
            blocked_workers: AtomicUsize::new(0),
        }
    }

    #[inline(always)]
    pub(crate) fn any(&self) -> bool {
        // SeqCst: pairs with the store in `edit`.
        self.any.load(SeqCst)
    }

    /// The room that a task of this priority must leave for a claim.
    pub(crate) fn aside(&self, priority: u8) -> Aside {
        // SeqCst: a waiter that has just joined must not miss that the claim has gone.
        let claim = Aside(self.claim.load(SeqCst));
        if claim.level() >= Some(priority.into()) {
            claim
        } else {
            Aside::NONE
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
        (priority, room): (u8, Aside),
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
            line.unanswered.reserve(line.asleep.len());
            let was_passed = has_waited && wakes.unused.is_none();
            if was_passed && line.claim.is_none_or(|claim| ticket < claim.ticket) {
                line.claim = Some(Claim { ticket, room });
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

    /// Like [`Waiters::notify`], for a submitter, which may not wait for the lock. Whoever has held
    /// it must call [`Waiters::pay`] until that gives `None`, and so must the caller.
    pub(crate) fn owe(&self) {
        // AcqRel, here and in `pay`: either the holder sees the debt, or this thread sees it gone.
        self.owed.fetch_add(1, AcqRel);
    }

    pub(crate) fn pay(&self, ctl: &Ctl, clock: &Runtime) -> Option<Wakes> {
        let line = (self.owed.fetch_add(0, AcqRel) > 0).then(|| self.line.try_lock())??;
        let is_owed = self
            .owed
            .fetch_update(Relaxed, Relaxed, |owed| owed.checked_sub(1))
            .is_ok();
        let wake = |line: &mut Line, wakes: &mut Wakes| {
            is_owed.then(|| line.wake_next(clock, &mut wakes.waiters))
        };
        Some(self.edit_locked(line, ctl, wake).1)
    }

    pub(crate) fn notify_all(&self, ctl: &Ctl, clock: &Runtime) -> Wakes {
        let all = |line: &mut Line, wakes: &mut Wakes| {
            while line
                .wake_first(Ticket::FIRST, clock, &mut wakes.waiters)
                .is_some()
            {}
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
            let unanswered = line.unanswered.drain().len();
            for _ in 0..2 * unanswered {
                line.wake_first(Ticket::FIRST, clock, &mut wakes.waiters);
            }
        };
        self.edit(ctl, replace).1
    }

    fn edit<R>(&self, ctl: &Ctl, change: impl FnOnce(&mut Line, &mut Wakes) -> R) -> (R, Wakes) {
        self.edit_locked(self.line.lock(), ctl, change)
    }

    fn edit_locked<R>(
        &self,
        mut line: MutexGuard<'_, Line>,
        ctl: &Ctl,
        change: impl FnOnce(&mut Line, &mut Wakes) -> R,
    ) -> (R, Wakes) {
        let (mut wakes, aside, overdue_at) = (Wakes::default(), line.aside(), line.overdue_at());
        let result = change(&mut line, &mut wakes);
        if line.aside() != aside {
            self.claim.store(line.aside().0, SeqCst);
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
