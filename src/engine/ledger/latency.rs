//! Queue wait and run time, recorded by each worker and merged on demand.
//!
//! An `hdrhistogram::Histogram` cannot be read while its worker writes to it. So a worker counts
//! into atomics that have the same bucket layout, and a report is built from those.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hdrhistogram::Histogram;

/// Buckets to each doubling: two significant digits.
const STEPS: u64 = 128;
/// About 19.5 hours. Longer times are counted as this.
const LONGEST: u64 = (1 << 46) - 1;
const BUCKETS: usize = bucket_of(LONGEST) + 1;

const fn bucket_of(nanos: u64) -> usize {
    let nanos = if nanos < LONGEST { nanos } else { LONGEST };
    let shift = (nanos | STEPS).ilog2() - STEPS.ilog2();
    (shift as u64 * STEPS + (nanos >> shift)) as usize
}

/// The shortest time in a bucket.
fn floor_of(bucket: usize) -> u64 {
    let shift = (bucket as u64 / STEPS).saturating_sub(1);
    (bucket as u64 - shift * STEPS) << shift
}

fn ceiling_of(bucket: usize) -> Duration {
    Duration::from_nanos(floor_of(bucket + 1) - 1)
}

/// A histogram with one writer and any number of readers.
struct AtomicHistogram {
    counts: Box<[AtomicU64]>,
    /// Nanoseconds, as the bits of an `f64`: a deep queue would overflow a `u64` within weeks.
    sum: AtomicU64,
}

impl AtomicHistogram {
    fn new() -> Self {
        Self {
            counts: (0..BUCKETS).map(|_| AtomicU64::new(0)).collect(),
            sum: AtomicU64::new(0),
        }
    }

    #[inline]
    fn record(&self, nanos: u64) {
        let count = &self.counts[bucket_of(nanos)];
        count.store(count.load(Relaxed) + 1, Relaxed);
        self.sum
            .store((self.sum() + nanos as f64).to_bits(), Relaxed);
    }

    fn sum(&self) -> f64 {
        f64::from_bits(self.sum.load(Relaxed))
    }
}

/// Picks one task of every so many. Its place in each group varies, so that traffic with a period,
/// such as packets of 64, does not always have its first task picked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sampler(pub(crate) u32);

impl Sampler {
    /// The number of the first picked task from `number` on.
    #[inline(never)]
    pub(crate) fn next(self, number: u64) -> u64 {
        let one_in = u64::from(self.0);
        // Multiples of the golden ratio spread evenly.
        let offset = |group: u64| ((group.wrapping_mul(0x9e37_79b9) & 0xffff_ffff) * one_in) >> 32;
        let pick = |group: u64| group * one_in + offset(group);
        let group = number / one_in;
        pick(group + u64::from(pick(group) < number))
    }

    #[inline]
    pub(crate) fn picks_all(self) -> bool {
        self.0 == 1
    }
}

pub(crate) struct Recorder {
    wait: AtomicHistogram,
    run: AtomicHistogram,
}

impl Recorder {
    pub(crate) fn new() -> Self {
        Self {
            wait: AtomicHistogram::new(),
            run: AtomicHistogram::new(),
        }
    }

    pub(crate) fn record_wait(&self, nanos: u64) {
        self.wait.record(nanos);
    }

    pub(crate) fn record_run(&self, nanos: u64) {
        self.run.record(nanos);
    }
}

/// Queue wait and run time since the pool was built. Empty unless it was built with
/// [`record_latency`](crate::Builder::record_latency) or
/// [`sample_latency`](crate::Builder::sample_latency); with the second, it counts only the samples.
///
/// ```
/// use std::time::Duration;
///
/// let pool = ringpool::Pool::builder("io").capacity(8).record_latency(true).build()?;
/// let before = pool.latency();
/// pool.execute(|| std::thread::sleep(Duration::from_millis(2)))?;
/// pool.flush(Duration::MAX);
/// let interval = pool.latency().since(&before);
/// assert_eq!(interval.wait().count(), 1);
/// assert!(interval.run().quantile(0.99) >= Some(Duration::from_millis(2)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Latency {
    wait: Distribution,
    run: Distribution,
}

impl Latency {
    pub(crate) fn merge<'a>(recorders: impl Iterator<Item = &'a Recorder>) -> Self {
        let mut merged = Self::default();
        for recorder in recorders {
            for (sum, histogram) in [
                (&mut merged.wait, &recorder.wait),
                (&mut merged.run, &recorder.run),
            ] {
                sum.add(
                    histogram.counts.iter().map(|count| count.load(Relaxed)),
                    histogram.sum(),
                );
            }
        }
        merged
    }

    /// From a task's submit, or the end of its delay, to its start. Only tasks that run count.
    pub fn wait(&self) -> &Distribution {
        &self.wait
    }

    /// From a task's start to its handler's return or panic.
    pub fn run(&self) -> &Distribution {
        &self.run
    }

    /// What was recorded after `earlier`, a snapshot of the same pool.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            wait: self.wait.since(&earlier.wait),
            run: self.run.since(&earlier.run),
        }
    }
}

impl std::ops::AddAssign<&Self> for Latency {
    /// Adds another pool's samples.
    fn add_assign(&mut self, other: &Self) {
        for (sum, more) in [(&mut self.wait, &other.wait), (&mut self.run, &other.run)] {
            sum.add(more.counts.iter().copied(), more.sum);
        }
    }
}

/// A set of times, each kept to within 1%, up to about 19 hours.
#[derive(Clone, Default, PartialEq)]
pub struct Distribution {
    /// Empty, or one count for each bucket.
    counts: Vec<u64>,
    sum: f64,
}

impl Distribution {
    fn add(&mut self, counts: impl Iterator<Item = u64>, sum: f64) {
        self.counts.resize(BUCKETS, 0);
        self.counts
            .iter_mut()
            .zip(counts)
            .for_each(|(own, more)| *own += more);
        self.sum += sum;
    }

    fn since(&self, earlier: &Self) -> Self {
        let mut counts = self.counts.clone();
        for (count, &before) in counts.iter_mut().zip(&earlier.counts) {
            *count = count.saturating_sub(before);
        }
        Self {
            counts,
            sum: (self.sum - earlier.sum).max(0.0),
        }
    }

    fn filled(&self) -> impl DoubleEndedIterator<Item = (usize, u64)> {
        self.counts
            .iter()
            .copied()
            .enumerate()
            .filter(|&(_, count)| count > 0)
    }

    /// How many times there are.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// How many are no longer than `limit`, counting those within 1% above it.
    pub fn count_at_most(&self, limit: Duration) -> u64 {
        self.counts
            .iter()
            .take(bucket_of(crate::sys::time::nanos(limit)) + 1)
            .sum()
    }

    /// Their total, taken before any rounding.
    pub fn sum(&self) -> Duration {
        Duration::try_from_secs_f64(self.sum / 1e9).unwrap_or(Duration::MAX)
    }

    /// Their mean, if there are any.
    pub fn mean(&self) -> Option<Duration> {
        let count = self.count();
        (count > 0).then(|| Duration::from_nanos((self.sum / count as f64) as u64))
    }

    /// The shortest, rounded down, if there are any.
    pub fn min(&self) -> Option<Duration> {
        let (bucket, _) = self.filled().next()?;
        Some(Duration::from_nanos(floor_of(bucket)))
    }

    /// The longest, rounded up, if there are any.
    pub fn max(&self) -> Option<Duration> {
        self.filled()
            .next_back()
            .map(|(bucket, _)| ceiling_of(bucket))
    }

    /// The time that a share `q` of them do not pass, rounded up, if there are any. `q` is clamped
    /// to 0..=1, so the 99th percentile is `quantile(0.99)`.
    pub fn quantile(&self, q: f64) -> Option<Duration> {
        let count = self.count();
        let rank = ((q * count as f64).ceil() as u64).min(count);
        let mut seen = 0;
        let (bucket, _) = self.filled().find(|(_, count)| {
            seen += count;
            seen >= rank
        })?;
        Some(ceiling_of(bucket))
    }

    /// The times in nanoseconds, as an HDR histogram with two significant digits.
    pub fn to_hdr(&self) -> Histogram<u64> {
        let mut histogram = Histogram::new_with_max(LONGEST, 2).expect("the bounds are constants");
        for (bucket, count) in self.filled() {
            histogram.saturating_record_n(floor_of(bucket), count);
        }
        histogram
    }
}

impl fmt::Debug for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Distribution")
            .field("count", &self.count())
            .field("p50", &self.quantile(0.5))
            .field("p99", &self.quantile(0.99))
            .field("max", &self.max())
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_agree_with_hdrhistogram() {
        let mut rng = fastrand::Rng::with_seed(1);
        let recorder = Recorder::new();
        let mut reference = Histogram::<u64>::new_with_max(LONGEST, 2).unwrap();
        for _ in 0..10_000 {
            let nanos = rng.u64(..=LONGEST) >> rng.u32(..46);
            recorder.record_wait(nanos);
            reference.record(nanos).unwrap();
        }
        let ours = Latency::merge([&recorder].into_iter()).wait;
        assert_eq!(ours.to_hdr(), reference);
        for q in [0.1, 0.5, 0.9, 0.99, 0.9999, 1.0] {
            let expected = Duration::from_nanos(reference.value_at_quantile(q));
            assert_eq!(ours.quantile(q), Some(expected), "at {q}");
        }
    }

    #[test]
    fn a_time_past_the_range_counts_as_the_longest() {
        let recorder = Recorder::new();
        recorder.record_run(u64::MAX);
        let run = Latency::merge([&recorder].into_iter()).run;
        assert_eq!(run.max(), Some(Duration::from_nanos(LONGEST)));
    }
}
