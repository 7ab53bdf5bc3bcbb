//! Waiting for all that was submitted so far, while more keeps coming.
//!
//! It follows the tasks downstream: out of the policy, the timers, the queues, and the workers.

use super::Engine;
use super::ledger::Event;
use super::queue::Queue;

/// A flush whose tasks have all reached the workers, which have been asked to answer.
pub(crate) struct Flushing {
    deadline: u64,
    request: u64,
    returns: u64,
}

impl<T> Engine<T> {
    /// The first half of a flush, or `None` if that fails.
    pub(crate) fn begin_flush(&self, deadline: u64) -> Option<Flushing> {
        if self.is_own_worker() || self.lifecycle.ctl().load().is_orphaned() {
            return None;
        }
        let returns = self.workers.returns();
        (self.await_policy(deadline) && self.await_queues(deadline)).then(|| Flushing {
            deadline,
            request: self.ask_workers(),
            returns,
        })
    }

    pub(crate) fn end_flush(&self, flushing: Flushing) -> bool {
        let mut round = Some(flushing);
        while let Some(flushing) = round.filter(|it| self.await_workers(it.request, it.deadline)) {
            if self.workers.returns() == flushing.returns {
                return true;
            }
            // A task that has gone back upstream needs another round.
            round = self.begin_flush(flushing.deadline);
        }
        false
    }

    /// Waits until each task that the policy holds now has been replayed, or has ended.
    fn await_policy(&self, deadline: u64) -> bool {
        let Self {
            lifecycle, ledger, ..
        } = self;
        // All that is known of a policy with no holder is how many tasks it owes.
        let deferred = || {
            let stored = ledger.events(Event::Stored);
            lifecycle
                .deferrals()
                .sum(|deferred| deferred.get())
                .saturating_sub(stored)
        };
        let returned = || {
            lifecycle.gate().sum(|counts| counts.replayed.get())
                + ledger.events(Event::Recalled)
                + ledger.events(Event::DeferredLost)
        };
        lifecycle.deferrals().wait_clear();
        let owed = deferred();
        let holders = Vec::from_iter(
            self.holders()
                .into_iter()
                .map(|holder| (holder.mark(), holder)),
        );
        self.settings.runtime.poll(deadline, || {
            let is_done = (owed == 0 || returned() >= owed.min(deferred()))
                && holders
                    .iter()
                    .all(|(mark, holder)| holder.has_released(*mark));
            // The policy may be waiting for a task that lingers in a batch.
            // No other worker is woken: a driver would take that for progress, and never move its clock.
            for slot in (self.workers.slots()).filter(|slot| !is_done && slot.work().held() > 0) {
                self.workers.request_flush();
                _ = self.sleepers.wake_at(slot.mailbox());
            }
            is_done
        })
    }

    /// Waits until each task that is queued now has been taken out.
    ///
    /// A level is FIFO, so that is when it has given up as many tasks as it holds, or is empty.
    fn await_queues(&self, deadline: u64) -> bool {
        let (runtime, gate) = (&self.settings.runtime, self.lifecycle.gate());
        let feeds = self.feeds.rings().into_iter();
        let feeds = Vec::from_iter(feeds.map(|ring| (ring.tail(), ring)));
        if let Some(last) = self.queue.timers().and_then(|timers| timers.last_due())
            && !runtime.poll(deadline, || self.queue.next_due() > last)
        {
            return false;
        }
        // A purge moves tasks about, and holds this lock.
        let len = |level| (self.lifecycle.lock_control(), self.queue.len_at(level)).1;
        let left = |level| {
            self.workers.sum(|work| work.popped.at(level).get())
                + gate.sum(|counts| counts.removed.at(level).get())
        };
        let lens = Vec::from_iter((0..self.settings.levels).map(len));
        // A task that had left by then must not be counted later, as one of those.
        gate.wait_clear();
        // An idle worker is taking for most of each poll, so it is not waited for in vain.
        if lens.iter().any(|&len| len > 0) {
            self.workers.wait_for_taking();
        }
        let marks = Vec::from_iter((0..).zip(lens).map(|(level, len)| left(level) + len as u64));
        (0..)
            .zip(marks)
            .all(|(level, mark)| runtime.poll(deadline, || left(level) >= mark || len(level) == 0))
            && (feeds.iter()).all(|(mark, ring)| runtime.poll(deadline, || ring.head() >= *mark))
    }

    fn ask_workers(&self) -> u64 {
        let request = self.workers.request_flush();
        self.feeds.cut_streaks();
        if self.hooks.batch.is_some() {
            self.wake_all_workers();
        }
        request
    }

    /// Waits until each worker has been seen with nothing in hand.
    fn await_workers(&self, request: u64, deadline: u64) -> bool {
        self.workers.slots().all(|slot| {
            // Its worker is woken at each look, since it may have gone to sleep without seeing the
            // request.
            let lingers = || {
                let lingers = slot.work().held() > 0;
                _ = lingers && self.sleepers.wake_at(slot.mailbox());
                lingers
            };
            self.settings.runtime.poll(deadline, || {
                slot.has_acknowledged(request)
                    || slot.mailbox().is_at_rest() && !slot.work().is_busy() && !lingers()
            })
        })
    }
}
