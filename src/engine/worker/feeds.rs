//! A worker with feeds: whose turn it is, and the loop that takes a feed's tasks.

#![allow(unsafe_code)]

use super::{Consumer, Interrupt, Pending, Worker};
use crate::engine::admit::feed::stamped_positions;
use crate::engine::ledger::Sampler;
use crate::engine::queue::feed::{FeedRing, Reader};
use crate::engine::queue::{Entry, Queue};
use crate::sys::sync::barrier::Light;
use crate::sys::time::NEVER;
use crate::task::Job;

/// How many tasks a feed, or the shared queue beside feeds, runs before the next has its turn.
const TURN: usize = 256;

impl<T: 'static, H: Consumer<T>> Worker<'_, T, H> {
    /// Runs about `planned` tasks from the shared queue and the feeds, each in its turn.
    #[inline(never)]
    pub(super) fn run_in_turns(&mut self, planned: usize) -> Result<usize, Interrupt> {
        // The list is lent out, since the steps below need all of the worker.
        let mut feeds = self.feeds.lend();
        let mut take_turns = || {
            let (mut ran, mut idle_turns) = (0, 0);
            while ran < planned && idle_turns <= feeds.rings().len() {
                let most = TURN.min(planned - ran);
                let turn = match feeds.next_turn() {
                    Some(ring) => self.run_feed(ring, most)?,
                    None if !self.engine.queue.has_ready() => 0,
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
            let ctl = self.engine.lifecycle.ctl().load();
            if ctl.interrupts() {
                return Err(Interrupt::Ctl(ctl));
            }
            // A drain moves the head.
            if !self.runner.is_ready() || ring.head() != position {
                break;
            }
            let stamped = stamped_positions(settings).map_or(NEVER, |s| s.next(position));
            let is_plain = !H::BATCHES && self.next_tick == NEVER && !settings.runtime.is_driven();
            if let Some(light) = Light::new().filter(|_| is_plain && stamped != position) {
                let batch_ends = (settings.max_batch - self.runner.batch()).min(TURN);
                let until = end.min(stamped).min(position + batch_ends as u64);
                // SAFETY: the chores, ctl and the head were read in that order, just above.
                position = unsafe { self.run_unstamped(ring.reader(position, until), light) };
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

    /// The hot loop of a feed, between two chores. It returns the position that it reached.
    ///
    /// It watches one word, the flush requests: whoever interrupts a pool with feeds makes one.
    ///
    /// # Safety
    ///
    /// `reader` must end by a tail that the worker has read. After that read, and after that of
    /// `self.flushed`, ctl must not have interrupted, and after that it must have been at the head.
    #[inline(never)]
    unsafe fn run_unstamped(&mut self, reader: Reader<'_, T>, light: Light) -> u64 {
        let (workers, flushed) = (&self.engine.workers, self.flushed);
        let (mut reader, mut counts) = (reader, self.slot.work().streak());
        let handler = self.runner.handler();
        let from = reader.position();
        let unusual = loop {
            if reader.is_done() {
                break None;
            }
            let taking = counts.begin_taking(light);
            if workers.flush_request() != flushed {
                break None;
            }
            // SAFETY: by the caller's promise this is the only worker, and no thread has begun to
            // drain without a request since. One that begins now waits for `taking`.
            let task = unsafe { reader.take() };
            taking.took();
            if Job::within(&task).is_some_and(|job| !job.begin()) {
                break Some(Err(task));
            }
            match super::runner::try_handle(handler, task) {
                Ok(()) => counts.complete(),
                Err(fault) => break Some(Ok(fault)),
            }
        };
        let position = reader.position();
        (self.runner).add_to_batch((position - from) as usize - usize::from(unusual.is_some()));
        let ended = match unusual {
            None => return position,
            Some(Ok(fault)) => self.runner.fail(fault, None).into(),
            Some(Err(cancelled)) => self.skip(Entry::bare(cancelled)),
        };
        self.count(ended);
        position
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
        // SAFETY: as required.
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
