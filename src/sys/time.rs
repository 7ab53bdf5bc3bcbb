//! Time as the engine stores it: nanoseconds on a pool's [`Runtime`](super::runtime::Runtime).

use std::time::Duration;

/// A time that never comes.
pub(crate) const NEVER: u64 = u64::MAX;

/// The most by which [`Runtime::rough_now`](super::runtime::Runtime::rough_now) can be off.
/// It takes the cycle counters of all CPUs to agree, as they do where the kernel uses them.
pub(crate) const ROUGHNESS: u64 = 200_000;

/// Longer spans are cut to this, so that adding one to an `Instant` cannot overflow.
pub(crate) const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

#[inline]
pub(crate) fn nanos(span: Duration) -> u64 {
    let whole = span.as_secs().saturating_mul(1_000_000_000);
    whole.saturating_add(span.subsec_nanos().into())
}
