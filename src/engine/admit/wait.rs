//! Waiting for room in a full pool.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use super::Attempt;
use crate::engine::Engine;
use crate::engine::lifecycle::ctl::State;
use crate::engine::queue::{Entry, Extra, Meta};
use crate::engine::waiters::{Ticket, Wakes};
use crate::sys::wake::Wake;
use crate::task::{Options, Reason, Receipt, Rejected};

/// A submitter's place in the line. Dropping it passes on any wake-up that it has not used.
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

    /// Offers a task. `Continue` gives it back to be offered again when `wake` has been used.
    pub(crate) fn offer(
        &mut self,
        task: T,
        options: &Options,
        wake: Wake,
    ) -> ControlFlow<Result<(), Rejected<T>>, T> {
        // A refusal here is final whatever its reason, since the waiter has not joined the line.
        let Entry { task, mut meta } = match self.engine.entry_of(task, options) {
            Ok(entry) => entry,
            Err(refused) => return Break(Err(refused)),
        };
        match self.admit(task, &mut meta, Attempt::Again, wake) {
            Err(full) if full.reason() == Reason::Saturated => Continue(full.into_inner()),
            outcome => Break(outcome),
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
        let (ctl, size) = (engine.lifecycle.ctl(), (meta.priority(), meta.bytes));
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
        self.leave(was_woken && settings.max_bytes.is_none() && settings.keys.is_none());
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

    fn deliver(&self, wakes: Wakes) {
        for waiter in wakes.waiters {
            self.hooks.call(|| waiter.wake());
        }
        if wakes.worker && self.sleepers.any() {
            self.wake_one_worker();
        }
        self.hooks.call(|| drop(wakes.unused));
    }

    /// Offers a task that was just refused as saturated until it is admitted or `timeout` passes.
    pub(crate) fn wait_to_offer(
        &self,
        task: T,
        options: &Options,
        timeout: Duration,
    ) -> Result<(), Rejected<T>> {
        let Entry { task, mut meta } = self.entry_of(task, options)?;
        self.wait_to_admit(task, &mut meta, Attempt::Again, timeout)
    }

    /// Offers a task that a policy deferred, and waits up to `wait` for room.
    pub(crate) fn replay(
        &self,
        task: T,
        options: &Options,
        receipt: Option<Receipt>,
        wait: Duration,
    ) -> Result<(), Rejected<T>> {
        if receipt.is_some() && !self.settings.receipts {
            return Err(self.refuse(task, Reason::Unsupported));
        }
        let Entry { task, mut meta } = self.entry_of(task, options)?;
        if receipt.is_some() {
            meta.extra.get_or_insert_with(Box::<Extra>::default).receipt = receipt;
        }
        match self.admit_slowly(task, &mut meta, Attempt::Replay, false) {
            Err(full) if full.reason() == Reason::Saturated && !wait.is_zero() => {
                self.wait_to_admit(full.into_inner(), &mut meta, Attempt::Replay, wait)
            }
            outcome => outcome,
        }
    }

    /// Describes the task, or refuses it. A first attempt does not use this, to save moving the task.
    fn entry_of(&self, task: T, options: &Options) -> Result<Entry<T>, Rejected<T>> {
        match self.describe(&task, options) {
            Ok(meta) => Ok(Entry { task, meta }),
            Err(reason) => Err(self.refuse(task, reason)),
        }
    }

    /// The wait counts towards the task's time in the queue.
    fn wait_to_admit(
        &self,
        mut task: T,
        meta: &mut Meta,
        attempt: Attempt,
        timeout: Duration,
    ) -> Result<(), Rejected<T>> {
        let runtime = &self.settings.runtime;
        if timeout.is_zero() {
            return self.admit_slowly(task, meta, attempt, false);
        }
        let deadline = runtime.after(timeout);
        self.block(|| {
            let mut waiter = Waiter::new(self);
            loop {
                task = match waiter.admit(task, meta, attempt, Wake::this_thread()) {
                    Err(full)
                        if full.reason() == Reason::Saturated
                            && !self.would_deadlock()
                            && runtime.park(deadline) =>
                    {
                        full.into_inner()
                    }
                    outcome => return outcome,
                };
            }
        })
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
