//! Keeping a fast producer and a fast worker off each other's cache lines.
//!
//! When a ring is nearly empty or nearly full, both sides work on the same slots, and every task
//! moves cache lines back and forth. That slows both several times over, and neither can pull away.
//! So the side that has caught up spins for a moment, and a gap opens.
//!
//! It spins only for as long as its last tasks were faster than [`PACE`] each. A lone task, a short
//! burst, a round trip and any slower stream never cause a spin.

use std::time::Duration;

use crate::sys::time::nanos;

/// Nanoseconds a task. It is above what a task costs while the two sides fight for lines.
const PACE: u64 = 250;
/// The longest spin, in nanoseconds.
const LONGEST: u64 = 4_000;
/// A side with this many slots ahead of it is far enough behind the other.
const BACKLOG: usize = 512;
/// How many tasks a submitter places between two spins, at least.
pub(crate) const SHORTEST_RUN: u64 = 32;
/// How many slots short of a ring's last known end a submitter looks again.
pub(crate) const LOOK_AHEAD: u64 = 64;
/// How many tasks make a stream, as opposed to a burst.
const SHORTEST_STREAM: u64 = 64;
/// A worker that has had no run for this many nanoseconds has seen the end of its stream.
const GAP: u64 = 5_000;

/// The limits for a ring of one size.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pacing {
    pace: u64,
    backlog: usize,
    longest: u64,
}

impl Pacing {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            pace: PACE,
            backlog: (capacity / 8).min(BACKLOG),
            // A spin that outlasts the filling or the draining of the ring idles the other side.
            longest: (capacity as u64).saturating_mul(4).min(LONGEST),
        }
    }

    /// For a pool that conflates. A task there also moves its key's cell back and forth, and one
    /// that is replaced during a spin need not run at all.
    pub(crate) fn conflating(self) -> Self {
        Self {
            pace: 4 * PACE,
            ..self
        }
    }

    /// Whether a side with this many slots ahead of it is close behind the other.
    pub(crate) fn is_close(self, ahead: usize) -> bool {
        ahead < self.backlog
    }

    /// How long to spin after `tasks` that took `nanos`.
    pub(crate) fn spin(self, tasks: u64, nanos: u64) -> Duration {
        let early = tasks.saturating_mul(self.pace).saturating_sub(nanos);
        Duration::from_nanos(early.min(self.longest))
    }
}

/// The tasks that a worker has run without a break.
#[derive(Default)]
pub(crate) struct Stream {
    tasks: u64,
    last_seen: u64,
}

impl Stream {
    /// How long to spin after a run of `tasks` from `began` to `ended`, during which `arrived` more
    /// were queued.
    pub(crate) fn after_run(
        &mut self,
        pacing: Pacing,
        tasks: u64,
        (began, ended): (u64, u64),
        arrived: usize,
    ) -> Duration {
        if began.saturating_sub(self.last_seen) > GAP {
            self.tasks = 0;
        }
        self.tasks += tasks;
        let is_close = arrived > 0 && pacing.is_close(arrived);
        let spin = if is_close && self.tasks >= SHORTEST_STREAM {
            pacing.spin(tasks, ended.saturating_sub(began))
        } else {
            Duration::ZERO
        };
        self.last_seen = ended + nanos(spin);
        spin
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fast_run_is_followed_by_a_spin_and_never_a_long_one() {
        let pacing = Pacing::new(4096);
        assert_eq!(pacing.spin(10, 10 * PACE), Duration::ZERO);
        assert_eq!(pacing.spin(10, 10 * PACE - 70), Duration::from_nanos(70));
        assert_eq!(pacing.spin(u64::MAX, 0), Duration::from_micros(4));
        assert_eq!(
            Pacing::new(usize::MAX).spin(u64::MAX, 0),
            Duration::from_micros(4)
        );
        assert_eq!(Pacing::new(0).spin(u64::MAX, 0), Duration::ZERO);
    }

    #[test]
    fn bursts_of_twenty_never_cause_a_spin() {
        let (pacing, mut stream) = (Pacing::new(4096), Stream::default());
        for start in (0..100).map(|burst| burst * 2_000_000) {
            let first = stream.after_run(pacing, 8, (start, start + 200), 12);
            let second = stream.after_run(pacing, 12, (start + 200, start + 500), 0);
            assert_eq!(first + second, Duration::ZERO);
        }
    }

    #[test]
    fn a_stream_causes_a_spin_only_while_tasks_are_arriving() {
        let (pacing, mut stream) = (Pacing::new(4096), Stream::default());
        let spin = stream.after_run(pacing, 100, (0, 1_000), 30);
        assert_eq!(spin, Duration::from_micros(4));
        let spin = stream.after_run(pacing, 100, (5_000, 6_000), 0);
        assert_eq!(spin, Duration::ZERO);
    }
}
