//! Waiting for all that was accepted so far, while more keeps coming.

use std::time::Duration;

use super::Engine;
use super::ledger::counters::Fate;
use super::queue::Queue;

impl<T> Engine<T> {
    pub(crate) fn flush(&self, timeout: Duration) -> bool {
        if self.is_own_worker() {
            return false;
        }
        let deadline = self.settings.runtime.after(timeout);
        let requeued = || self.workers.sum(|work| work.ended(Fate::Requeued).get());
        loop {
            let before = requeued();
            if !(self.await_queues(deadline) && self.await_workers(deadline)) {
                return false;
            }
            // A requeued task is now behind those that were counted, so it needs another round.
            if requeued() == before {
                return true;
            }
        }
    }

    /// Waits until each task that is queued now has been taken out.
    ///
    /// A ring is FIFO, so that is when it has given up as many tasks as had gone in. Waiting for
    /// the gate first makes sure that the count includes every push ahead of the caller's.
    fn await_queues(&self, deadline: u64) -> bool {
        let (runtime, gate) = (&self.settings.runtime, self.lifecycle.gate());
        let feeds = self.feeds.rings().into_iter();
        let feeds = Vec::from_iter(feeds.map(|ring| (ring.tail(), ring)));
        let timers = self.queue.with_timers();
        if let Some(queue) = timers
            && let mark = queue.mark_delayed()
            && !runtime.poll(deadline, || queue.has_released(mark))
        {
            return false;
        }
        let released = |level| timers.map_or(0, |queue| queue.released(level));
        let entered = |level| gate.sum(|counts| counts.pushed.at(level).get()) + released(level);
        let left = |level| {
            self.workers.sum(|work| work.popped.at(level).get())
                + gate.sum(|counts| counts.removed.at(level).get())
        };
        gate.wait_clear();
        let marks = Vec::from_iter((0..self.settings.levels).map(entered));
        runtime.poll(deadline, || {
            (marks.iter().enumerate()).all(|(level, &mark)| left(level) >= mark)
                && feeds.iter().all(|(mark, ring)| ring.head() >= *mark)
        })
    }

    /// Waits until each worker has been seen between batches.
    fn await_workers(&self, deadline: u64) -> bool {
        let request = self.workers.request_flush();
        self.feeds.cut_streaks();
        let is_batched = self.hooks.batch.is_some();
        if is_batched {
            self.wake_all_workers();
        }
        self.workers.slots().all(|slot| {
            // Its worker is woken at each look, since it may have gone to sleep without seeing the
            // request.
            let lingers = || {
                let lingers = is_batched && slot.work().held() > 0;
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
