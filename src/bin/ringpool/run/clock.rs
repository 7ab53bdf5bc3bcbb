//! The trace's time, against the wall's.

use std::time::{Duration, Instant};

use crate::units;

pub(super) struct Clock {
    start: Instant,
    speed: f64,
}

impl Clock {
    pub(super) fn start(speed: f64) -> Self {
        Self {
            start: Instant::now(),
            speed,
        }
    }

    /// The trace's time, were the run on schedule.
    pub(super) fn scheduled(&self) -> Duration {
        units::divide(self.start.elapsed(), self.speed.recip())
    }

    /// The wall time left until `time` is due.
    pub(super) fn until(&self, time: Duration) -> Duration {
        units::divide(time, self.speed).saturating_sub(self.start.elapsed())
    }

    /// The wall time since `time` was due.
    pub(super) fn lag(&self, time: Duration) -> Duration {
        self.start
            .elapsed()
            .saturating_sub(units::divide(time, self.speed))
    }
}
