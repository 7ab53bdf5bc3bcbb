//! A distribution of times, and its HdrHistogram interval log.

use std::time::{Duration, SystemTime};

use hdrhistogram::{
    Histogram,
    serialization::{V2DeflateSerializer, interval_log::IntervalLogWriterBuilder},
};

use crate::units;

const IN_MEMORY: &str = "a log in memory takes any histogram";

pub(crate) struct Times {
    all: Histogram<u64>,
    sum: u128,
    max: Duration,
    log: Option<Log>,
}

impl Times {
    /// With an `interval`, it keeps a log too.
    pub(super) fn new(interval: Option<Duration>) -> Self {
        Self {
            all: histogram(),
            sum: 0,
            max: Duration::ZERO,
            log: interval.map(Log::new),
        }
    }

    pub(super) fn record(&mut self, now: Duration, time: Duration) {
        record(&mut self.all, time);
        self.sum += time.as_nanos();
        self.max = self.max.max(time);
        if let Some(log) = &mut self.log {
            log.record(now, time);
        }
    }

    pub(super) fn finish(mut self) -> Self {
        if let Some(log) = &mut self.log {
            log.end_interval();
        }
        self
    }

    pub(crate) fn count(&self) -> u64 {
        self.all.len()
    }

    /// Leaves out those that are within the histogram's precision of `limit`.
    pub(super) fn count_over(&self, limit: Duration) -> u64 {
        if self.max <= limit {
            return 0;
        }
        self.count() - self.all.count_between(0, units::nanos(limit))
    }

    pub(crate) fn mean(&self) -> Duration {
        Duration::from_nanos(self.sum.checked_div(self.count().into()).unwrap_or(0) as u64)
    }

    /// To three significant digits; the maximum is exact.
    pub(crate) fn quantile(&self, q: f64) -> Duration {
        Duration::from_nanos(self.all.value_at_quantile(q)).min(self.max)
    }

    pub(crate) fn log(&self) -> &[u8] {
        self.log.as_ref().map_or(&[], |log| &log.text)
    }
}

struct Log {
    text: Vec<u8>,
    length: Duration,
    start: Duration,
    current: Histogram<u64>,
}

impl Log {
    fn new(length: Duration) -> Self {
        let (mut text, now) = (Vec::new(), SystemTime::now());
        IntervalLogWriterBuilder::new()
            .add_comment(
                "Values are nanoseconds of the trace's time; the Interval_Max column is in ms.",
            )
            .with_start_time(now)
            .with_base_time(now)
            .begin_log_with(&mut text, &mut V2DeflateSerializer::new())
            .expect(IN_MEMORY);
        // The format gives times to the millisecond.
        let length = Duration::from_millis(length.as_millis().max(1) as u64);
        Self {
            text,
            length,
            start: Duration::ZERO,
            current: histogram(),
        }
    }

    fn record(&mut self, now: Duration, time: Duration) {
        if now >= self.start + self.length {
            self.end_interval();
            self.start =
                now - Duration::from_nanos((now.as_nanos() % self.length.as_nanos()) as u64);
        }
        record(&mut self.current, time);
    }

    fn end_interval(&mut self) {
        if self.current.is_empty() {
            return;
        }
        IntervalLogWriterBuilder::new()
            .with_max_value_divisor(1e6)
            .begin_log_with(&mut self.text, &mut V2DeflateSerializer::new())
            .expect(IN_MEMORY)
            .write_histogram(&self.current, self.start, self.length, None)
            .expect(IN_MEMORY);
        self.current.reset();
    }
}

fn histogram() -> Histogram<u64> {
    Histogram::new(3).expect("three digits are in range")
}

fn record(histogram: &mut Histogram<u64>, time: Duration) {
    // Growing fails only past 146 years.
    if histogram.record(units::nanos(time)).is_err() {
        histogram.saturating_record(u64::MAX);
    }
}
