//! A worker with feeds: whose turn it is, and the loop that takes a feed's tasks.

#![allow(unsafe_code)]

use super::runner::{Fault, try_handle};
use super::sources::Place;
use super::{Consumer, Handler, Interrupt, Pending, Worker};
use crate::engine::admit::feed::stamped_positions;
use crate::engine::ledger::counters::Work;
use crate::engine::ledger::{Fate, Sampler};
use crate::engine::lifecycle::ctl::Snapshot;
use crate::engine::queue::feed::{FeedRing, Streak};
use crate::engine::queue::{Entry, Queue};
use crate::sys::sync::barrier;
use crate::sys::time::NEVER;
use crate::task::{Ending, Job};

/// How many tasks a feed, or the shared queue beside feeds, runs before the next has its turn.
const TURN: usize = 256;

impl<T: 'static, H: Consumer<T>> Worker<'_, T, H> {
    /// Runs up to `planned` tasks from the shared queue and the feeds, each in its turn.
    #[inline(never)]
    pub(super) fn run_in_turns(&mut self, planned: usize) -> Result<usize, Interrupt> {
        let engine = self.engine;
        let (queue, top) = (&engine.queue, engine.settings.levels - 1);
        // A busy feed can keep the worker from ever being idle.
        engine.wake_overdue_waiters();
        self.unfence_feeds(engine.lifecycle.ctl().load());
        let (mut ran, mut idle_turns) = (0, 0);
        while ran < planned && idle_turns <= self.feeds.rings().len() {
            let most = TURN.min(planned - ran);
            let turn = match self.feeds.next_turn() {
                Some(ring) if usize::from(ring.priority()) == top => self.run_feed(&ring, most)?,
                Some(ring) if ring.len() == 0 => 0,
                None if !queue.has_ready()
                    && !engine.settings.runtime.has_come(queue.next_due()) =>
                {
                    0
                }
                None if top == 0 => self.run_shared(most)?,
                ring => self.run_unless_outranked(ring.as_deref(), most)?,
            };
            ran += turn;
            idle_turns = if turn == 0 { idle_turns + 1 } else { 0 };
            if turn > 0
                && (H::BATCHES || !matches!(self.pending, Pending::Nothing) || self.has_chores())
            {
                break;
            }
        }
        self.feeds.tidy(false);
        Ok(ran)
    }

    /// Spares the producers their fence while no other worker could be asleep.
    #[inline(always)]
    pub(super) fn unfence_feeds(&self, ctl: Snapshot) {
        if ctl.workers() == 1 {
            self.feeds.unfence();
        }
    }

    /// The turn of a feed or of the shared queue, for as long as no other has a more important task.
    fn run_unless_outranked(
        &mut self,
        ring: Option<&FeedRing<T>>,
        most: usize,
    ) -> Result<usize, Interrupt> {
        let queue = &self.engine.queue;
        self.cycle(Place::Queue, most, |this, _| match (this.top()?.0, ring) {
            // SAFETY: the ring was in the worker's list before it began taking.
            (top, Some(ring)) if top <= ring.priority().into() => unsafe { this.pop_feed(ring) },
            (top, None) if queue.top_level() >= Some(top) => this.pop_shared(queue),
            _ => None,
        })
    }

    /// Runs up to `most` tasks of a feed that nothing can outrank, and says how many there were.
    #[inline(always)]
    fn run_feed(&mut self, ring: &FeedRing<T>, most: usize) -> Result<usize, Interrupt> {
        let settings = &self.engine.settings;
        let start = ring.head();
        let end = ring
            .tail_beyond(start + most as u64)
            .min(start + most as u64);
        let stamped = stamped_positions(settings).map_or(NEVER, |s| s.next(start));
        let plain = end.min(stamped).saturating_sub(start) as usize;
        if end <= start {
            return Ok(0);
        } else if H::BATCHES && plain > 0 && self.gathers_in_bulk() {
            // SAFETY: as below.
            return self.gather_in_bulk(|tasks| unsafe { ring.pop_into(tasks, plain) });
        }
        let may_streak = !H::BATCHES
            && self.next_tick == NEVER
            && !settings.counts_late()
            && barrier::is_available();
        if !may_streak || plain == 0 {
            let is_one = !settings.stamps_all() && plain == 0;
            let most = if is_one { 1 } else { (end - start) as usize };
            // SAFETY: the ring was in the worker's list before it began taking.
            return self.cycle(Place::Feed, most, |this, _| unsafe { this.pop_feed(ring) });
        }
        self.pass_on_wake_ups(Place::Feed);
        let streak = ring.streak(start, start + plain as u64);
        let ctl = self.engine.lifecycle.ctl().load();
        if ctl.interrupts() {
            return Err(Interrupt::Ctl(ctl));
        }
        // A drain moves the head.
        if ring.head() != start || self.engine.workers.flush_request() != self.flushed {
            return Ok(0);
        }
        // SAFETY: the barrier is available, the streak ends within a tail that was read, and ctl
        // and the head were read in that order, just above.
        Ok(unsafe { self.run_streak(streak) } as usize)
    }

    /// Runs a streak and counts its last task. It says how many it took.
    ///
    /// # Safety
    ///
    /// As for `Claim::take` in `queue/feed/streak.rs`.
    #[inline(always)]
    unsafe fn run_streak(&mut self, streak: Streak<'_, T>) -> u64 {
        let work = self.slot.work();
        let before = work.begun();
        // SAFETY: the caller's promise.
        let unusual = unsafe { handle_streak(streak, work, self.runner.handler()) };
        let taken = work.begun() - before;
        (self.runner).add_to_batch(taken as usize - usize::from(unusual.is_some()));
        let ended = match unusual {
            None if taken == 0 => return 0,
            None => Fate::Completed.into(),
            Some(Unusual::Failed(fault)) => self.runner.fail(fault, None).into(),
            Some(Unusual::Cancelled(task)) => self.skip(Entry::bare(task), &Ending::Cancelled),
        };
        self.count(ended);
        taken
    }

    /// # Safety
    ///
    /// The worker must be taking a task, and ctl, read since then and after the ring was in the
    /// worker's list, must not interrupt. Then it is the only worker, and no thread is draining.
    #[inline(always)]
    pub(super) unsafe fn pop_feed(&self, ring: &FeedRing<T>) -> Option<Entry<T>> {
        let settings = &self.engine.settings;
        let picks = |sampler: Option<Sampler>, at| sampler.is_some_and(|s| s.next(at) == at);
        let mut sampled = false;
        let is_stamped = |position| {
            sampled = picks(settings.sampler(), position);
            sampled || settings.stamps_all()
        };
        // SAFETY: the caller's promise.
        let mut entry = unsafe { ring.pop(is_stamped) }?;
        entry.meta.set_sampled(sampled);
        Some(entry)
    }
}

/// A task that ends a streak early.
enum Unusual<T> {
    Failed(Fault),
    Cancelled(T),
}

/// The duty cycle for a feed whose tasks need no check. Every instruction here shows in the
/// benchmarks, so it stands alone, and its values stay in registers across the handler's calls.
///
/// # Safety
///
/// As for `Claim::take` in `queue/feed/streak.rs`.
#[inline(never)]
unsafe fn handle_streak<T: 'static>(
    streak: Streak<'_, T>,
    work: &Work,
    handler: &mut (impl Handler<T> + ?Sized),
) -> Option<Unusual<T>> {
    let mut streak = streak;
    let mut claim = streak.claim()?;
    let mut counts = work.begin_streak();
    loop {
        counts.publish();
        // SAFETY: the caller's promise.
        let task = unsafe { claim.take() };
        if Job::within(&task).is_some_and(|job| !job.begin()) {
            return Some(Unusual::Cancelled(task));
        }
        if let Err(fault) = try_handle(handler, task) {
            return Some(Unusual::Failed(fault));
        }
        claim = streak.claim()?;
    }
}
