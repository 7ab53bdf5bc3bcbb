//! Where a worker's next task comes from: its mailbox, the shared queue or a feed.

#![allow(unsafe_code)]

use super::{Consumer, Interrupt, Worker};
use crate::engine::ledger::counters::Taking;
use crate::engine::lifecycle::ctl::Snapshot;
use crate::engine::queue::{Entry, Queue, dispatch};
use crate::sys::time::NEVER;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// The mailbox too, which a worker empties even when it has been dismissed.
    Any,
    Queue,
    Feed,
}

impl<'e, T: 'static, H: Consumer<T>> Worker<'e, T, H> {
    /// The rule that every task passes, wherever it waits. The `pop_` methods need its result.
    #[inline(always)]
    pub(super) fn begin_taking(&self, place: Place) -> Result<(Taking<'e>, Snapshot), Interrupt> {
        let taking = match place {
            Place::Feed => self.slot.work().begin_taking_lightly(),
            _ => self.slot.work().begin_taking(),
        };
        match self.engine.lifecycle.ctl().load() {
            ctl if place == Place::Any && !ctl.is_held() || !ctl.interrupts() => Ok((taking, ctl)),
            ctl => Err(Interrupt::Ctl(ctl)),
        }
    }

    /// How many tasks may begin now. Delayed ones that are due count as one.
    #[inline(always)]
    pub(super) fn ready_len(&mut self) -> usize {
        self.refresh_feeds();
        let (queue, runtime) = (&self.engine.queue, &self.engine.settings.runtime);
        usize::from(runtime.has_come(queue.next_due())) + queue.ready_len() + self.feeds.queued()
    }

    #[inline(always)]
    pub(super) fn refresh_feeds(&mut self) {
        self.feeds.refresh(&self.engine.feeds);
        if self.feeds.has_finished() {
            self.engine.prune_feeds();
            self.feeds.refresh(&self.engine.feeds);
        }
    }

    /// Runs up to `most` tasks, and says how many there were.
    #[inline(always)]
    pub(super) fn run_sources(&mut self, most: usize) -> Result<usize, Interrupt> {
        if self.mailbox.is_open() {
            self.run_best(1, None)
        } else if self.feeds.rings().len() > 0 {
            self.run_in_turns(most)
        } else {
            self.run_shared(most)
        }
    }

    #[inline]
    pub(super) fn run_shared(&mut self, most: usize) -> Result<usize, Interrupt> {
        dispatch!(&self.engine.queue, queue => self.run_from(queue, most))
    }

    #[inline(never)]
    fn run_from(&mut self, queue: &impl Queue<T>, most: usize) -> Result<usize, Interrupt> {
        self.cycle(
            Place::Queue,
            most,
            #[inline(always)]
            |this, _| this.pop_shared(queue),
        )
    }

    /// Runs up to `most` tasks, each the most important of all, while that is `above` a level.
    #[inline(never)]
    pub(super) fn run_best(
        &mut self,
        most: usize,
        above: Option<usize>,
    ) -> Result<usize, Interrupt> {
        self.cycle(Place::Any, most, |this, _| this.pop_best(above))
    }

    #[inline(always)]
    pub(super) fn pop_shared(&mut self, queue: &impl Queue<T>) -> Option<Entry<T>> {
        if queue.next_due() != NEVER {
            self.release_due();
        }
        (queue.pop()).inspect(|entry| _ = self.slot.work().popped.at(entry.meta.level()).bump())
    }

    #[inline(always)]
    pub(super) fn pop_mailbox(&mut self) -> Option<Entry<T>> {
        // SAFETY: a drain steals only after ctl holds the workers and each `Taking` has ended.
        unsafe { self.mailbox.take() }
    }

    /// Moves the delayed tasks that are due into the queue. The caller must be taking a task, so
    /// that a drain does not miss one on its way.
    #[inline(never)]
    fn release_due(&mut self) {
        if let Some(queue) = self.engine.queue.ranked() {
            self.was_woken |= queue.release_due(self.engine.settings.runtime.now()) > 0;
        }
    }

    /// The highest level that has a task in the queue or a feed, and the feed if it is one. The
    /// caller must be taking a task.
    pub(super) fn top(&mut self) -> Option<(usize, Option<usize>)> {
        if self.engine.queue.next_due() != NEVER {
            self.release_due();
        }
        self.feeds.refresh(&self.engine.feeds);
        let fed = self.feeds.top().map(|(level, index)| (level, Some(index)));
        fed.max(self.engine.queue.top_level().map(|level| (level, None)))
    }

    /// The most important task of all, if that is `above` a level.
    pub(super) fn pop_best(&mut self, above: Option<usize>) -> Option<Entry<T>> {
        let (engine, top) = (self.engine, self.top());
        if !self.mailbox.close() {
            // SAFETY: as in `pop_mailbox`.
            let level = usize::from(unsafe { self.slot.mailbox().priority() }?);
            // A batch is sorted before it is sent.
            let is_outranked = !H::BATCHES && top.is_some_and(|(top, _)| top > level);
            let Some(queue) = engine.queue.ranked().filter(|_| is_outranked) else {
                return self.pop_mailbox();
            };
            // Where it is first in its level, and any worker can get it.
            if !queue.put_back(level, || self.pop_mailbox().expect("it is full")) {
                return None;
            }
            engine.workers.note_return();
            self.was_woken = true;
        }
        // Read after the feeds, so that it shows the `max` of 1 that a feed with tasks imposes.
        let ctl = engine.lifecycle.ctl().load();
        match top.filter(|&(level, _)| Some(level) > above && !ctl.interrupts())? {
            // SAFETY: as just checked.
            (_, Some(index)) => unsafe { self.pop_feed(self.feeds.ring(index)) },
            (_, None) => self.pop_shared(&engine.queue),
        }
    }
}
