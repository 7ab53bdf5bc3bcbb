//! When a task is offered again, and how often.

use std::time::Duration;

use crate::BuildError;
use crate::sys::time::CENTURY;

/// The pauses between the attempts of [`Retry`](super::Retry) or [`RetryLater`](super::RetryLater),
/// or between those at a failed batch or a spilled task.
///
/// ```
/// use std::time::Duration;
/// use ringpool::policy::{Backoff, Retry};
///
/// let ms = Duration::from_millis;
/// let steady = Retry::new(3, Backoff::fixed(ms(10)));
/// let growing = Retry::new(8, Backoff::exponential(ms(1), ms(50)));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    cap: Duration,
    jitter: bool,
}

impl Backoff {
    /// The same pause before every attempt.
    pub const fn fixed(interval: Duration) -> Self {
        Self {
            first: interval,
            cap: interval,
            jitter: false,
        }
    }

    /// A pause that starts at `first` and doubles, but never passes `cap`. Each is shortened at
    /// random by up to half, so that submitters that were refused together do not return together.
    pub const fn exponential(first: Duration, cap: Duration) -> Self {
        Self {
            first,
            cap,
            jitter: true,
        }
    }

    /// The pause before an attempt that has had `earlier` ones before it, so 0 gives the first. For
    /// a policy of your own.
    ///
    /// An [`exponential`](Self::exponential) one draws new jitter at each call. No pause is longer
    /// than a century, so adding one to an `Instant` does not overflow.
    ///
    /// ```
    /// use std::time::Duration;
    /// use ringpool::policy::Backoff;
    ///
    /// let ms = Duration::from_millis;
    /// let third = Backoff::exponential(ms(10), ms(500)).pause(2);
    /// assert!((ms(20)..=ms(40)).contains(&third));
    /// ```
    pub fn pause(self, earlier: u32) -> Duration {
        self.pause_by(earlier, fastrand::u64(..))
    }

    /// [`Backoff::pause`] with its jitter decided by `random`.
    pub(crate) fn pause_by(self, earlier: u32, random: u64) -> Duration {
        // Zero would never grow.
        let first = nanos(self.first).max(1);
        let doubled = first.saturating_mul(2u64.saturating_pow(earlier));
        let longest = doubled.min(nanos(self.cap));
        let shortest = if self.jitter { longest / 2 } else { longest };
        Duration::from_nanos(shortest + random % (longest - shortest + 1))
    }
}

/// A span in nanoseconds, cut to a century.
pub(super) fn nanos(span: Duration) -> u64 {
    span.min(CENTURY).as_nanos() as u64
}

pub(super) fn check_attempts(setting: &str, attempts: u32) -> Result<(), BuildError> {
    if attempts == 0 {
        let problem = "allow at least 1, or use `Abort`";
        return Err(BuildError::new(setting, attempts, problem));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn a_fixed_pause_never_varies() {
        for interval in [Duration::ZERO, MS] {
            for earlier in [0, 1, 200, u32::MAX] {
                assert_eq!(Backoff::fixed(interval).pause(earlier), interval);
            }
        }
    }

    #[test]
    fn pauses_double_and_then_stay_at_the_cap() {
        let backoff = Backoff::exponential(MS, 100 * MS);
        for earlier in (0..200).chain([u32::MAX]) {
            let longest = MS * if earlier < 7 { 1 << earlier } else { 100 };
            let pause = backoff.pause(earlier);
            assert!((longest / 2..=longest).contains(&pause), "{earlier}");
        }
    }

    #[test]
    fn extreme_durations_saturate() {
        for first in [Duration::ZERO, MS, Duration::MAX] {
            for cap in [Duration::ZERO, MS, Duration::MAX] {
                let longest = cap.min(CENTURY);
                let pause = Backoff::exponential(first, cap).pause(200);
                assert!((longest / 2..=longest).contains(&pause), "{pause:?}");
            }
        }
        assert_eq!(Backoff::fixed(Duration::MAX).pause(200), CENTURY);
    }

    #[test]
    fn jitter_spreads_the_pauses() {
        fastrand::seed(1);
        let backoff = Backoff::exponential(MS, MS);
        let pauses: HashSet<_> = (0..100).map(|_| backoff.pause(0)).collect();
        assert!(pauses.len() > 90);
    }
}
