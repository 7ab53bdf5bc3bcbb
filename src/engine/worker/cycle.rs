//! The duty cycle: choose a source, pass the rules, run the task, and record its ending.
//!
//! Every task leaves the place where it waited through [`Worker::take`]. The loop round that is
//! compiled for each source, so that a plain pool's has nothing else to check.

use super::sources::Place;
use super::{Consumer, Interrupt, Pending, Worker};
use crate::engine::ledger::{Fate, Sampler};
use crate::engine::lifecycle::ctl::Snapshot;
use crate::engine::queue::{Entry, Meta, Queue};
use crate::sys::runtime::Step;
use crate::sys::sync::spin_for;
use crate::sys::time::{NEVER, ROUGHNESS, nanos};
use crate::task::{Ending, Job, Loss};

/// A task that has ended, and is not counted yet.
#[derive(Clone, Copy)]
#[must_use]
pub(super) struct Ended {
    fate: Fate,
    /// When it began, if its run time is to be recorded; else `NEVER`.
    began: u64,
}

impl From<Fate> for Ended {
    #[inline(always)]
    fn from(fate: Fate) -> Self {
        Self { fate, began: NEVER }
    }
}

impl<T: 'static, H: Consumer<T>> Worker<'_, T, H> {
    /// One run: the tasks that are ready now. So the worker reads a ring's tail once to a run, and
    /// learns when it is close behind a producer. With none ready, it opens its mailbox.
    #[inline(always)]
    pub(super) fn work(&mut self) -> Result<Step, Interrupt> {
        let ready = self.ready_len();
        if ready == 0 {
            self.runner.end_batch();
        }
        self.do_chores();
        let ctl = self.engine.lifecycle.ctl().load();
        if ctl.interrupts() {
            return Err(Interrupt::Ctl(ctl));
        } else if ready == 0 {
            self.open_mailbox();
            return Ok(Step::Again);
        }
        self.run_ready(ready)
    }

    /// Takes up to `ready` tasks, as the rate limit and the consumer's batch allow.
    #[inline(never)]
    pub(super) fn run_ready(&mut self, ready: usize) -> Result<Step, Interrupt> {
        let engine = self.engine;
        let (settings, runtime) = (&engine.settings, &engine.settings.runtime);
        let may_grow = || settings.eager_growth && engine.lifecycle.ctl().load().can_grow();
        let planned = match H::BATCHES {
            _ if !self.runner.is_ready() => 0,
            true => ready.min(self.room_in_batch()?),
            false if runtime.is_driven() || may_grow() => 1,
            false => ready.min(
                settings
                    .max_batch
                    .saturating_sub(self.runner.batch())
                    .max(1),
            ),
        };
        if planned == 0 {
            return Ok(Step::Again);
        }
        self.idle_since = None;
        let began = (planned > 1).then(|| runtime.rough_now());
        let ran = match engine.throttle.as_ref().filter(|_| !H::BATCHES) {
            None => self.run_sources(planned),
            Some(throttle) => {
                let begun = |this: &Self| this.slot.work().begun() - this.skipped;
                let (before, lease) = (
                    begun(self),
                    throttle.lease(planned.min(self.longest_lease))?,
                );
                engine.keep_worker_free(lease.tasks);
                let ran = self.run_sources(lease.tasks);
                self.longest_lease = throttle.settle(lease, (begun(self) - before) as usize);
                ran
            }
        };
        self.last_ended = NEVER;
        match (ran?, began) {
            // A submitter is at the first task, and may be off its CPU.
            (0, _) if !runtime.is_driven() && self.ready_len() > 0 => return Ok(Step::Yield(0)),
            (ran, Some(began)) if ran == ready => self.fall_back(ran, began),
            _ => {}
        }
        Ok(Step::Again)
    }

    /// Lets a fast producer pull ahead, if the last run has brought the worker close behind it.
    fn fall_back(&mut self, ran: usize, began: u64) {
        let settings = &self.engine.settings;
        let smallest = self.feeds.rings().map(|ring| ring.capacity()).min();
        let pacing = settings.pacing(smallest.or(settings.capacity));
        let (arrived, times) = (self.ready_len(), (began, settings.runtime.rough_now()));
        spin_for(self.stream.after_run(pacing, ran as u64, times, arrived));
    }

    /// Sees up to `most` tasks from `pop` to their endings, or into the batch, and says how many
    /// there were. It stops early for a chore.
    #[inline(always)]
    pub(super) fn cycle(
        &mut self,
        place: Place,
        most: usize,
        mut pop: impl FnMut(&mut Self, Snapshot) -> Option<Entry<T>>,
    ) -> Result<usize, Interrupt> {
        if H::BATCHES {
            return self.gather(place, most, pop);
        }
        for taken in 1..most + 1 {
            let Some(Entry { task, meta }) = self.take(place, &mut pop)? else {
                return Ok(taken - 1);
            };
            self.pass_on_wake_ups(place);
            let ended = self.run(task, meta);
            if taken == most {
                self.count_last(ended);
            } else if ended.began == NEVER {
                self.count(ended);
            } else {
                self.count_timed(ended);
            }
            if taken == most || self.has_chores() {
                return Ok(taken);
            }
        }
        Ok(0)
    }

    /// Takes a task, if ctl allows it. Whoever changes ctl to forbid that waits for this to return,
    /// so `pop` must run no user code.
    #[inline(always)]
    pub(super) fn take(
        &mut self,
        place: Place,
        pop: &mut impl FnMut(&mut Self, Snapshot) -> Option<Entry<T>>,
    ) -> Result<Option<Entry<T>>, Interrupt> {
        let (taking, ctl) = self.begin_taking(place)?;
        Ok(pop(self, ctl).inspect(|_| taking.took(1)))
    }

    /// Wakes a waiter for the room that a task has left, and a worker for what this one was woken
    /// for and will now not see to.
    #[inline(always)]
    pub(super) fn pass_on_wake_ups(&mut self, place: Place) {
        // A task in the mailbox may have come from a waiter that was woken for room in the queue,
        // and that room is then still free.
        if place == Place::Queue || place == Place::Any && !self.engine.queue.is_direct() {
            self.engine.announce_room();
        }
        if self.was_woken {
            self.leave_idle();
        }
    }

    /// Runs a task that this worker has taken, unless it is dead. There must be a handler.
    #[inline(always)]
    fn run(&mut self, task: T, meta: Meta) -> Ended {
        if Job::within(&task).is_some_and(|job| !job.begin()) {
            self.skip(Entry { task, meta }, &Ending::Cancelled)
        } else if meta.needs_attention() {
            self.run_with_meta(task, meta)
        } else {
            self.runner.handle(task, None).into()
        }
    }

    #[cold]
    pub(super) fn skip(&mut self, dead: Entry<T>, ending: &Ending) -> Ended {
        (self.last_ended, self.skipped) = (NEVER, self.skipped + 1);
        self.engine.hooks.end(dead, ending).into()
    }

    #[inline(never)]
    fn run_with_meta(&mut self, task: T, meta: Meta) -> Ended {
        match self.judge(&meta) {
            Ok(began) => Ended {
                fate: self.runner.handle(task, meta.extra),
                began,
            },
            Err(ending) => self.skip(Entry { task, meta }, &ending),
        }
    }

    /// Judges a task by its age, as it leaves the queue. It returns the time if the task's latency
    /// is recorded, and else `NEVER`.
    #[inline(always)]
    pub(super) fn judge(&mut self, meta: &Meta) -> Result<u64, Ending> {
        if meta.is_withdrawn() {
            return Err(Ending::Lost(Loss::Drained));
        } else if meta.ready & meta.deadline == NEVER {
            return Ok(NEVER);
        }
        let runtime = &self.engine.settings.runtime;
        let mut now = match std::mem::replace(&mut self.last_ended, NEVER) {
            last_ended if last_ended != NEVER && last_ended >= meta.ready => last_ended,
            _ => runtime.rough_now(),
        };
        if now.abs_diff(meta.deadline) < ROUGHNESS {
            now = runtime.now();
        }
        if let Some(loss) = self.engine.staleness.judge(meta, now) {
            return Err(Ending::Lost(loss));
        }
        let latency = self.slot.latency().filter(|_| meta.is_sampled());
        latency.inspect(|latency| latency.record_wait(now.saturating_sub(meta.ready)));
        Ok(latency.map_or(NEVER, |_| now))
    }

    #[inline(always)]
    pub(super) fn count(&self, Ended { fate, began }: Ended) {
        if began != NEVER {
            self.record_run(began);
        }
        if fate == Fate::Completed {
            self.slot.work().handled.bump();
        } else {
            self.engine.ledger.count_fate(fate);
            self.slot.work().put_down.bump();
        }
    }

    /// Counts a timed task that another follows. If that one is timed too, it needs no clock read.
    #[inline(never)]
    fn count_timed(&mut self, ended: Ended) {
        let now = self.record_run(ended.began);
        self.count(ended.fate.into());
        if self
            .engine
            .settings
            .sampler()
            .is_some_and(Sampler::picks_all)
        {
            self.last_ended = now;
        }
    }

    /// Returns the time.
    #[inline(never)]
    fn record_run(&self, began: u64) -> u64 {
        let now = self.engine.settings.runtime.rough_now();
        if let Some(latency) = self.slot.latency() {
            latency.record_run(now.saturating_sub(began));
        }
        now
    }

    /// Counts the last task of a step, or leaves that to the next step.
    #[inline(always)]
    fn count_last(&mut self, ended: Ended) {
        if self.engine.settings.counts_late() {
            self.pending = Pending::Count(ended);
        } else {
            self.count(ended);
        }
    }

    /// Has `count` count a step's last tasks. Where submits depend on an idle worker and nothing is
    /// queued, it opens the mailbox first, so that whoever sees them counted is not then refused.
    /// It does so in an event loop too, whose next step may be long in coming.
    pub(super) fn count_late(&mut self, is_done: bool, count: impl FnOnce(&Self)) {
        let engine = self.engine;
        let opens = is_done
            && (engine.settings.seeks_idle_worker() || self.may_idle_at_once())
            && self.ready_len() == 0
            && !engine.lifecycle.ctl().load().interrupts();
        if !opens {
            return count(self);
        }
        // Before it opens: a later request may cover a task that is then put in the mailbox.
        let request = engine.workers.flush_request();
        self.runner.end_batch();
        self.open_mailbox();
        count(self);
        self.acknowledge(request);
    }

    /// Whether a driver's step can go on to count its task, and leave the worker idle.
    pub(super) fn may_idle_at_once(&self) -> bool {
        self.engine.settings.runtime.is_event_loop() && !self.has_chores()
    }

    /// Whether the worker must do something else before its next task.
    #[inline(always)]
    pub(super) fn has_chores(&self) -> bool {
        self.engine.workers.flush_request() != self.flushed
            || !self.runner.is_ready()
            || self.engine.settings.runtime.has_come(self.next_tick)
    }

    #[inline(always)]
    pub(super) fn do_chores(&mut self) {
        let request = self.engine.workers.flush_request();
        if request != self.flushed || self.runner.batch() >= self.engine.settings.max_batch {
            self.runner.end_batch();
            self.acknowledge(request);
        }
        if self.next_tick != NEVER {
            self.tick_if_due();
        }
    }

    /// Answers a flush, unless the worker has tasks for its sink.
    #[inline(always)]
    pub(super) fn acknowledge(&mut self, request: u64) {
        if request != self.flushed && !self.holds_tasks() {
            self.flushed = request;
            self.slot.acknowledge(request);
        }
    }

    #[inline(never)]
    pub(super) fn tick_if_due(&mut self) {
        let now = self.engine.settings.runtime.now();
        if let Some(every) = self.engine.settings.tick_every.map(nanos)
            && now >= self.next_tick
        {
            // A tick may be slow, so let others take tasks.
            self.engine.pass_on_wake_up();
            self.runner.tick();
            // Ticks keep to their schedule, but missed ones are not made up.
            let on_schedule = self.next_tick.saturating_add(every);
            self.next_tick = if on_schedule > now {
                on_schedule
            } else {
                now.saturating_add(every)
            };
        }
    }

    #[inline(always)]
    pub(super) fn open_mailbox(&mut self) {
        let engine = self.engine;
        self.mailbox.open();
        if engine.settings.seeks_idle_worker() {
            engine.announce_room();
        }
        // Delayed tasks may fill the queue. The first waiter may be one too, and need no worker.
        if engine.settings.delays && engine.waiters.any() {
            engine.wake_all_waiters();
        }
    }
}
