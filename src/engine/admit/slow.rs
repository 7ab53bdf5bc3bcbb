//! The rare parts of admission: starting a worker, pacing, making room, and evicting.

use std::time::Duration;

use super::{Attempt, Permit};
use crate::engine::Engine;
use crate::engine::ledger::Event;
use crate::engine::lifecycle::ctl::{Snapshot, State};
use crate::engine::lifecycle::shutdown::TerminationGuard;
use crate::engine::queue::{Aside, Entry, Meta, Queue, Victims};
use crate::engine::worker::NotStarted;
use crate::sys::sync::{spin_for, thread};
use crate::task::{Loss, Reason, Rejected};

/// What one submit may still do.
struct Budget {
    /// `false` once the system has refused a thread.
    may_start: bool,
    may_spin: bool,
    may_purge: bool,
    /// How many dead tasks it may clear. An `on_loss` that submits could otherwise keep it busy.
    sweeps: Option<usize>,
    /// Whether the room that is set aside is its own.
    has_claim: bool,
}

/// What to do after a pass through the gate that did not admit the task.
enum Next {
    Refuse(Reason),
    /// Room has been made.
    Retry,
    /// Cancelled jobs may hold the room.
    Purge,
    /// Another submitter is purging.
    Yield,
    /// The submitter has caught up with the workers, and should try again after this long.
    Spin(Duration),
    /// A worker should start, with this task as its first.
    StartWith(Snapshot),
    /// A worker should start, and the task should then queue.
    StartFor(Snapshot),
}

impl<T> Engine<T> {
    #[inline(never)]
    pub(super) fn admit_slowly(
        &self,
        mut task: T,
        meta: &mut Meta,
        attempt: Attempt,
        has_claim: bool,
    ) -> Result<(), Rejected<T>> {
        let mut budget = Budget {
            may_start: true,
            may_spin: true,
            may_purge: true,
            sweeps: None,
            has_claim,
        };
        loop {
            let next;
            (task, next) = match self.pass(task, meta, attempt, &mut budget) {
                Ok(()) => return Ok(()),
                Err(unplaced) => unplaced,
            };
            let started = match next {
                Next::Refuse(reason) => return Err(Rejected::new(task, reason)),
                Next::Retry => Ok(()),
                Next::Purge => {
                    self.purge();
                    continue;
                }
                Next::Yield => {
                    thread::yield_now();
                    continue;
                }
                Next::Spin(span) => {
                    spin_for(span);
                    continue;
                }
                Next::StartFor(seen) => self.start_idle(seen),
                Next::StartWith(seen) => match self.start(seen, None) {
                    Ok(starting) => {
                        let permit = self.lifecycle.gate().enter();
                        // The pool may have closed while the thread started.
                        if self
                            .check_open(self.lifecycle.ctl().load(), meta, attempt)
                            .is_ok()
                        {
                            starting.with_task(|claim| {
                                self.hand_over(permit, attempt, claim, task, meta)
                            });
                            return Ok(());
                        }
                        starting.without_task();
                        continue;
                    }
                    Err(why) => Err(why),
                },
            };
            if let Err(NotStarted::Failed(failed)) = started {
                budget.may_start = false;
                failed.rescue();
            }
        }
    }

    /// Refuses a task that the pool's state keeps out. The caller is inside the gate.
    fn check_open(&self, ctl: Snapshot, meta: &Meta, attempt: Attempt) -> Result<(), Reason> {
        let is_in_time = || !meta.is_delayed() || meta.ready <= self.last_due_at_shutdown();
        match ctl.state() {
            State::Running => {}
            State::Shutdown if attempt == Attempt::LateReplay && is_in_time() => {}
            _ => return Err(Reason::Closing),
        }
        self.check_level(meta.priority())
    }

    /// One pass through the gate.
    fn pass(
        &self,
        task: T,
        meta: &mut Meta,
        attempt: Attempt,
        budget: &mut Budget,
    ) -> Result<(), (T, Next)> {
        let permit = self.lifecycle.gate().enter();
        let ctl = self.lifecycle.ctl().load();
        if let Err(reason) = self.check_open(ctl, meta, attempt) {
            return Err((task, Next::Refuse(reason)));
        } else if ctl.is_purging() {
            return Err((task, Next::Yield));
        }
        self.sample(&permit, meta);
        // Whether the task may go straight to a worker.
        let runs_now = |meta: &Meta, ctl: Snapshot| !meta.is_delayed() && !ctl.is_paused();
        let start = |meta: &Meta, ctl: Snapshot| {
            // A lone worker keeps order, so it may not take a task ahead of queued ones.
            let is_next = ctl.workers() > 0 || self.queue.is_empty();
            if runs_now(meta, ctl) && is_next && !self.lacks_budget() {
                Next::StartWith(ctl)
            } else {
                Next::StartFor(ctl)
            }
        };
        if budget.may_start && ctl.lacks_core_worker() {
            return Err((task, start(meta, ctl)));
        }
        if ctl.workers() == 0 {
            return Err((task, Next::Refuse(Reason::SpawnFailed)));
        }
        let aside = match budget.has_claim {
            true => Aside::NONE,
            false => self.waiters.aside(meta.priority()),
        };
        if runs_now(meta, ctl)
            && let Some(claim) = self.claim_idle_worker(&self.queue, ctl, meta, aside)
        {
            self.hand_over(permit, attempt, claim, task, meta);
            return Ok(());
        }
        let may_grow = budget.may_start && !meta.is_delayed();
        let grows = |ctl: Snapshot| {
            may_grow && ctl.can_grow() && !ctl.is_paused() && self.could_use_worker(ctl)
        };
        if self.settings.eager_growth && grows(ctl) {
            return Err((task, start(meta, ctl)));
        }
        let task = match self.queue.push(task, meta, aside) {
            Ok(placed) => {
                self.finish(permit, attempt, placed);
                return Ok(());
            }
            Err(task) => task,
        };
        let task = match self.queue.ranked().filter(|_| meta.is_stored()) {
            Some(queue) => match queue.push_past_lower(task, meta) {
                Ok(placed) => {
                    self.finish(permit, attempt, placed);
                    return Ok(());
                }
                Err(task) => task,
            },
            None => task,
        };
        // Delayed tasks can fill the queue while workers are idle.
        if self.settings.delays
            && self.settings.level_capacities.is_empty()
            && runs_now(meta, ctl)
            && let Some(claim) = self.seek_idle_worker(aside)
        {
            self.hand_over(permit, attempt, claim, task, meta);
            return Ok(());
        }
        // A worker that has just retired is no longer idle, but it has left room for a new one.
        let latest = self.lifecycle.ctl().load();
        if let Err(reason) = self.check_open(latest, meta, attempt) {
            return Err((task, Next::Refuse(reason)));
        }
        if attempt == Attempt::First && budget.may_spin && !grows(latest) && permit.ends_long_run()
        {
            budget.may_spin = false;
            return Err((task, Next::Spin(self.end_run(&permit))));
        }
        let Err(permit) = self.clear_head(permit, &mut budget.sweeps) else {
            return Err((task, Next::Retry));
        };
        if std::mem::take(&mut budget.may_purge) && self.may_hold_cancelled_jobs() {
            return Err((task, Next::Purge));
        }
        if grows(latest) {
            return Err((task, start(meta, latest)));
        }
        match attempt {
            Attempt::Evicting(levels) => return self.evict_for(permit, task, meta, aside, levels),
            Attempt::First => self.count_saturation(permit),
            Attempt::Again | Attempt::Replay | Attempt::LateReplay => {}
        }
        Err((task, Next::Refuse(Reason::Saturated)))
    }

    fn evict_for(
        &self,
        permit: Permit<'_>,
        task: T,
        meta: &mut Meta,
        aside: Aside,
        levels: usize,
    ) -> Result<(), (T, Next)> {
        let mut victims = Victims::new();
        let pushed = (self.queue).push_evicting(task, meta, aside, levels, &mut victims);
        for victim in victims.iter() {
            permit.displacing.bump();
            // One that its policy still has is no loss.
            match victim.meta.is_retained() {
                _ if self.hooks.was_cancelled(&victim.task) => self.ledger.count(Event::Cancelled),
                true => self.ledger.count(Event::Evicted),
                false => permit.evicted.bump(),
            };
            permit.note_removal(&victim.meta);
        }
        // The victims are reported outside the gate, and termination must wait for that too.
        let guard = (!victims.is_empty()).then(|| TerminationGuard::new(self));
        let outcome = match pushed {
            Ok(placed) => {
                self.finish(permit, Attempt::Again, placed);
                Ok(())
            }
            Err(task) => {
                drop(permit);
                Err((task, Next::Refuse(self.unless_closing(Reason::Saturated))))
            }
        };
        for victim in victims {
            _ = self.hooks.lose(victim, Loss::Evicted);
        }
        if guard.is_some() && (outcome.is_err() || self.settings.max_bytes.is_some()) {
            // The victims have left more room than the task has taken, or may have.
            self.announce_room_lightly();
        }
        drop(guard);
        outcome
    }

    /// Puts back a task that a worker took and cannot run.
    pub(in crate::engine) fn requeue(
        &self,
        Entry { task, mut meta }: Entry<T>,
    ) -> Result<(), Entry<T>> {
        let permit = loop {
            let permit = self.lifecycle.gate().enter();
            if !self.lifecycle.ctl().load().is_purging() {
                break permit;
            }
            drop(permit);
            thread::yield_now();
        };
        if self
            .check_open(self.lifecycle.ctl().load(), &meta, Attempt::LateReplay)
            .is_err()
        {
            return Err(Entry { task, meta });
        }
        // It must not replace a newer task of its key.
        meta.set_key(Meta::NO_KEY);
        if let Err(task) = self.queue.push(task, &mut meta, Aside::NONE) {
            return Err(Entry { task, meta });
        }
        self.workers.note_return();
        drop(permit);
        self.wake_all_workers();
        Ok(())
    }
}
