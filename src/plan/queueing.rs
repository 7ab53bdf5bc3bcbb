//! The M/M/c/K queue: Poisson arrivals, exponential service times, and a bounded queue.
//!
//! Service times that vary less, constant ones included, lose no more than this.

/// Some workers under a load.
#[derive(Clone, Copy)]
pub(super) struct Workers {
    /// The workers that the load would keep busy: rate × service time.
    load: f64,
    count: u64,
    /// Erlang's B formula: the share of tasks lost if there is no queue.
    erlang_b: f64,
}

impl Workers {
    /// `count` is at least 1, and no less than `load`.
    pub(super) fn new(load: f64, count: u64) -> Self {
        let none = Self {
            load,
            count: 0,
            erlang_b: 1.0,
        };
        (0..count).fold(none, |workers, _| workers.one_more())
    }

    pub(super) fn count(self) -> u64 {
        self.count
    }

    /// The recurrence avoids the closed form's factorials, which overflow at 171 workers.
    pub(super) fn one_more(self) -> Self {
        let (count, overflow) = (self.count + 1, self.load * self.erlang_b);
        Self {
            count,
            erlang_b: overflow / (count as f64 + overflow),
            ..self
        }
    }

    /// The share of tasks that find every worker busy and all of `slots` taken.
    pub(super) fn loss(self, slots: u64) -> f64 {
        // Each further task in the queue is less likely by this factor.
        let utilization = self.load / self.count as f64;
        let full = utilization.powf(slots as f64);
        let queued = if utilization > 1.0 - 1e-9 {
            slots as f64
        } else {
            utilization * (1.0 - full) / (1.0 - utilization)
        };
        self.erlang_b * full / (1.0 + self.erlang_b * queued)
    }

    /// The fewest slots from `least` to `most` that lose at most `share`, or else `most`.
    pub(super) fn slots_for(self, share: f64, mut least: u64, mut most: u64) -> u64 {
        while least < most {
            let middle = least.midpoint(most);
            if self.loss(middle) <= share {
                most = middle;
            } else {
                least = middle + 1;
            }
        }
        least
    }
}
