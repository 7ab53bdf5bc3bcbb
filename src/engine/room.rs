//! Waiting for room in a full pool.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::admit::Attempt;
use super::queue::Entry;
use super::sync::thread;
use super::task::{Options, Reason, Rejected};
use super::waiters::{Ticket, Wake};
use super::{Engine, clock};

/// A submitter's place among the waiters. Dropping it passes on any wake-up that it has not used.
pub(crate) struct Place<'a, T> {
    engine: &'a Engine<T>,
    ticket: Option<Ticket>,
}

impl<'a, T> Place<'a, T> {
    pub(crate) fn new(engine: &'a Engine<T>) -> Self {
        Self {
            engine,
            ticket: None,
        }
    }

    /// Asks to be woken when there is room. There may be some already, so offer the task next.
    pub(crate) fn join(&mut self, wake: Wake) {
        drop(self.engine.waiters.join(&mut self.ticket, wake));
    }

    pub(crate) fn is_taken(&self) -> bool {
        self.ticket.is_some()
    }

    pub(crate) fn leave(&mut self) {
        if let Some(ticket) = self.ticket.take()
            && self.engine.waiters.leave(ticket).is_none()
        {
            self.engine.announce_room();
        }
    }
}

impl<T> Drop for Place<'_, T> {
    fn drop(&mut self) {
        self.leave();
    }
}

impl<T> Engine<T> {
    /// Wakes the first waiter, if there is one.
    #[inline]
    pub(super) fn announce_room(&self) {
        if self.waiters.any() {
            self.wake_first_waiter();
        }
    }

    #[cold]
    fn wake_first_waiter(&self) {
        if let Some(waiter) = self.waiters.take_first() {
            self.call(|| waiter.wake());
        }
    }

    /// Has every waiter try again, after a change to ctl.
    pub(super) fn wake_waiters(&self) {
        for waiter in self.waiters.take_all() {
            self.call(|| waiter.wake());
        }
    }

    /// Offers a task that was just refused as saturated until it is admitted or `timeout` passes.
    pub(crate) fn wait_to_offer(
        &self,
        task: T,
        options: &Options,
        timeout: Duration,
    ) -> Result<(), Rejected<T>> {
        let entry = self.entry(task, options, None)?;
        self.wait_to_admit(entry, Attempt::Again, timeout)
            .map_err(|refused| refused.map(|entry| entry.task))
    }

    /// The wait counts towards the task's time in the queue.
    pub(crate) fn wait_to_admit(
        &self,
        entry: Entry<T>,
        attempt: Attempt,
        timeout: Duration,
    ) -> Result<(), Rejected<Entry<T>>> {
        self.block(entry, |mut entry| {
            let deadline = clock::after(timeout);
            let mut place = Place::new(self);
            loop {
                let left = clock::until(deadline);
                if left.is_some() {
                    place.join(Wake::Thread(thread::current()));
                }
                match (self.admit(entry, attempt), left) {
                    (Err(full), Some(left))
                        if full.reason() == Reason::Saturated && !self.would_deadlock() =>
                    {
                        entry = full.into_inner();
                        thread::park_timeout(left);
                    }
                    (outcome, _) => return outcome,
                }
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
        self.block(task, |task| {
            if !self.would_deadlock() {
                self.await_state(super::ctl::State::Shutdown, pause);
            }
            self.offer_with(task, options, Attempt::Again)
        })
    }

    /// Runs `wait`, with the caller counted as blocked if it is one of the pool's own workers.
    fn block<A, R>(&self, task: A, wait: impl FnOnce(A) -> R) -> R {
        if !self.is_own_worker() {
            return wait(task);
        }
        // Relaxed: the last worker to count itself reads every earlier count.
        self.blocked_workers.fetch_add(1, Relaxed);
        let outcome = wait(task);
        self.blocked_workers.fetch_sub(1, Relaxed);
        outcome
    }

    /// Whether the caller is a worker, and no other is free to make room.
    fn would_deadlock(&self) -> bool {
        self.is_own_worker() && self.blocked_workers.load(Relaxed) >= self.ctl.load().workers()
    }
}
