//! Time as a number of nanoseconds, which fits in a `u64` task.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use crate::stats;

static EPOCH: CachePadded<LazyLock<Instant>> = CachePadded::new(LazyLock::new(Instant::now));

#[inline]
pub fn now() -> u64 {
    nanos(EPOCH.elapsed())
}

#[inline]
pub fn nanos(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}

/// Returns the first reading that is not before `due`.
#[inline]
pub fn spin_until(due: u64) -> u64 {
    loop {
        let now = now();
        if now >= due {
            return now;
        }
    }
}

/// The nanoseconds that the clock itself adds to an interval between two readings.
pub fn cost() -> f64 {
    let readings: Vec<_> = (0..2001).map(|_| now()).collect();
    stats::fine_median(readings.windows(2).map(|pair| pair[1] - pair[0]).collect())
}
