//! Waiting for all that was accepted so far, while more keeps coming.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::counters::{Event, Fate};
use super::queue::Queue;
use super::sync::{Backoff, thread};
use super::{Engine, clock};

const FIRST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(2);

impl<T> Engine<T> {
    pub(crate) fn flush(&self, timeout: Duration) -> bool {
        if self.is_own_worker() {
            return false;
        }
        let deadline = clock::after(timeout);
        let requeued = || self.seats.sum(|work| work.ended(Fate::Requeued).get());
        loop {
            let before = requeued();
            if !(self.await_queue(deadline) && self.await_workers(deadline)) {
                return false;
            }
            // A task that was put back has gone behind the mark.
            if requeued() == before {
                return true;
            }
        }
    }

    /// Waits until each task that is queued now has been taken out.
    ///
    /// A ring is FIFO, so that is when it has given up as many tasks as had gone in. Waiting for
    /// the gate first makes sure that the count includes every push ahead of the caller's.
    fn await_queue(&self, deadline: Instant) -> bool {
        match &self.queue {
            Queue::Direct => true,
            Queue::Plain(_) => {
                self.gate.wait_clear();
                let mark = self.gate.sum(|counts| counts.pushed.get());
                poll(deadline, || self.left_the_ring() >= mark)
            }
            Queue::Ranked(ranked) => {
                let delayed = ranked.delayed_mark();
                poll(deadline, || ranked.has_released(delayed)) && {
                    self.gate.wait_clear();
                    let marks = ranked.marks();
                    poll(deadline, || ranked.has_passed(&marks))
                }
            }
        }
    }

    fn left_the_ring(&self) -> u64 {
        self.seats.sum(|work| work.popped.get())
            + self.gate.sum(|counts| counts.evicted.get())
            + self.tally.get(Event::Abandoned)
            + self.tally.get(Event::Drained)
    }

    /// Waits until each worker has been seen between batches.
    fn await_workers(&self, deadline: Instant) -> bool {
        // Relaxed: each earlier task's pop or hand-off happens before this, so a worker that reads
        // the request has taken its share of them already.
        let request = self.flushes.fetch_add(1, Relaxed) + 1;
        self.seats.iter().all(|seat| {
            poll(deadline, || {
                seat.desk.has_acknowledged(request)
                    || seat.mailbox.is_at_rest() && !seat.desk.work.is_busy()
            })
        })
    }
}

/// Polls, so that a worker never pays for a system call to answer a flush.
fn poll(deadline: Instant, mut done: impl FnMut() -> bool) -> bool {
    let backoff = Backoff::new();
    let mut nap = FIRST_NAP;
    while !done() {
        let Some(left) = clock::until(deadline) else {
            return false;
        };
        if backoff.is_completed() {
            thread::park_timeout(nap.min(left));
            nap = LONGEST_NAP.min(nap + nap / 2);
        } else {
            backoff.snooze();
        }
    }
    true
}
