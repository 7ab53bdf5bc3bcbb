//! The metrics that policies report. A user's policy may report any text, and one bad line fails
//! the whole scrape, so names and help are made valid here.

use std::collections::{BTreeMap, BTreeSet};

use super::{Series, Value};
use crate::Remote;
use crate::policy::{Figure, FigureKind};

/// Endings that mean a counter or a histogram to Prometheus.
const RESERVED: [&str; 5] = ["_total", "_created", "_count", "_sum", "_bucket"];

pub(super) fn read(pools: &[Remote]) -> impl Iterator<Item = Series> {
    let reports: Vec<Vec<Figure>> = pools.iter().map(Remote::figures).collect();
    let counters: BTreeSet<String> = reports
        .iter()
        .flatten()
        .filter(|figure| figure.kind == FigureKind::Counter)
        .map(counter_stem)
        .collect();

    let mut by_name = BTreeMap::<String, Vec<Series>>::new();
    for (pool, report) in pools.iter().zip(&reports) {
        let mut seen = BTreeMap::new();
        for figure in report {
            let (name, value) = match figure.kind {
                FigureKind::Counter => (
                    counter_stem(figure) + "_total",
                    Value::Counter(figure.value),
                ),
                FigureKind::Gauge => (
                    gauge_name(figure, &counters),
                    Value::Gauge(figure.value as f64),
                ),
            };
            // Tells two policies of one kind apart, by their order in the chain.
            let nth = seen.entry(name.clone()).or_insert(0_usize);
            *nth += 1;
            let family = by_name.entry(name.clone()).or_default();
            let help =
                (family.first()).map_or_else(|| plain(figure.help), |first| first.help.clone());
            family.push(Series {
                name,
                help,
                labels: vec![("pool", pool.name().to_owned()), ("nth", nth.to_string())],
                value,
            });
        }
    }
    by_name.into_values().flatten()
}

fn name(figure: &Figure) -> String {
    format!("ringpool_policy_{}_{}", figure.policy, figure.name)
        .replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

/// A counter's name without its `_total`.
fn counter_stem(figure: &Figure) -> String {
    name(figure).trim_end_matches("_total").to_owned()
}

fn gauge_name(figure: &Figure, counters: &BTreeSet<String>) -> String {
    let mut name = name(figure);
    while counters.contains(&name) || RESERVED.iter().any(|ending| name.ends_with(ending)) {
        name.push_str("_value");
    }
    name
}

/// Help that needs no escapes, which differ between Prometheus's text formats.
fn plain(help: &str) -> String {
    help.replace(char::is_control, " ")
        .replace('\\', "/")
        .replace('"', "'")
}
