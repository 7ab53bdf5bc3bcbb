//! Admission: start a core worker, else queue, else start a worker up to `max`, else refuse.
//!
//! [`Engine::admit`] is compiled for each kind of queue, and does all that a pool with its workers
//! in place needs. Whatever is rare goes on to [`slow`], which is compiled once.

pub(crate) mod batch;
mod caller;
mod dead;
mod describe;
pub(crate) mod feed;
mod slow;
#[cfg(feature = "spill")]
mod stored;
pub(crate) mod wait;

use std::mem::ManuallyDrop;
use std::time::Duration;

use super::Engine;
use super::ledger::counters::{Admissions, Counter};
use super::lifecycle::ctl::Snapshot;
use super::lifecycle::gate;
use super::lifecycle::shutdown::TerminationGuard;
use super::queue::pacing::LOOK_AHEAD;
use super::queue::{Aside, Entry, Meta, Placed, Queue, dispatch};
use super::sleep::Claim;
use crate::sys::sync::spin_for;
use crate::sys::time::NEVER;
use crate::task::{Ending, Job, Loss, Options, Reason, Rejected};

type Permit<'a> = gate::Permit<'a, Admissions>;

/// What an attempt to admit a task is, which decides how it is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Attempt {
    /// A submit's first. Only this one counts as `saturated`.
    First,
    /// A later one, by a policy or a waiter.
    Again,
    /// A later one, which evicts from this many of the lowest levels rather than be refused.
    Evicting(usize),
    /// By a policy, for a task that it deferred.
    Replay,
    /// The same, by a policy that the workers of a closing pool are waiting for.
    LateReplay,
}

impl Attempt {
    #[inline(always)]
    fn counter(self, counts: &Admissions) -> &Counter {
        match self {
            Self::Replay | Self::LateReplay => &counts.replayed,
            Self::First | Self::Again | Self::Evicting(_) => &counts.accepted,
        }
    }
}

/// A [`Meta`] that will never own anything. Dropping it would cost every submit a call.
#[inline(always)]
fn blank() -> ManuallyDrop<Meta> {
    ManuallyDrop::new(Meta::NONE)
}

impl<T> Engine<T> {
    /// The first attempt for a task without options.
    #[inline(always)]
    pub(crate) fn offer(&self, task: T) -> Result<(), Rejected<T>> {
        match self.queue.plain() {
            Some(ring) => self.admit(ring, task, &mut blank(), Attempt::First),
            None => self.offer_to_any(task),
        }
    }

    /// Out of line, so that a plain pool's submit has one test in place of a table of jumps.
    #[inline(never)]
    fn offer_to_any(&self, task: T) -> Result<(), Rejected<T>> {
        dispatch!(&self.queue, queue => self.offer_to(queue, task))
    }

    #[inline(never)]
    fn offer_to<Q: Queue<T>>(&self, queue: &Q, task: T) -> Result<(), Rejected<T>> {
        if self.settings.inspects_tasks() {
            return self.offer_with_to(queue, task, &const { Options::new() }, Attempt::First);
        }
        let mut meta = blank();
        if Q::KEYED {
            match self.key_of(&task) {
                Ok(key) => meta.set_key(key),
                Err(reason) => return Err(self.refuse(task, reason)),
            }
        }
        if !Q::BARE && self.settings.stamps_all() {
            meta.ready = self.settings.runtime.rough_now();
        }
        self.admit(queue, task, &mut meta, Attempt::First)
    }

    /// One attempt for any task.
    #[inline]
    pub(crate) fn offer_with(
        &self,
        task: T,
        options: &Options,
        attempt: Attempt,
    ) -> Result<(), Rejected<T>> {
        dispatch!(&self.queue, queue => self.offer_with_to(queue, task, options, attempt))
    }

    #[inline(never)]
    fn offer_with_to(
        &self,
        queue: &impl Queue<T>,
        task: T,
        options: &Options,
        attempt: Attempt,
    ) -> Result<(), Rejected<T>> {
        match self.describe(&task, options) {
            Ok(mut meta) => self.admit(queue, task, &mut meta, attempt),
            Err(reason) => Err(self.refuse(task, reason)),
        }
    }

    #[cold]
    fn refuse(&self, task: T, reason: Reason) -> Rejected<T> {
        Rejected::new(task, self.unless_closing(reason))
    }

    /// Whether a worker is submitting what may be a job, and so might join it.
    #[inline(always)]
    fn is_own_job(&self) -> bool {
        size_of::<T>() == size_of::<Job>() && self.is_own_worker()
    }

    /// A closing pool says so, whatever else is wrong.
    pub(crate) fn unless_closing(&self, reason: Reason) -> Reason {
        if self.lifecycle.ctl().load().is_running() {
            reason
        } else {
            Reason::Closing
        }
    }

    /// Gives the task to an idle worker or to `queue`. After a refusal, `meta` is as it was.
    #[inline(always)]
    fn admit<Q: Queue<T>>(
        &self,
        queue: &Q,
        mut task: T,
        meta: &mut Meta,
        attempt: Attempt,
    ) -> Result<(), Rejected<T>> {
        if self.is_own_job() {
            task = self.own(task);
        }
        let permit = self.lifecycle.gate().enter();
        let ctl = self.lifecycle.ctl().load();
        if ctl.is_ready() {
            if !Q::BARE {
                self.sample(&permit, meta);
            }
            if let Some(claim) = self.claim_idle_worker(queue, ctl, meta, Aside::NONE) {
                self.hand_over(permit, attempt, claim, task, meta);
                return Ok(());
            }
            task = match queue.push(task, meta, Aside::NONE) {
                Ok(Placed::Ready) if Q::RING && permit.may_be_near_full() => {
                    let placed = self.look_ahead(&permit);
                    self.finish(permit, attempt, placed);
                    return Ok(());
                }
                Ok(placed) => {
                    self.finish(permit, attempt, placed);
                    return Ok(());
                }
                Err(task) => task,
            };
            let is_final = attempt == Attempt::First && !ctl.can_grow() && !permit.ends_long_run();
            if is_final && self.refuses_at_once::<Q>() {
                self.count_saturation(permit);
                return Err(Rejected::new(task, Reason::Saturated));
            }
        }
        drop(permit);
        // Only the copy needs an address, so the paths above can keep `meta` in registers.
        let mut copy = meta.take();
        let outcome = self.admit_slowly(task, &mut copy, attempt, false);
        *meta = copy;
        outcome
    }

    /// Tells a job that this pool has it. By value, so that other tasks can stay in registers.
    #[cold]
    fn own(&self, task: T) -> T {
        self.hooks
            .as_job(&task)
            .inspect(|job| job.set_pool(self.lifecycle.host.id()));
        task
    }

    /// Whether a full queue is the last word. Without a queue, a worker may just have retired; with
    /// delays, one may be idle; and dead tasks may hold the room.
    #[inline(always)]
    fn refuses_at_once<Q: Queue<T>>(&self) -> bool {
        let settings = &self.settings;
        (Q::BARE
            || !(settings.seeks_idle_worker() || settings.takes_deadlines() || settings.delays))
            && !self.may_hold_cancelled_jobs()
    }

    /// Decides whether the task's latency is recorded, if it gets in under this permit.
    #[inline(always)]
    fn sample(&self, permit: &Permit<'_>, meta: &mut Meta) {
        if let Some(sampler) = self.settings.sampler() {
            meta.set_sampled(permit.samples_next(sampler));
            if meta.is_sampled() && meta.ready == NEVER {
                meta.ready = self.settings.runtime.rough_now();
            }
        }
    }

    /// An idle worker, if nothing is queued ahead. Where the queue would serve as well, only the
    /// first slot is tried: that is a short cut, and a search would cost more than it saves.
    #[inline(always)]
    fn claim_idle_worker<Q: Queue<T>>(
        &self,
        queue: &Q,
        ctl: Snapshot,
        meta: &Meta,
        aside: Aside,
    ) -> Option<Claim<'_, T>> {
        if meta.is_delayed() {
            return None;
        }
        let mailbox = self.workers.first().mailbox();
        if ctl.seeks_idle_worker() {
            // An eager pool at `max` has its queue to fall back on, so hints are enough.
            let is_busy = !queue.is_direct() && !ctl.can_grow() && !self.workers.any_looks_idle();
            return (!is_busy && !self.lacks_budget()).then(|| self.seek_idle_worker(aside))?;
        }
        let is_free = || self.settings.has_short_cut() && !aside.wants_worker();
        (mailbox.looks_idle() && !queue.has_ready() && is_free()).then(|| mailbox.claim())?
    }

    #[inline(never)]
    fn seek_idle_worker(&self, aside: Aside) -> Option<Claim<'_, T>> {
        let mailboxes = self.workers.slots().map(|slot| slot.mailbox());
        // An idle worker may be the room that a waiter has claimed.
        let mut idle = mailboxes
            .filter(|mailbox| mailbox.is_idle())
            .skip(aside.wants_worker().into());
        (!self.queue.has_ready()).then(|| idle.find_map(|mailbox| mailbox.claim()))?
    }

    #[inline(always)]
    fn hand_over(
        &self,
        permit: Permit<'_>,
        attempt: Attempt,
        claim: Claim<'_, T>,
        task: T,
        meta: &mut Meta,
    ) {
        attempt.counter(&permit).bump();
        let sleeper = claim.fill(task, (!meta.is_blank()).then(|| meta.take()));
        drop(permit);
        self.sleepers.wake(sleeper);
    }

    /// Counts a task that a queue has taken, leaves the gate, and does what its place calls for.
    #[inline(always)]
    fn finish(&self, permit: Permit<'_>, attempt: Attempt, placed: Placed<T>) {
        attempt.counter(&permit).bump();
        match placed {
            Placed::Ready => {
                drop(permit);
                if self.sleepers.any() {
                    self.wake_one_worker();
                }
            }
            Placed::NearlyFull => self.fall_back(permit),
            Placed::Delayed { soonest } => {
                drop(permit);
                if soonest {
                    self.wake_timekeeper();
                }
            }
            Placed::Replacing(older) => {
                permit.displacing.bump();
                permit.superseded.bump();
                if !self.hooks.ends_unseen(&older) {
                    self.report_superseded(permit, older);
                }
            }
        }
    }

    #[inline(never)]
    fn report_superseded(&self, permit: Permit<'_>, older: Entry<T>) {
        self.report_outside(permit, || {
            _ = self.hooks.end(older, &Ending::Lost(Loss::Superseded))
        });
    }

    /// Finds out how much room a ring has. Right behind the workers, a submitter waits for each slot
    /// and so is never refused: it must see that coming.
    #[cold]
    fn look_ahead(&self, permit: &Permit<'_>) -> Placed<T> {
        let capacity = self.settings.capacity.unwrap_or_default();
        let (pacing, room) = (
            self.settings.pacing(Some(capacity)),
            capacity.saturating_sub(self.queue.ready_len()),
        );
        // In a smaller ring it would look at every task.
        let is_worthwhile = pacing.is_close(LOOK_AHEAD as usize);
        let has_moved = permit.note_room(if is_worthwhile { room as u64 } else { u64::MAX });
        if is_worthwhile && has_moved && pacing.is_close(room) {
            Placed::NearlyFull
        } else {
            Placed::Ready
        }
    }

    /// Wakes a worker, and lets the workers pull ahead if this submitter has caught up with them.
    #[inline(never)]
    fn fall_back(&self, permit: Permit<'_>) {
        let spin = permit.ends_long_run().then(|| self.end_run(&permit));
        drop(permit);
        self.wake_one_worker();
        spin_for(spin.unwrap_or_default());
    }

    /// How long a submitter that has filled the queue should let the workers pull ahead.
    fn end_run(&self, permit: &Permit<'_>) -> Duration {
        let (tasks, nanos) = permit.restart_run(self.settings.runtime.now());
        (self.settings.pacing(self.settings.capacity)).spin(tasks, nanos)
    }

    /// Leaves the gate, where no user code may run, and keeps the pool alive until `report` ends.
    fn report_outside(&self, permit: Permit<'_>, report: impl FnOnce()) {
        let guard = TerminationGuard::new(self);
        drop(permit);
        report();
        drop(guard);
    }

    #[inline(always)]
    fn count_saturation(&self, permit: Permit<'_>) {
        let earlier = permit.saturated.bump();
        drop(permit);
        if self.ledger.wants_saturation(earlier) {
            self.note_saturation();
        }
    }

    #[cold]
    fn note_saturation(&self) {
        (self.ledger).note_saturation(self.settings.runtime.now(), self.queue.len());
    }

    /// Lets a policy take a task for later, unless the pool is closing. `shutdown` waits for `keep`.
    #[inline]
    pub(crate) fn defer(
        &self,
        task: T,
        level: u8,
        keep: impl FnOnce(T) -> Result<(), (T, Reason)>,
    ) -> Result<(), (T, Reason)> {
        let deferred = self.lifecycle.deferrals().enter();
        if !self.lifecycle.ctl().load().is_running() {
            return Err((task, Reason::Closing));
        }
        if let Err(reason) = self.check_level(level) {
            return Err((task, reason));
        }
        keep(task)?;
        deferred.bump();
        Ok(())
    }

    /// Counts and reports a task that was never admitted.
    pub(crate) fn discard(&self, task: T, why: Loss) {
        self.ledger.count_discard(why);
        _ = self.hooks.end(Entry::bare(task), &Ending::Lost(why));
    }
}
