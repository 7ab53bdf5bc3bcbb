//! Stored times are whole milliseconds of the wall clock, which outlives a process.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// About 2,000 years: safe to add to any clock, and exact in the doubles of a Redis script.
const LONGEST_MS: u64 = 1 << 46;

/// Rounds up, so that a short wait does not become none.
pub(super) fn millis(duration: Duration) -> u64 {
    duration
        .as_nanos()
        .div_ceil(1_000_000)
        .min(LONGEST_MS.into()) as u64
}

pub(super) fn now() -> u64 {
    millis(
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default(),
    )
}

pub(super) fn from_stamp(stamp: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(stamp.min(2 * LONGEST_MS))
}
