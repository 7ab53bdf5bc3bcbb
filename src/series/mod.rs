//! Every metric of a set of pools, under the names that the dashboard and the alert rules use, for
//! any exporter. `docs/monitoring.md` lists them, and has a recipe for the `metrics` crate.
//!
//! ```
//! use ringpool::series::{self, Value};
//!
//! let pool = ringpool::Pool::single("io", 8).build()?;
//! pool.execute(|| ())?;
//!
//! let all = series::read(&[pool.remote()]);
//! let accepted = all.iter().find(|series| series.name == "ringpool_tasks_accepted_total");
//! let accepted = accepted.expect("every pool has it");
//! assert_eq!(accepted.labels, [("pool", "io".to_owned())]);
//! assert_eq!(accepted.value, Value::Counter(1));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod figures;
mod ledger;
mod pipelines;

use std::time::Duration;

pub use self::pipelines::read_pipelines;
use crate::{Distribution, Remote};

/// Reads each series of these pools, which should have different names.
///
/// Series of one name come together, and have one kind of value and one help text.
pub fn read(pools: &[Remote]) -> Vec<Series> {
    let mut all = ledger::read(pools);
    all.extend(figures::read(pools));
    all
}

/// One metric of one pool or pipeline, at one reading.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Series {
    /// The whole name, such as `ringpool_tasks_lost_total`: ASCII letters, digits and `_`.
    pub name: String,
    /// What it measures, in one line with no `"` or `\`.
    pub help: String,
    /// Names and values, `pool` or `pipeline` first. A value may be any text, and is not escaped.
    pub labels: Vec<(&'static str, String)>,
    /// Its value.
    pub value: Value,
}

impl Series {
    /// The series `ringpool_{name}` of the pool or pipeline that `owner` labels.
    fn new(
        name: &str,
        help: &str,
        owner: Label<'_>,
        label: Option<Label<'_>>,
        value: Value,
    ) -> Self {
        let labels = [owner].into_iter().chain(label);
        Self {
            name: format!("ringpool_{name}"),
            help: help.to_owned(),
            labels: labels.map(|(name, text)| (name, text.to_owned())).collect(),
            value,
        }
    }
}

/// A label's name and value.
type Label<'a> = (&'static str, &'a str);

/// The value of a [`Series`]. These are all the kinds, so an exporter that matches on it misses none.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A total since the pool was built. Its name ends in `_total`.
    Counter(u64),
    /// A level now.
    Gauge(f64),
    /// Times since the pool was built, in seconds.
    #[non_exhaustive]
    Histogram {
        /// Their total.
        sum: f64,
        /// How many there are.
        count: u64,
        /// Rising bounds, each with the count of all the times up to it. The last is infinity.
        buckets: Vec<(f64, u64)>,
    },
}

impl Value {
    /// The bounds are 1, 2.5 and 5 in each decade from 1 µs to 100 s.
    fn histogram(times: &Distribution) -> Self {
        let count = times.count();
        let bucket = |nanos| {
            (
                nanos as f64 / 1e9,
                times.count_at_most(Duration::from_nanos(nanos)),
            )
        };
        let buckets = (2..=10)
            .flat_map(|decade| [10, 25, 50].map(|step| step * 10_u64.pow(decade)))
            .take_while(|&nanos| nanos <= 100_000_000_000)
            .map(bucket)
            .chain([(f64::INFINITY, count)]);
        Self::Histogram {
            sum: times.sum().as_secs_f64(),
            count,
            buckets: buckets.collect(),
        }
    }
}
