//! Shedding: tells a burst, which drains, from a standing queue, which does not.
//!
//! As in CoDel, the sign of a standing queue is that every task for a whole interval has waited
//! longer than the target. CoDel then drops at a slowly rising rate and relies on senders to back
//! off. A pool's submitters do not, so this sheds every task that has waited past the target, until
//! an interval goes by with nothing to shed.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::sys::time::{NEVER, nanos};

/// Workers share this without a lock: a lost update only moves the decision by one task.
#[derive(Debug)]
pub(super) struct Codel {
    target: u64,
    interval: u64,
    /// When shedding starts if no task comes through in time before then.
    starts: AtomicU64,
    /// When the shedding under way ends, unless another task is late.
    ends: AtomicU64,
    /// When a late task last left the queue.
    last_late: AtomicU64,
}

impl Codel {
    pub(super) fn new(target: Duration, interval: Duration) -> Self {
        Self {
            target: nanos(target),
            interval: nanos(interval),
            starts: AtomicU64::new(NEVER),
            ends: AtomicU64::new(0),
            last_late: AtomicU64::new(0),
        }
    }

    /// Whether to shed a task that leaves the queue at `now`, having `waited`.
    pub(super) fn sheds(&self, now: u64, waited: u64) -> bool {
        let starts = self.starts.load(Relaxed);
        if waited <= self.target {
            if starts != NEVER {
                self.starts.store(NEVER, Relaxed);
            }
            return false;
        }
        let an_interval_on = now.saturating_add(self.interval);
        // Between that task's leaving and this one's coming, the queue was empty.
        let empty_for = (now - waited).saturating_sub(self.last_late.swap(now, Relaxed));
        let is_new_burst = starts == NEVER || empty_for > self.target;
        if is_new_burst {
            self.starts.store(an_interval_on, Relaxed);
        }
        let sheds = !is_new_burst && now >= starts || now < self.ends.load(Relaxed);
        if sheds {
            self.ends.store(an_interval_on, Relaxed);
        }
        sheds
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdicts(tasks: &[(u64, u64)]) -> Vec<bool> {
        let codel = Codel::new(Duration::from_nanos(5), Duration::from_nanos(100));
        let verdict = |&(now, waited): &(u64, u64)| codel.sheds(now, waited);
        tasks.iter().map(verdict).collect()
    }

    #[test]
    fn a_burst_shorter_than_the_interval_is_not_shed() {
        let tasks = [(10, 9), (90, 80), (100, 5), (120, 9), (210, 90)];
        assert_eq!(verdicts(&tasks), [false; 5]);
    }

    #[test]
    fn bursts_with_an_empty_queue_between_them_do_not_add_up() {
        assert_eq!(verdicts(&[(10, 9), (120, 9), (230, 9)]), [false; 3]);
    }

    #[test]
    fn a_standing_queue_is_shed_until_an_interval_passes_quietly() {
        let tasks = [(10, 9), (110, 99), (111, 5), (120, 6), (130, 1), (220, 6)];
        assert_eq!(verdicts(&tasks), [false, true, false, true, false, false]);
    }
}
