//! Admission: start a core worker, else queue, else start a worker up to `max`, else refuse.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::Engine;
use super::clock::NEVER;
use super::counters::{Admissions, Counter};
use super::crew::NotStarted;
use super::ctl::{Snapshot, State};
use super::gate::Pass;
use super::mailbox::Claim;
use super::queue::{Entry, Meta, Queue};
use super::sync::spin_for;
use super::task::{Loss, Options, Reason, Receipt, Rejected};

/// What an attempt to admit a task is, which decides how it is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Attempt {
    /// A submit's first. Only this one counts as `saturated`.
    First,
    /// A later one, by a policy or a waiter.
    Again,
    /// A later one, which takes the place of the oldest task rather than be refused.
    Evicting,
    /// By a policy, for a task that it deferred.
    Replay,
}

impl Admissions {
    /// How many tasks found a free slot in the queue.
    #[inline]
    fn placed(&self) -> u64 {
        self.pushed.get() - self.evicted.get()
    }

    #[inline]
    fn ends_long_run(&self) -> bool {
        self.run.is_long(self.placed())
    }

    fn admitted(&self, attempt: Attempt) -> &Counter {
        match attempt {
            Attempt::Replay => &self.replayed,
            Attempt::First | Attempt::Again | Attempt::Evicting => &self.accepted,
        }
    }
}

/// How one pass through the gate ended.
enum Step<T> {
    Admitted,
    Refused(Entry<T>, Reason),
    /// The submitter has caught up with the workers, and should try again after this long.
    HoldBack(Entry<T>, Duration),
    /// A worker should start, with this task as its first.
    StartWith(Entry<T>, Snapshot),
    /// A worker should start, and the task should then queue.
    StartFor(Entry<T>, Snapshot),
}

impl<T> Engine<T> {
    /// The first attempt for a task without options.
    ///
    /// This is [`Engine::step`] cut down to a plain ring whose workers are all there.
    #[inline(always)]
    pub(crate) fn offer(&self, task: T) -> Result<(), Rejected<T>> {
        let Queue::Plain(ring) = &self.queue else {
            return self.offer_in_full(task);
        };
        let pass = self.gate.enter();
        let ctl = self.ctl.load();
        if !ctl.is_ready() {
            drop(pass);
            return self.offer_in_full(task);
        }
        let mailbox = &self.seats.first.mailbox;
        if mailbox.looks_idle()
            && ring.is_empty()
            && let Some(claim) = mailbox.claim()
        {
            self.hand_over(pass, Attempt::First, claim, Entry::bare(task));
            return Ok(());
        }
        match ring.push(task) {
            Ok(()) => {
                self.queued(pass, Attempt::First);
                Ok(())
            }
            Err(task) if ctl.can_grow() || pass.ends_long_run() => {
                drop(pass);
                self.offer_in_full(task)
            }
            Err(task) => {
                self.saturated(pass);
                Err(Rejected::new(task, Reason::Saturated))
            }
        }
    }

    #[inline(never)]
    fn offer_in_full(&self, task: T) -> Result<(), Rejected<T>> {
        self.offer_with(task, &Options::new(), Attempt::First)
    }

    /// One attempt for any task, on any kind of pool.
    pub(crate) fn offer_with(
        &self,
        task: T,
        options: &Options,
        attempt: Attempt,
    ) -> Result<(), Rejected<T>> {
        let entry = self.entry(task, options, None)?;
        self.admit(entry, attempt)
            .map_err(|refused| refused.map(|entry| entry.task))
    }

    /// Gives a task what this pool needs to know about it.
    pub(crate) fn entry(
        &self,
        task: T,
        options: &Options,
        receipt: Option<Receipt>,
    ) -> Result<Entry<T>, Rejected<T>> {
        let settings = &self.settings;
        if !settings.supports(options) || receipt.is_some() && !settings.receipts {
            return Err(Rejected::new(
                task,
                self.unless_closing(Reason::Unsupported),
            ));
        }
        let meta = settings.needs_meta().then(|| {
            let timed = settings.stamps_tasks() || options.at.is_some();
            let now = if timed { self.clock.now() } else { 0 };
            let at = options.at.map_or(0, |at| self.clock.time_of(at));
            Meta {
                ready: now.max(at),
                deadline: options.deadline.map_or(NEVER, |at| self.clock.time_of(at)),
                priority: options.priority,
                delayed: at > now,
                receipt,
            }
        });
        Ok(Entry { task, meta })
    }

    /// A closing pool says so, whatever else is wrong.
    pub(crate) fn unless_closing(&self, reason: Reason) -> Reason {
        if self.ctl.load().is_running() {
            reason
        } else {
            Reason::Closing
        }
    }

    pub(crate) fn admit(
        &self,
        mut entry: Entry<T>,
        attempt: Attempt,
    ) -> Result<(), Rejected<Entry<T>>> {
        let (mut may_start, mut may_hold) = (true, true);
        loop {
            let started;
            (entry, started) = match self.step(entry, attempt, may_start, may_hold) {
                Step::Admitted => return Ok(()),
                Step::Refused(entry, reason) => return Err(Rejected::new(entry, reason)),
                Step::HoldBack(entry, hold) => {
                    may_hold = false;
                    spin_for(hold);
                    (entry, Ok(()))
                }
                Step::StartFor(entry, seen) => (entry, self.start_idle(seen)),
                Step::StartWith(entry, seen) => match self.start(seen, None) {
                    Ok(starting) => {
                        self.hand_over(self.gate.enter(), attempt, starting.claim, entry);
                        return Ok(());
                    }
                    Err(why) => (entry, Err(why)),
                },
            };
            if let Err(NotStarted::Failed(_, _hold)) = started {
                may_start = false;
                self.rescue();
            }
        }
    }

    /// One pass through the gate. `may_start` is `false` once the system has refused a thread, and
    /// `may_hold` once this submit has held back.
    fn step(&self, entry: Entry<T>, attempt: Attempt, may_start: bool, may_hold: bool) -> Step<T> {
        let pass = self.gate.enter();
        let ctl = self.ctl.load();
        let delayed = entry.is_delayed();
        if !ctl.is_running() {
            return Step::Refused(entry, Reason::Closing);
        }
        if may_start && ctl.lacks_core_worker() {
            // A lone worker keeps order, so it may not take a task ahead of queued ones.
            let must_queue = delayed || ctl.workers() == 0 && !self.queue.is_empty();
            return if must_queue {
                Step::StartFor(entry, ctl)
            } else {
                Step::StartWith(entry, ctl)
            };
        }
        if ctl.workers() == 0 {
            return Step::Refused(entry, Reason::SpawnFailed);
        }
        if !delayed && let Some(claim) = self.claim_idle_worker() {
            self.hand_over(pass, attempt, claim, entry);
            return Step::Admitted;
        }
        let grows = may_start && !delayed;
        if grows && self.settings.eager_growth && ctl.can_grow() {
            return Step::StartWith(entry, ctl);
        }
        let next_due = self.queue.next_due();
        let entry = match self.queue.push(entry) {
            Ok(()) => return self.enqueued(pass, attempt, next_due),
            Err(entry) => entry,
        };
        // A worker that has just retired is no longer idle, but it has left room for a new one.
        let latest = self.ctl.load();
        if grows && latest.can_grow() && latest.is_running() {
            return if latest.workers() == 0 && !self.queue.is_empty() {
                Step::StartFor(entry, latest)
            } else {
                Step::StartWith(entry, latest)
            };
        }
        if attempt == Attempt::Evicting {
            return self.evict_for(pass, entry, next_due);
        }
        if !latest.is_running() {
            return Step::Refused(entry, Reason::Closing);
        }
        if attempt == Attempt::First {
            if may_hold && pass.ends_long_run() {
                let (tasks, nanos) = pass.run.restart(pass.placed(), self.clock.now());
                return Step::HoldBack(entry, self.pacing.hold(tasks, nanos));
            }
            self.saturated(pass);
        }
        Step::Refused(entry, Reason::Saturated)
    }

    fn evict_for(&self, pass: Pass<'_, Admissions>, entry: Entry<T>, next_due: u64) -> Step<T> {
        let victim = match self.queue.push_evicting(entry) {
            Ok(victim) => victim,
            Err(entry) => return Step::Refused(entry, self.unless_closing(Reason::Saturated)),
        };
        let Some(victim) = victim else {
            return self.enqueued(pass, Attempt::Evicting, next_due);
        };
        pass.evicted.bump();
        // The victim is reported outside the gate, and termination must wait for that too.
        let _hold = self.borrow_hold();
        let admitted = self.enqueued(pass, Attempt::Evicting, next_due);
        self.lose(victim, Loss::Evicted);
        admitted
    }

    /// An idle worker, if nothing is queued ahead. Where the queue would serve as well, only the
    /// first seat is tried: that is a short cut, and a search would cost more than it saves.
    fn claim_idle_worker(&self) -> Option<Claim<'_, T>> {
        if self.settings.seeks_idle_worker() {
            let seats = (!self.queue.has_ready()).then(|| self.seats.iter())?;
            return seats.into_iter().find_map(|seat| seat.mailbox.claim());
        }
        let mailbox = &self.seats.first.mailbox;
        (mailbox.looks_idle() && !self.queue.has_ready()).then(|| mailbox.claim())?
    }

    #[inline(always)]
    fn hand_over(
        &self,
        pass: Pass<'_, Admissions>,
        attempt: Attempt,
        claim: Claim<'_, T>,
        entry: Entry<T>,
    ) {
        pass.admitted(attempt).bump();
        let sleeper = claim.fill(entry);
        drop(pass);
        sleeper.wake(&self.sleepers);
    }

    #[inline(always)]
    fn queued(&self, pass: Pass<'_, Admissions>, attempt: Attempt) {
        pass.admitted(attempt).bump();
        pass.pushed.bump();
        drop(pass);
        if self.has_sleepers() {
            self.wake_one();
        }
    }

    /// [`Engine::queued`], for a task that may have become the first timer after `next_due`.
    fn enqueued(&self, pass: Pass<'_, Admissions>, attempt: Attempt, next_due: u64) -> Step<T> {
        self.queued(pass, attempt);
        if self.queue.next_due() != next_due {
            self.wake_all();
        }
        Step::Admitted
    }

    #[inline(always)]
    fn saturated(&self, pass: Pass<'_, Admissions>) {
        let before = pass.saturated.bump();
        drop(pass);
        if self.saturation.is_due(before) {
            self.sample_saturation();
        }
    }

    /// Puts back a task that a worker took and cannot run.
    pub(super) fn requeue(&self, entry: Entry<T>, requeued: &Counter) -> Result<(), Entry<T>> {
        let pass = self.gate.enter();
        if self.ctl.load().state() >= State::Stop {
            return Err(entry);
        }
        self.queue.push(entry)?;
        pass.pushed.bump();
        requeued.bump();
        drop(pass);
        self.wake_all();
        Ok(())
    }

    /// Lets a policy take a task for later, unless the pool is closing. `shutdown` waits for `keep`.
    #[inline]
    pub(crate) fn defer(
        &self,
        task: T,
        keep: impl FnOnce(T) -> Result<(), (T, Reason)>,
    ) -> Result<(), (T, Reason)> {
        let deferred = self.deferrals.enter();
        if !self.ctl.load().is_running() {
            return Err((task, Reason::Closing));
        }
        keep(task)?;
        deferred.bump();
        Ok(())
    }

    #[inline(always)]
    pub(super) fn has_sleepers(&self) -> bool {
        // SeqCst: pairs with the increment in `Worker::sleep`.
        self.sleepers.load(SeqCst) != 0
    }
}
