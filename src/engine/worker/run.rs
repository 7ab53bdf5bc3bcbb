//! A worker with tasks: it takes them in runs, and sees each through to its ending.

use super::{Handler, Interrupt, Pending, Worker};
use crate::engine::admit::feed::stamped_positions;
use crate::engine::ledger::Sampler;
use crate::engine::ledger::counters::Fate;
use crate::engine::queue::feed::FeedRing;
use crate::engine::queue::{Entry, Meta, Queue, dispatch};
use crate::sys::runtime::Step;
use crate::sys::sync::spin_for;
use crate::sys::time::{NEVER, nanos};
use crate::task::{Job, Loss};

/// How many tasks a feed, or the shared queue beside feeds, runs before the next has its turn.
const TURN: usize = 256;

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

impl<T: 'static, H: Handler<T>> Worker<'_, T, H> {
    /// One run: the tasks that are queued now. So the worker reads a ring's tail once to a run, and
    /// learns when it is close behind a producer. With none queued, it opens its mailbox.
    #[inline(always)]
    pub(super) fn run_queued(&mut self) -> Result<Step, Interrupt> {
        let planned = self.ready_len();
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
    #[inline(never)]
    fn run_shared(&mut self, most: usize) -> Result<usize, Interrupt> {
        dispatch!(&self.engine.queue, queue => self.run_from(queue, most))
    }

    #[inline(always)]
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
            } else {
                self.count(ended);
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

    /// Runs about `planned` tasks from the shared queue and the feeds, each in its turn.
    #[inline(never)]
    fn run_in_turns(&mut self, planned: usize) -> Result<usize, Interrupt> {
        // The list is lent out, since the steps below need all of the worker.
        let mut feeds = self.feeds.lend();
        let mut take_turns = || {
            let (mut ran, mut idle_turns) = (0, 0);
            while ran < planned && idle_turns <= feeds.rings().len() {
                let most = TURN.min(planned - ran);
                let turn = match feeds.next_turn() {
                    Some(ring) => self.run_feed(ring, most)?,
                    None => self.run_shared(most.min(self.engine.queue.ready_len()))?,
                };
                ran += turn;
                idle_turns = if turn == 0 { idle_turns + 1 } else { 0 };
                if !matches!(self.pending, Pending::Nothing) {
                    break;
                }
            }
            Ok(ran)
        };
        let ran = take_turns();
        self.feeds = feeds;
        ran
    }

    /// Runs up to `most` of a feed's tasks, and says how many there were.
    #[inline(always)]
    fn run_feed(&mut self, ring: &FeedRing<T>, most: usize) -> Result<usize, Interrupt> {
        let settings = &self.engine.settings;
        let start = ring.head();
        let end = ring.tail().min(start + most as u64);
        let mut position = start;
        while position < end {
            self.do_chores();
            if !self.runner.is_ready() || ring.head() != position {
                break;
            }
            let stamped = stamped_positions(settings).map_or(NEVER, |s| s.next(position));
            if stamped == position || self.next_tick != NEVER || settings.runtime.is_driven() {
                let Some(Entry { task, meta }) = self.take_from_feed(ring)? else {
                    break;
                };
                let ended = self.run(task, meta);
                position += 1;
                if position == end {
                    self.count_last(ended);
                } else {
                    self.count(ended);
                }
            } else {
                let batch_ends = (settings.max_batch - self.runner.batch()).min(TURN);
                let until = end.min(stamped).min(position + batch_ends as u64);
                position = self.run_unstamped(ring, position, until)?;
            }
        }
        Ok((position - start) as usize)
    }

    /// The hot loop of a feed, between two chores. It returns the position that it reached.
    #[inline(never)]
    #[allow(unsafe_code)]
    fn run_unstamped(&mut self, ring: &FeedRing<T>, from: u64, to: u64) -> Result<u64, Interrupt> {
        let (engine, work, flushed) = (self.engine, self.slot.work(), self.flushed);
        for position in from..to {
            let taking = work.begin_taking_lightly();
            let ctl = engine.lifecycle.ctl().load();
            if ctl.interrupts() {
                return Err(Interrupt::Ctl(ctl));
            }
            // A drain moves the head.
            if ring.head() != position || engine.workers.flush_request() != flushed {
                return Ok(position);
            }
            // SAFETY: as in `take_from_feed`. This is the head, and `to` is at most a tail.
            let task = unsafe { ring.take(position) };
            taking.took();
            let ended = self.run(task, Meta::NONE);
            self.count(ended);
            if ended.fate != Fate::Completed {
                return Ok(position + 1);
            }
        }
        Ok(to)
    }

    #[allow(unsafe_code)]
    pub(super) fn take_from_feed(&self, ring: &FeedRing<T>) -> Result<Option<Entry<T>>, Interrupt> {
        let settings = &self.engine.settings;
        // Read before ctl, which then shows the `max` of 1 that a feed with tasks imposes.
        let position = ring.head();
        if position >= ring.tail() {
            return Ok(None);
        }
        let taking = self.slot.work().begin_taking_lightly();
        let ctl = self.engine.lifecycle.ctl().load();
        if ctl.interrupts() {
            return Err(Interrupt::Ctl(ctl));
        }
        let picks = |sampler: Option<_>, at| sampler.is_some_and(|s: Sampler| s.next(at) == at);
        let mut sampled = false;
        let is_stamped = |position| {
            sampled = picks(settings.sampler(), position);
            picks(stamped_positions(settings), position)
        };
        // SAFETY: ctl does not interrupt, so this is the only worker and no thread is draining. One
        // that begins to drain waits for `taking`.
        let mut entry = unsafe { ring.pop(is_stamped) };
        if let Some(entry) = &mut entry {
            entry.meta.sampled = sampled;
            taking.took();
        }
        Ok(entry)
    }

    /// What a busy worker does between two tasks.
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

    #[inline(always)]
    fn acknowledge(&mut self, request: u64) {
        if request != self.flushed {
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
        } else if meta.needs_attention() {
            self.run_with_meta(task, meta)
        } else {
            self.runner.handle(task, None).into()
        }
    }

    #[cold]
    fn skip(&self, cancelled: Entry<T>) -> Ended {
        self.engine.hooks.call(|| drop(cancelled));
        Fate::Cancelled.into()
    }

    #[inline(never)]
    fn run_with_meta(&mut self, task: T, meta: Meta) -> Ended {
        let engine = self.engine;
        let mut began = NEVER;
        if meta.ready & meta.deadline != NEVER {
            let now = engine.settings.runtime.now();
            if let Some(loss) = engine.staleness.judge(&meta, now) {
                engine.hooks.lose(Entry { task, meta }, loss);
                return Ended::from(match loss {
                    Loss::Shed => Fate::Shed,
                    _ => Fate::Expired,
                });
            }
            if let Some(latency) = self.slot.latency().filter(|_| meta.sampled) {
                latency.record_wait(now.saturating_sub(meta.ready));
                began = now;
            }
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

    #[inline(never)]
    fn record_run(&self, began: u64) {
        if let Some(latency) = self.slot.latency() {
            latency.record_run(self.engine.settings.runtime.now().saturating_sub(began));
        }
    }

    /// Counts the last task of a step. That is left to the next step under a driver, which may let
    /// time pass first, and where submitters depend on finding an idle worker.
    #[inline(always)]
    pub(super) fn count_last(&mut self, ended: Ended) {
        let settings = &self.engine.settings;
        if settings.runtime.is_driven() || settings.seeks_idle_worker() {
            self.pending = Pending::Count(ended);
        } else {
            self.count(ended);
        }
    }

    /// Whoever sees the task counted must then find this worker idle, and not be refused.
    pub(super) fn count_late(&mut self, ended: Ended) {
        let engine = self.engine;
        let opens = engine.settings.seeks_idle_worker()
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
