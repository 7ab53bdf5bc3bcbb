//! A worker with feeds: whose turn it is, and the loop that takes a feed's tasks.

#![allow(unsafe_code)]

use super::runner::{Fault, try_handle};
use super::{Consumer, Handler, Interrupt, Pending, Worker};
use crate::engine::admit::feed::stamped_positions;
use crate::engine::ledger::Sampler;
use crate::engine::ledger::counters::{Fate, Work};
use crate::engine::lifecycle::ctl::Snapshot;
use crate::engine::queue::feed::{FeedRing, Streak};
use crate::engine::queue::{Entry, Queue};
use crate::sys::sync::{FENCED_TASKS, barrier};
use crate::sys::time::NEVER;
use crate::task::Job;

/// How many tasks a feed, or the shared queue beside feeds, runs before the next has its turn.
const TURN: usize = 256;

impl<T: 'static, H: Consumer<T>> Worker<'_, T, H> {
    /// Tells the producers that they need no fence, once the worker has begun [`FENCED_TASKS`]
    /// tasks without a sleep.
    #[inline(never)]
    pub(super) fn unfence_feeds(&self) {
        let ctl = self.engine.lifecycle.ctl();
        if !ctl.load().is_unfenced()
            && self.slot.work().begun() - self.begun_at_sleep >= FENCED_TASKS
            && barrier::is_available()
        {
            _ = ctl.update(Snapshot::unfenced);
        }
    }

    /// Has the producers fence their claims and look for sleepers, as the worker is about to sleep.
    pub(super) fn fence_feeds(&mut self) {
        self.begun_at_sleep = self.slot.work().begun();
        let ctl = self.engine.lifecycle.ctl();
        if ctl.update(Snapshot::fenced).changes_anything() {
            // Pairs with the barrier in `Sending::begin`.
            barrier::heavy();
        }
    }

    /// Runs about `planned` tasks from the shared queue and the feeds, each in its turn.
    #[inline(never)]
    pub(super) fn run_in_turns(&mut self, planned: usize) -> Result<usize, Interrupt> {
        let (queue, runtime) = (&self.engine.queue, &self.engine.settings.runtime);
        // A busy feed can keep the worker from ever being idle.
        self.engine.wake_overdue_waiters();
        // The list is lent out, since the steps below need all of the worker.
        let mut feeds = self.feeds.lend();
        let mut take_turns = || {
            let (mut ran, mut idle_turns) = (0, 0);
            while ran < planned && idle_turns <= feeds.rings().len() {
                let most = TURN.min(planned - ran);
                let turn = match feeds.next_turn() {
                    Some(ring) => self.run_feed(ring, most)?,
                    None if !queue.has_ready() && !runtime.has_come(queue.next_due()) => 0,
                    None => self.run_shared(most)?,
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
        let end = ring
            .tail_beyond(start + most as u64)
            .min(start + most as u64);
        let mut position = start;
        while position < end {
            self.do_chores();
            if !self.runner.is_ready() {
                break;
            }
            let stamped = stamped_positions(settings).map_or(NEVER, |s| s.next(position));
            let is_plain = !H::BATCHES && self.next_tick == NEVER && !settings.counts_late();
            if is_plain && stamped != position && barrier::is_available() {
                let batch_ends = (settings.max_batch - self.runner.batch()).min(TURN);
                let until = end.min(stamped).min(position + batch_ends as u64);
                let streak = ring.streak(position, until);
                let ctl = self.engine.lifecycle.ctl().load();
                if ctl.interrupts() {
                    return Err(Interrupt::Ctl(ctl));
                }
                // A drain moves the head.
                if ring.head() != position {
                    break;
                }
                if self.engine.workers.flush_request() == self.flushed {
                    // SAFETY: the barrier is available, `end` is within a tail that was read, and
                    // ctl and the head were read in that order, just above.
                    position += unsafe { self.run_streak(streak) };
                }
            } else {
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
            }
        }
        Ok((position - start) as usize)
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
            Some(Unusual::Cancelled(task)) => self.skip(Entry::bare(task)),
        };
        self.count(ended);
        taken
    }

    pub(super) fn take_from_feed(&self, ring: &FeedRing<T>) -> Result<Option<Entry<T>>, Interrupt> {
        // Read before ctl, which then shows the `max` of 1 that a feed with tasks imposes.
        if ring.len() == 0 {
            return Ok(None);
        }
        let taking = self.slot.work().begin_taking_lightly();
        let ctl = self.engine.lifecycle.ctl().load();
        if ctl.interrupts() {
            return Err(Interrupt::Ctl(ctl));
        }
        // SAFETY: the ring is from the worker's list, and ctl was read after `taking` began.
        Ok(unsafe { self.pop_feed(ring) }.inspect(|_| taking.took()))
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

/// The hot loop of a feed. Every instruction here shows in the benchmarks, so it stands alone and
/// keeps few enough values for them to stay in registers across the handler's calls.
///
/// # Safety
///
/// As for `Claim::take` in `queue/feed/streak.rs`.
#[inline(never)]
unsafe fn handle_streak<T: 'static>(
    streak: Streak<'_, T>,
    work: &Work,
    handler: &mut impl Handler<T>,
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
