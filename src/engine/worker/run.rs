//! A worker with tasks: it takes them in runs, and sees each through to its ending.

use super::{Consumer, Interrupt, Pending, Worker};
use crate::engine::ledger::Sampler;
use crate::engine::ledger::counters::Fate;
use crate::engine::queue::{Entry, Meta, Queue, dispatch};
use crate::sys::runtime::Step;
use crate::sys::sync::spin_for;
use crate::sys::time::{NEVER, nanos};
use crate::task::{Job, Loss};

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
    /// One run: the tasks that are queued now. So the worker reads a ring's tail once to a run, and
    /// learns when it is close behind a producer. With none queued, it opens its mailbox.
    #[inline(always)]
    pub(super) fn run_queued(&mut self) -> Result<Step, Interrupt> {
        let planned = self.ready_len();
        if !self.feeds.rings().is_empty() {
            self.unfence_feeds();
        }
        if planned == 0 {
            self.runner.end_batch();
            self.do_chores();
            let ctl = self.engine.lifecycle.ctl().load();
            if ctl.interrupts() {
                return Err(Interrupt::Ctl(ctl));
            }
            self.open_mailbox();
            return Ok(Step::Again);
        }
        self.run_planned(planned)
    }

    #[inline(never)]
    fn run_planned(&mut self, mut planned: usize) -> Result<Step, Interrupt> {
        let engine = self.engine;
        let (settings, runtime) = (&engine.settings, &engine.settings.runtime);
        let may_grow = || settings.eager_growth && engine.lifecycle.ctl().load().can_grow();
        if runtime.is_driven() || may_grow() {
            planned = 1;
        }
        self.idle_since = None;
        let began = (planned > 1).then(|| runtime.now());
        let ran = match self.feeds.rings() {
            [] => self.run_shared(planned)?,
            _ => self.run_in_turns(planned)?,
        };
        if ran == 0 && self.runner.is_ready() && engine.queue.has_ready() {
            // A submitter is looking at the first task, and may be off its CPU.
            return Ok(Step::Yield(0));
        }
        if let Some(began) = began {
            self.fall_back(ran, began);
        }
        Ok(Step::Again)
    }

    /// Lets a fast producer pull ahead, if the last run has brought the worker close behind it.
    fn fall_back(&mut self, ran: usize, began: u64) {
        let settings = &self.engine.settings;
        let feeds = self.feeds.rings().iter();
        let smallest = feeds.map(|ring| ring.capacity()).min();
        let pacing = settings.pacing(smallest.or(settings.capacity));
        let (arrived, times) = (self.ready_len(), (began, settings.runtime.now()));
        spin_for(self.stream.after_run(pacing, ran as u64, times, arrived));
    }

    /// How many tasks may run now.
    #[inline(always)]
    pub(super) fn ready_len(&mut self) -> usize {
        self.refresh_feeds();
        self.engine.queue.ready_len() + self.feeds.queued()
    }

    #[inline(always)]
    pub(super) fn refresh_feeds(&mut self) {
        self.feeds.refresh(&self.engine.feeds);
        if self.feeds.has_finished() {
            self.engine.prune_feeds();
            self.feeds.refresh(&self.engine.feeds);
        }
    }

    /// Runs up to `most` tasks from the shared queue, and says how many there were.
    #[inline]
    pub(super) fn run_shared(&mut self, most: usize) -> Result<usize, Interrupt> {
        let ran = dispatch!(&self.engine.queue, queue => self.run_from(queue, most));
        self.last_ended = NEVER;
        ran
    }

    #[inline(never)]
    fn run_from<Q: Queue<T>>(&mut self, queue: &Q, most: usize) -> Result<usize, Interrupt> {
        let (engine, work) = (self.engine, self.slot.work());
        for taken in 0..most {
            self.do_chores();
            if !self.runner.is_ready() {
                return Ok(taken);
            }
            let taking = work.begin_taking();
            let ctl = engine.lifecycle.ctl().load();
            if ctl.interrupts() {
                return Err(Interrupt::Ctl(ctl));
            }
            if queue.next_due() != NEVER {
                self.release_due(0);
            }
            let Some(Entry { task, meta }) = queue.pop() else {
                return Ok(taken);
            };
            taking.took();
            work.popped.at(meta.level()).bump();
            engine.announce_room();
            let ended = self.run(task, meta);
            if taken + 1 == most {
                self.count_last(ended);
            } else if ended.began == NEVER {
                self.count(ended);
            } else {
                self.count_timed(ended);
            }
        }
        Ok(most)
    }

    /// Moves the delayed tasks that are due into the queue, and wakes workers for all but `own`.
    /// The caller must be taking a task, so that a drain does not miss one on its way.
    #[inline(never)]
    pub(super) fn release_due(&self, own: usize) {
        let engine = self.engine;
        if let Some(queue) = engine.queue.with_timers() {
            let released = queue.release_due(engine.settings.runtime.now());
            engine.wake_workers(released.saturating_sub(own));
        }
    }

    /// What a busy worker does between two tasks.
    #[inline(always)]
    pub(super) fn do_chores(&mut self) {
        let request = self.engine.workers.flush_request();
        if request != self.flushed || self.runner.batch() >= self.engine.settings.max_batch {
            self.last_ended = NEVER;
            self.runner.end_batch();
            self.acknowledge(request);
        }
        if self.next_tick != NEVER {
            self.last_ended = NEVER;
            self.tick_if_due();
        }
    }

    #[inline(always)]
    pub(super) fn acknowledge(&mut self, request: u64) {
        if request != self.flushed && !self.runner.hurry_batch() {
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

    /// Runs a task that this worker has taken, unless it is dead. There must be a handler.
    #[inline(always)]
    pub(super) fn run(&mut self, task: T, meta: Meta) -> Ended {
        if Job::within(&task).is_some_and(|job| !job.begin()) {
            self.skip(Entry { task, meta })
        } else if H::BATCHES || meta.needs_attention() {
            self.run_with_meta(task, meta)
        } else {
            self.runner.handle(task, None).into()
        }
    }

    #[cold]
    pub(super) fn skip(&mut self, cancelled: Entry<T>) -> Ended {
        self.last_ended = NEVER;
        self.engine.hooks.call(|| drop(cancelled));
        Fate::Cancelled.into()
    }

    #[inline(never)]
    fn run_with_meta(&mut self, task: T, meta: Meta) -> Ended {
        let engine = self.engine;
        let mut began = NEVER;
        if meta.ready & meta.deadline != NEVER {
            let now = match std::mem::replace(&mut self.last_ended, NEVER) {
                last_ended if last_ended != NEVER && last_ended >= meta.ready => last_ended,
                _ => engine.settings.runtime.now(),
            };
            if let Some(loss) = engine.staleness.judge(&meta, now) {
                engine.hooks.lose(Entry { task, meta }, loss);
                return Ended::from(match loss {
                    Loss::Shed => Fate::Shed,
                    _ => Fate::Expired,
                });
            }
            if let Some(latency) = self.slot.latency().filter(|_| meta.is_sampled()) {
                latency.record_wait(now.saturating_sub(meta.ready));
                began = now;
            }
        }
        if H::BATCHES {
            return self.gather(Entry { task, meta }, began).into();
        }
        let fate = self.runner.handle(task, meta.extra);
        Ended { fate, began }
    }

    #[inline(always)]
    pub(super) fn count(&self, Ended { fate, began }: Ended) {
        if began != NEVER {
            self.record_run(began);
        }
        self.slot.work().ended(fate).bump();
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
        let now = self.engine.settings.runtime.now();
        if let Some(latency) = self.slot.latency() {
            latency.record_run(now.saturating_sub(began));
        }
        now
    }

    /// Counts the last task of a step, or leaves that to the next step.
    #[inline(always)]
    pub(super) fn count_last(&mut self, ended: Ended) {
        if self.engine.settings.counts_late() {
            self.pending = Pending::Count(ended);
        } else {
            self.count(ended);
        }
    }

    /// Counts a step's last task. Where submits depend on an idle worker and nothing is queued, it
    /// opens the mailbox first, so that whoever sees the task counted is not then refused.
    pub(super) fn count_late(&mut self, ended: Ended) {
        let engine = self.engine;
        let opens = engine.settings.seeks_idle_worker()
            && !self.runner.holds_tasks()
            && self.ready_len() == 0
            && !engine.lifecycle.ctl().load().interrupts();
        if !opens {
            return self.count(ended);
        }
        if ended.began != NEVER {
            self.record_run(ended.began);
        }
        // Before it opens: a later request may cover a task that is then put in the mailbox.
        let request = engine.workers.flush_request();
        self.runner.end_batch();
        self.open_mailbox();
        self.count(ended.fate.into());
        self.acknowledge(request);
    }

    #[inline(always)]
    pub(super) fn open_mailbox(&mut self) {
        self.mailbox.open();
        if self.engine.settings.seeks_idle_worker() {
            self.engine.announce_room();
        }
    }
}
