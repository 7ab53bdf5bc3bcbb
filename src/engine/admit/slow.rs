//! The rare parts of admission: starting a worker, pacing, clearing dead tasks, and evicting.

use std::time::Duration;

use super::{Attempt, Permit};
use crate::engine::Engine;
use crate::engine::hooks::is_nested_too_deep;
use crate::engine::ledger::Event;
use crate::engine::ledger::counters::Counter;
use crate::engine::lifecycle::ctl::{Snapshot, State};
use crate::engine::lifecycle::shutdown::TerminationGuard;
use crate::engine::queue::{Entry, Meta, Queue, Size};
use crate::engine::worker::NotStarted;
use crate::sys::few::Few;
use crate::sys::sync::spin_for;
use crate::task::{Job, Loss, Reason, Rejected};

/// What one submit may still do.
struct Budget {
    /// `false` once the system has refused a thread.
    may_start: bool,
    may_spin: bool,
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
                Next::Retry => continue,
                Next::Spin(span) => {
                    spin_for(span);
                    continue;
                }
                Next::StartFor(seen) => self.start_idle(seen),
                Next::StartWith(seen) => match self.start(seen, None) {
                    Ok(starting) => {
                        let permit = self.lifecycle.gate().enter();
                        starting
                            .with_task(|claim| self.hand_over(permit, attempt, claim, task, meta));
                        return Ok(());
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
        if !ctl.is_running() {
            return Err((task, Next::Refuse(Reason::Closing)));
        }
        self.sample(&permit, meta);
        // Whether the task may go straight to a worker.
        let runs_now = |ctl: Snapshot| !meta.is_delayed() && !ctl.is_paused();
        let start = |ctl: Snapshot| {
            // A lone worker keeps order, so it may not take a task ahead of queued ones.
            if runs_now(ctl) && (ctl.workers() > 0 || self.queue.is_empty()) {
                Next::StartWith(ctl)
            } else {
                Next::StartFor(ctl)
            }
        };
        if budget.may_start && ctl.lacks_core_worker() {
            return Err((task, start(ctl)));
        }
        if ctl.workers() == 0 {
            return Err((task, Next::Refuse(Reason::SpawnFailed)));
        }
        let aside = match budget.has_claim {
            true => Size::ZERO,
            false => self.waiters.aside(meta.priority()),
        };
        if runs_now(ctl)
            && let Some(claim) = self.claim_idle_worker(&self.queue, ctl, meta, aside)
        {
            self.hand_over(permit, attempt, claim, task, meta);
            return Ok(());
        }
        let may_grow = budget.may_start && !meta.is_delayed();
        let grows = |ctl: Snapshot| may_grow && ctl.can_grow() && !ctl.is_paused();
        if self.settings.eager_growth && grows(ctl) {
            return Err((task, Next::StartWith(ctl)));
        }
        let task = match self.queue.push(task, meta, aside) {
            Ok(placed) => {
                self.finish(permit, attempt, placed, meta.level());
                return Ok(());
            }
            Err(task) => task,
        };
        // A worker that has just retired is no longer idle, but it has left room for a new one.
        let latest = self.lifecycle.ctl().load();
        if !latest.is_running() {
            return Err((task, Next::Refuse(Reason::Closing)));
        }
        if attempt == Attempt::First && budget.may_spin && !grows(latest) && permit.ends_long_run()
        {
            budget.may_spin = false;
            return Err((task, Next::Spin(self.end_run(&permit))));
        }
        let Err(permit) = self.clear_dead(permit, budget) else {
            return Err((task, Next::Retry));
        };
        if grows(latest) {
            let is_first = latest.workers() == 0 && !self.queue.is_empty();
            let next = if is_first {
                Next::StartFor
            } else {
                Next::StartWith
            };
            return Err((task, next(latest)));
        }
        match attempt {
            Attempt::Evicting(levels) => return self.evict_for(permit, task, meta, aside, levels),
            Attempt::First => self.count_saturation(permit),
            Attempt::Again | Attempt::Replay => {}
        }
        Err((task, Next::Refuse(Reason::Saturated)))
    }

    /// Ends the expired and cancelled tasks at the head of the queue. If there are none, it gives
    /// the permit back.
    fn clear_dead<'a>(&'a self, permit: Permit<'a>, budget: &mut Budget) -> Result<(), Permit<'a>> {
        if !self.settings.takes_deadlines() || is_nested_too_deep() {
            return Err(permit);
        }
        let left = budget.sweeps.get_or_insert_with(|| self.queue.len().max(1));
        let now = self.settings.runtime.now();
        let mut is_dead = |task: &T, meta: &Meta| {
            self.staleness.has_expired(meta, now)
                || self.hooks.as_job(task).is_some_and(Job::is_cancelled)
        };
        let wait_for_workers = || self.workers.wait_for_taking();
        let mut remove = |permit: &Permit<'_>| {
            *left = left.checked_sub(1)?;
            let dead = self.queue.remove_dead(&mut is_dead, &wait_for_workers);
            dead.inspect(|dead| permit.note_removal(&dead.meta))
        };
        let Some(first) = remove(&permit) else {
            return Err(permit);
        };
        self.report_outside(permit, || {
            self.end_dead(first);
            loop {
                let permit = self.lifecycle.gate().enter();
                let is_running = self.lifecycle.ctl().load().is_running();
                let Some(dead) = is_running.then(|| remove(&permit)).flatten() else {
                    break;
                };
                drop(permit);
                self.end_dead(dead);
            }
        });
        Ok(())
    }

    fn end_dead(&self, dead: Entry<T>) {
        if (self.hooks.as_job(&dead.task)).is_some_and(|job| !job.begin()) {
            self.ledger.count(Event::Cancelled);
            self.hooks.call(|| drop(dead));
        } else {
            self.ledger.count(Event::Expired);
            self.hooks.lose(dead, Loss::Expired);
        }
        self.announce_room();
    }

    fn evict_for(
        &self,
        permit: Permit<'_>,
        task: T,
        meta: &mut Meta,
        aside: Size,
        levels: usize,
    ) -> Result<(), (T, Next)> {
        let mut victims = Few::default();
        let pushed = (self.queue).push_evicting(task, meta, aside, levels, &mut victims);
        for victim in victims.iter() {
            permit.evicted.bump();
            permit.pushed_out.bump();
            permit.note_removal(&victim.meta);
        }
        // The victims are reported outside the gate, and termination must wait for that too.
        let guard = (!victims.is_empty()).then(|| TerminationGuard::new(self));
        let outcome = match pushed {
            Ok(placed) => {
                self.finish(permit, Attempt::Again, placed, meta.level());
                Ok(())
            }
            Err(task) => {
                drop(permit);
                Err((task, Next::Refuse(self.unless_closing(Reason::Saturated))))
            }
        };
        for victim in victims {
            self.hooks.lose(victim, Loss::Evicted);
        }
        if guard.is_some() && self.settings.max_bytes.is_some() {
            // A victim may have been larger than the task that took its place.
            self.announce_room();
        }
        drop(guard);
        outcome
    }

    /// Puts back a task that a worker took and cannot run.
    pub(in crate::engine) fn requeue(
        &self,
        Entry { task, mut meta }: Entry<T>,
        requeued: &Counter,
    ) -> Result<(), Entry<T>> {
        let permit = self.lifecycle.gate().enter();
        if self.lifecycle.ctl().load().state() >= State::Stop {
            return Err(Entry { task, meta });
        }
        // It must not replace a newer task of its key.
        meta.key = Meta::NO_KEY;
        if let Err(task) = self.queue.push(task, &mut meta, Size::ZERO) {
            return Err(Entry { task, meta });
        }
        permit.pushed.at(meta.level()).bump();
        requeued.bump();
        drop(permit);
        self.wake_all_workers();
        Ok(())
    }
}
