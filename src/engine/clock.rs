//! Time as the engine stores it: nanoseconds since the pool was built.

use std::time::{Duration, Instant};

use super::sync::now;

/// A time that never comes.
pub(crate) const NEVER: u64 = u64::MAX;

/// Longer spans are cut to this, so that adding one to an `Instant` cannot overflow.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// The instant `span` from now. Any `Duration` works.
pub(crate) fn after(span: Duration) -> Instant {
    now() + span.min(CENTURY)
}

/// The time left until `deadline`, or `None` once it has come.
pub(crate) fn until(deadline: Instant) -> Option<Duration> {
    Some(deadline.saturating_duration_since(now())).filter(|left| !left.is_zero())
}

pub(crate) fn nanos(span: Duration) -> u64 {
    u64::try_from(span.as_nanos()).unwrap_or(NEVER)
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock(Instant);

impl Clock {
    pub(crate) fn start() -> Self {
        Self(now())
    }

    pub(crate) fn now(self) -> u64 {
        self.time_of(now())
    }

    pub(crate) fn time_of(self, instant: Instant) -> u64 {
        nanos(instant.saturating_duration_since(self.0))
    }

    pub(crate) fn instant_of(self, time: u64) -> Instant {
        self.0 + Duration::from_nanos(time)
    }
}
