//! Choosing a pool's size.
//!
//! Three things keep it from flapping. It grows when all the workers are busy but shrinks only
//! while under half are, so a steady load has sizes at which it does neither. It shrinks by less
//! than that margin. And each shrink that has to be undone doubles the wait for the next.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::sample::Sample;

/// The most that `shrink_after` is multiplied by.
const MOST_PATIENCE: u32 = 32;

#[derive(Clone)]
pub(super) struct Scaler {
    bounds: RangeInclusive<usize>,
    shrink_after: Duration,
    /// Whether the last interval was short of workers, and has not been answered by growing.
    was_short: bool,
    /// When the pool last needed half its workers, or changed size.
    calm_since: Duration,
    last_grew: Duration,
    shrank_last: bool,
    /// Multiplies `shrink_after` for the first shrink after growing.
    patience: u32,
}

impl Scaler {
    pub(super) fn new(bounds: RangeInclusive<usize>, shrink_after: Duration) -> Self {
        Self {
            bounds,
            shrink_after,
            was_short: false,
            calm_since: Duration::ZERO,
            last_grew: Duration::ZERO,
            shrank_last: false,
            patience: 1,
        }
    }

    /// The size that the pool should have. `short` says that the interval had too few workers.
    pub(super) fn step(&mut self, sample: &Sample, short: bool) -> usize {
        let (least, most) = (*self.bounds.start(), *self.bounds.end());
        let size = sample.stats.max.clamp(least, most);
        let now = sample.at;
        if short || sample.occupied * 2 >= size {
            self.calm_since = now;
        }
        let was_short = std::mem::replace(&mut self.was_short, short);
        if short && was_short && size < most {
            self.note_growth(now);
            return (size + size.div_ceil(2)).min(most);
        }
        let calm = now - self.calm_since;
        if !calm.is_zero() && calm >= self.wait_to_shrink() && size > least {
            self.calm_since = now;
            self.shrank_last = true;
            return (size - (size / 4).max(1)).max(least);
        }
        size
    }

    /// Passes over an interval that says nothing about the load.
    pub(super) fn skip(&mut self, now: Duration) {
        self.was_short = false;
        self.calm_since = now;
    }

    fn note_growth(&mut self, now: Duration) {
        if self.shrank_last {
            // A load that stayed away for longer than any patience would cover is a new one.
            let is_new = now - self.last_grew > self.shrink_after.saturating_mul(2 * MOST_PATIENCE);
            self.patience = if is_new { 1 } else { self.patience };
            self.patience = (self.patience * 2).min(MOST_PATIENCE);
        }
        self.last_grew = now;
        self.shrank_last = false;
        self.was_short = false;
    }

    fn wait_to_shrink(&self) -> Duration {
        let patience = if self.shrank_last { 1 } else { self.patience };
        self.shrink_after.saturating_mul(patience)
    }
}
