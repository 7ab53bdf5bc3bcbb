//! What a publisher knows of the free room and the next sample, and how it waits.

use std::time::Duration;

use super::shared::Shared;
use crate::Reason;
use crate::engine::queue::pacing::SHORTEST_RUN;
use crate::sys::sync::spin_for;

/// A publisher's own copy of what it would otherwise read from the stages for each event.
#[derive(Default)]
pub(super) struct Room {
    /// The units before this position are known to be free.
    free_until: u64,
    /// The position and the time at which it last found the ring nearly full.
    run_began: (u64, u64),
    /// No event before this one needs a stamp.
    next_sample: u64,
}

impl Room {
    pub(super) fn free_until(&self) -> u64 {
        self.free_until
    }

    /// Whether `units` from `position` are known to be free.
    #[inline(always)]
    pub(super) fn has(&self, position: u64, units: usize) -> bool {
        position.saturating_add(units as u64) <= self.free_until
    }

    /// The same, after learning what the stages have freed, which costs each a cache miss.
    pub(super) fn finds(&mut self, shared: &Shared, position: u64, units: usize) -> bool {
        if !self.has(position, units) {
            self.free_until = shared.free_until();
            self.fall_back(shared, position);
        }
        self.has(position, units)
    }

    /// Lets the stages pull ahead, if a fast run of events has all but filled the ring.
    fn fall_back(&mut self, shared: &Shared, position: u64) {
        let room = self.free_until.saturating_sub(position) as usize / shared.usual_units;
        let events = position.saturating_sub(self.run_began.0) / shared.usual_units as u64;
        if events >= SHORTEST_RUN && shared.pacing.is_close(room) {
            let now = shared.runtime.now();
            let took = now.saturating_sub(self.run_began.1);
            spin_for(shared.pacing.spin(events, took));
            self.run_began = (position, now);
            self.free_until = shared.free_until();
        }
    }

    /// Notes the time for the sampled events among `from..to`, which the caller is about to commit.
    #[inline(always)]
    pub(super) fn stamp(&mut self, shared: &Shared, from: u64, to: u64) {
        if to > self.next_sample {
            self.stamp_samples(shared, from, to);
        }
    }

    #[cold]
    fn stamp_samples(&mut self, shared: &Shared, from: u64, to: u64) {
        let stamps = shared.stamps.as_ref();
        self.next_sample = stamps.map_or(u64::MAX, |it| it.stamp(from, to, shared.runtime.now()));
    }
}

/// Repeats `attempt` to get `units`, for up to `timeout`, and counts a refusal.
///
/// It polls, so that stages pay nothing for a publisher that may be waiting.
pub(super) fn wait_for<R>(
    shared: &Shared,
    units: usize,
    timeout: Duration,
    mut attempt: impl FnMut() -> Option<R>,
) -> Result<R, Reason> {
    let mut outcome = Err(Reason::Saturated);
    let mut is_decided = || {
        outcome = if shared.inlet.is_closed() {
            Err(Reason::Closing)
        } else if units > shared.units {
            Err(Reason::TooLarge)
        } else {
            attempt().ok_or(Reason::Saturated)
        };
        !matches!(outcome, Err(Reason::Saturated))
    };
    if !is_decided() && !timeout.is_zero() && !shared.is_inside() {
        (shared.runtime).poll(shared.runtime.after(timeout), is_decided);
    }
    outcome.map_err(|reason| shared.refusals.count(reason))
}
