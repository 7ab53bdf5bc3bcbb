//! One metric family, and how it is handed to `prometheus-client`.

use std::fmt;
use std::time::Duration;

use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use crate::Distribution;

/// Histogram bounds in nanoseconds: 1, 2.5 and 5 in each decade from 1 µs to 100 s.
fn bounds() -> impl Iterator<Item = u64> {
    (2..=10)
        .flat_map(|decade| [10, 25, 50].map(|step| step * 10_u64.pow(decade)))
        .take_while(|&nanos| nanos <= 100_000_000_000)
}

pub(super) enum Value {
    Counter(u64),
    Gauge(u64),
    /// A gauge that need not be whole.
    Seconds(f64),
    Histogram {
        sum: f64,
        count: u64,
        /// Each upper bound, with the count between it and the one before.
        buckets: Vec<(f64, u64)>,
    },
}

impl Value {
    pub(super) fn histogram(times: &Distribution) -> Self {
        let count = times.count();
        let mut below = 0;
        let buckets = bounds()
            .map(|nanos| {
                let at_most = times.count_at_most(Duration::from_nanos(nanos));
                (nanos as f64 / 1e9, at_most)
            })
            .chain([(f64::INFINITY, count)])
            .map(|(bound, at_most)| (bound, at_most - std::mem::replace(&mut below, at_most)))
            .collect();
        Self::Histogram {
            sum: times.sum().as_secs_f64(),
            count,
            buckets,
        }
    }

    fn metric_type(&self) -> MetricType {
        match self {
            Self::Counter(_) => MetricType::Counter,
            Self::Gauge(_) | Self::Seconds(_) => MetricType::Gauge,
            Self::Histogram { .. } => MetricType::Histogram,
        }
    }
}

pub(super) struct Series {
    /// Raw values: `prometheus-client` escapes them, as it has since 0.25.2.
    labels: Vec<(&'static str, String)>,
    value: Value,
}

impl Series {
    pub(super) fn new(pool: &str, value: Value) -> Self {
        Self {
            labels: vec![("pool", pool.to_owned())],
            value,
        }
    }

    pub(super) fn with(mut self, label: &'static str, value: impl ToString) -> Self {
        self.labels.push((label, value.to_string()));
        self
    }
}

/// Series of one type under one name.
pub(super) struct Family {
    /// Without the `ringpool_` prefix, or a counter's `_total`.
    pub(super) name: String,
    pub(super) help: String,
    pub(super) series: Vec<Series>,
}

impl Family {
    pub(super) fn encode(&self, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let Some(first) = self.series.first() else {
            return Ok(());
        };
        let name = format!("ringpool_{}", self.name);
        let mut family =
            encoder.encode_descriptor(&name, &self.help, None, first.value.metric_type())?;
        for Series { labels, value } in &self.series {
            let mut series = family.encode_family(labels)?;
            match value {
                Value::Counter(n) => series.encode_counter::<NoLabelSet, _, u64>(n, None),
                Value::Gauge(level) => series.encode_gauge(level),
                Value::Seconds(seconds) => series.encode_gauge(seconds),
                Value::Histogram {
                    sum,
                    count,
                    buckets,
                } => series.encode_histogram::<NoLabelSet>(*sum, *count, buckets, None),
            }?;
        }
        Ok(())
    }
}
