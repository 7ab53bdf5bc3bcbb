//! Keeping a fast producer and a fast worker off each other's cache lines.
//!
//! When the ring is nearly empty or nearly full, both work on the same slots, and every task moves
//! cache lines back and forth. That slows both several times over, and neither can pull away. So
//! the one that has caught up holds back for a moment, and the gap opens again.
//!
//! A hold only tops a run of tasks up to [`PACE`] each. A lone task, a round trip and any stream
//! slower than that never pay.

use std::time::Duration;

use super::counters::Counter;

/// Nanoseconds a task. It is above what a task costs while the two fight for lines.
const PACE: u64 = 250;
/// The longest hold, in nanoseconds.
const LONGEST: u64 = 4_000;
/// A worker with this many tasks ahead of it is far enough behind the producer.
const BACKLOG: usize = 512;
/// How many tasks a submitter places between two looks at the clock, at least.
const SHORTEST_RUN: u64 = 32;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pacing {
    backlog: usize,
    longest: u64,
}

impl Pacing {
    pub(crate) fn new(capacity: Option<usize>) -> Self {
        let capacity = capacity.unwrap_or(usize::MAX);
        Self {
            backlog: (capacity / 8).min(BACKLOG),
            // A hold that outlasts the filling or the draining of the ring idles the other side.
            longest: (capacity as u64).saturating_mul(4).min(LONGEST),
        }
    }

    /// Whether a worker that has `queued` tasks ahead of it is at the producer's heels.
    pub(crate) fn is_close(self, queued: usize) -> bool {
        queued < self.backlog
    }

    /// How long to hold back after a run of `tasks` that took `nanos`.
    pub(crate) fn hold(self, tasks: u64, nanos: u64) -> Duration {
        let early = tasks.saturating_mul(PACE).saturating_sub(nanos);
        Duration::from_nanos(early.min(self.longest))
    }
}

/// Where a submitter's current run began, by its count of placed tasks and by the clock.
#[derive(Default)]
pub(crate) struct Run {
    placed: Counter,
    time: Counter,
}

impl Run {
    #[inline]
    pub(crate) fn is_long(&self, placed: u64) -> bool {
        placed - self.placed.get() >= SHORTEST_RUN
    }

    /// Begins the next run, and returns the tasks and the nanoseconds of this one.
    pub(crate) fn restart(&self, placed: u64, now: u64) -> (u64, u64) {
        (self.placed.raise_to(placed), self.time.raise_to(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fast_run_is_held_and_never_for_long() {
        let pacing = Pacing::new(Some(4096));
        assert_eq!(pacing.hold(10, 10 * PACE), Duration::ZERO);
        assert_eq!(pacing.hold(10, 10 * PACE - 70), Duration::from_nanos(70));
        assert_eq!(pacing.hold(u64::MAX, 0), Duration::from_micros(4));
        assert_eq!(
            Pacing::new(None).hold(u64::MAX, 0),
            Duration::from_micros(4)
        );
        assert_eq!(Pacing::new(Some(0)).hold(u64::MAX, 0), Duration::ZERO);
    }
}
