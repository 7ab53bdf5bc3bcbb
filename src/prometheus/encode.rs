//! Handing series to `prometheus-client`.

use std::fmt;

use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use crate::series::{Series, Value};

/// Encodes the series of one name. The encoder escapes label values, as it has since 0.25.2.
pub(super) fn family(series: &[Series], encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
    let Series {
        name, help, value, ..
    } = &series[0];
    let (name, kind) = match value {
        // The encoder adds the ending.
        Value::Counter(_) => (name.trim_end_matches("_total"), MetricType::Counter),
        Value::Gauge(_) => (name.as_str(), MetricType::Gauge),
        Value::Histogram { .. } => (name.as_str(), MetricType::Histogram),
    };
    let mut family = encoder.encode_descriptor(name, help, None, kind)?;
    for Series { labels, value, .. } in series {
        let mut series = family.encode_family(labels)?;
        match value {
            Value::Counter(n) => series.encode_counter::<NoLabelSet, _, u64>(n, None),
            // So that a count is written `3`, not `3.0`.
            Value::Gauge(level) if level.fract() == 0.0 => series.encode_gauge(&(*level as u64)),
            Value::Gauge(level) => series.encode_gauge(level),
            Value::Histogram {
                sum,
                count,
                buckets,
            } => {
                // The encoder wants each bucket's own count, and adds them up again.
                let mut below = 0;
                let own = |&(bound, upto)| (bound, upto - std::mem::replace(&mut below, upto));
                let buckets: Vec<(f64, u64)> = buckets.iter().map(own).collect();
                series.encode_histogram::<NoLabelSet>(*sum, *count, &buckets, None)
            }
        }?;
    }
    Ok(())
}
