//! Waiting for room in a full pool.

use std::time::Duration;

use super::Attempt;
use crate::engine::Engine;
use crate::engine::lifecycle::ctl::State;
use crate::engine::queue::{Aside, Entry, Extra, Meta};
use crate::engine::waiters::{Ticket, Wakes};
use crate::sys::wake::{Parker, Wake};
use crate::task::{Options, Reason, Rejected};

/// How a wait stands after an offer.
#[must_use]
pub(crate) enum Offered<T> {
    Done(Result<(), Rejected<T>>),
    /// Offer it again once the waiter has been woken.
    Waiting(Entry<T>),
}

/// A place in the line, for a thread or a future alike. Dropping it passes on any wake-up that it
/// has not used.
pub(crate) struct Waiter<'a, T> {
    engine: &'a Engine<T>,
    ticket: Option<Ticket>,
    has_claim: bool,
}

impl<'a, T> Waiter<'a, T> {
    pub(crate) fn new(engine: &'a Engine<T>) -> Self {
        Self {
            engine,
            ticket: None,
            has_claim: false,
        }
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.ticket.is_some()
    }

    pub(crate) fn offer(
        &mut self,
        Entry { task, mut meta }: Entry<T>,
        attempt: Attempt,
        wake: Wake,
    ) -> Offered<T> {
        if meta.is_delayed() && self.engine.settings.runtime.has_come(meta.ready) {
            meta.set_delayed(false);
        }
        match self.admit(task, &mut meta, attempt, wake) {
            Err(full) if full.reason() == Reason::Saturated => Offered::Waiting(Entry {
                task: full.into_inner(),
                meta,
            }),
            outcome => {
                self.leave(false);
                Offered::Done(outcome)
            }
        }
    }

    fn admit(
        &mut self,
        mut task: T,
        meta: &mut Meta,
        attempt: Attempt,
        wake: Wake,
    ) -> Result<(), Rejected<T>> {
        let engine = self.engine;
        // Joining again after a wake-up makes a claim, so first see whether one is needed.
        if (self.ticket).is_some_and(|ticket| engine.waiters.was_woken(ticket)) {
            task = match self.try_admit(task, meta, attempt, true) {
                Err(full) if full.reason() == Reason::Saturated => full.into_inner(),
                outcome => return outcome,
            };
        }
        let (ctl, size) = (engine.lifecycle.ctl(), (meta.priority(), Aside::of(meta)));
        let wakes;
        (self.has_claim, wakes) = engine.waiters.join(ctl, &mut self.ticket, size, wake);
        engine.deliver(wakes);
        self.try_admit(task, meta, attempt, false)
    }

    /// One attempt, which leaves the line if it succeeds. That uses up a wake-up only if the waiter
    /// `was_woken` before the attempt. A later one may be for other room than it took, such as the
    /// room that its own task frees when a worker takes it, and so is passed on.
    fn try_admit(
        &mut self,
        task: T,
        meta: &mut Meta,
        attempt: Attempt,
        was_woken: bool,
    ) -> Result<(), Rejected<T>> {
        let settings = &self.engine.settings;
        (self.engine).admit_slowly(task, meta, attempt, self.has_claim)?;
        // With weights or keys, the room that one task left may be enough for several.
        self.leave(
            was_woken
                && settings.max_bytes.is_none()
                && settings.keys.is_none()
                && settings.level_capacities.is_empty(),
        );
        Ok(())
    }

    /// Leaves the line. `used_up` says that the waiter has taken the room that it was woken for.
    pub(crate) fn leave(&mut self, used_up: bool) {
        let engine = self.engine;
        if let Some(ticket) = self.ticket.take() {
            let (ctl, clock) = (engine.lifecycle.ctl(), &engine.settings.runtime);
            engine.deliver(engine.waiters.leave(ctl, clock, ticket, used_up));
        }
    }
}

impl<T> Drop for Waiter<'_, T> {
    fn drop(&mut self) {
        self.leave(false);
    }
}

impl<T> Engine<T> {
    /// Wakes the first waiter, if there is one.
    #[inline(always)]
    pub(in crate::engine) fn announce_room(&self) {
        if self.waiters.any() {
            self.wake_first_waiter();
        }
    }

    /// The same for a submitter, which neither waits for the line's lock nor allocates.
    pub(super) fn announce_room_lightly(&self) {
        if self.waiters.any() {
            self.waiters.owe();
            self.deliver(Wakes::default());
        }
    }

    #[cold]
    fn wake_first_waiter(&self) {
        self.deliver((self.waiters).notify(self.lifecycle.ctl(), &self.settings.runtime));
    }

    /// Has every waiter try again, after a change to ctl or to the limits.
    pub(in crate::engine) fn wake_all_waiters(&self) {
        self.deliver((self.waiters).notify_all(self.lifecycle.ctl(), &self.settings.runtime));
    }

    /// For a worker that takes nothing from the queue: wakes the waiters behind futures that have
    /// not used their wake-up.
    pub(in crate::engine) fn wake_overdue_waiters(&self) {
        let runtime = &self.settings.runtime;
        if runtime.has_come(self.waiters.overdue_at()) {
            self.deliver(self.waiters.wake_overdue(self.lifecycle.ctl(), runtime));
        }
    }

    /// Does what a change to the line calls for, and then what submitters have left meanwhile.
    fn deliver(&self, first: Wakes) {
        let pay = || {
            self.waiters
                .pay(self.lifecycle.ctl(), &self.settings.runtime)
        };
        for wakes in std::iter::once(first).chain(std::iter::from_fn(pay)) {
            for waiter in wakes.waiters {
                self.hooks.call(move || waiter.wake());
            }
            if wakes.worker {
                self.wake_one_worker();
            }
            self.hooks.call(|| drop(wakes.unused));
        }
    }

    /// Describes the task, or refuses it. A first attempt does not use this, to save moving the task.
    pub(crate) fn entry_of(
        &self,
        task: T,
        options: &Options,
        extra: Option<Extra>,
    ) -> Result<Entry<T>, Rejected<T>> {
        let mut meta = match self.describe(&task, options) {
            Ok(meta) => meta,
            Err(reason) => return Err(self.refuse(task, reason)),
        };
        meta.extra = extra.map(Box::new).or(meta.extra);
        Ok(Entry { task, meta })
    }

    /// Offers a task until it is admitted or `timeout` passes.
    pub(crate) fn wait_to_admit(
        &self,
        mut entry: Entry<T>,
        attempt: Attempt,
        timeout: Duration,
    ) -> Result<(), Rejected<T>> {
        // A submit has just been refused, so it joins the line at once.
        if timeout.is_zero() || attempt != Attempt::Again {
            entry.task = match self.admit_slowly(entry.task, &mut entry.meta, attempt, false) {
                Err(full) if full.reason() == Reason::Saturated && !timeout.is_zero() => {
                    full.into_inner()
                }
                outcome => return outcome,
            };
        }
        let runtime = &self.settings.runtime;
        let (deadline, parker) = (runtime.after(timeout), Parker::new());
        self.block(|| {
            let mut waiter = Waiter::new(self);
            loop {
                entry = match waiter.offer(entry, attempt, parker.wake()) {
                    Offered::Done(outcome) => return outcome,
                    Offered::Waiting(entry) => entry,
                };
                runtime.yield_before_parking();
                if self.would_deadlock() || !runtime.park(&parker, deadline) {
                    return Err(Rejected::new(entry.task, Reason::Saturated));
                }
            }
        })
    }

    /// Offers a task that was just refused as saturated until it is admitted or `timeout` passes.
    pub(crate) fn wait_to_offer(
        &self,
        task: T,
        options: &Options,
        timeout: Duration,
    ) -> Result<(), Rejected<T>> {
        self.wait_to_admit(self.entry_of(task, options, None)?, Attempt::Again, timeout)
    }

    /// Sleeps, but not past a shutdown, and then offers the task once.
    pub(crate) fn offer_after(
        &self,
        task: T,
        options: &Options,
        pause: Duration,
    ) -> Result<(), Rejected<T>> {
        self.block(|| {
            if !self.would_deadlock() {
                self.await_state(State::Shutdown, self.settings.runtime.after(pause));
            }
            self.offer_with(task, options, Attempt::Again)
        })
    }

    /// Runs `wait`, with the caller counted as blocked if it is one of the pool's own workers.
    fn block<R>(&self, wait: impl FnOnce() -> R) -> R {
        if self.is_own_worker() {
            self.waiters.block_worker(wait)
        } else {
            wait()
        }
    }

    /// Whether the caller is a worker, and no other is free to make room.
    fn would_deadlock(&self) -> bool {
        self.is_own_worker()
            && self.waiters.blocked_workers() >= self.lifecycle.ctl().load().workers()
    }
}
