//! The metrics that policies report. A user's policy may report any text, and one bad line fails
//! the whole scrape, so names and help are made valid here.

use std::collections::{BTreeMap, BTreeSet};

use super::family::{Family, Series, Value};
use crate::Remote;
use crate::policy::{Figure, FigureKind};

/// Endings that mean a counter or a histogram to Prometheus.
const RESERVED: [&str; 5] = ["_total", "_created", "_count", "_sum", "_bucket"];

pub(super) fn families(pools: &[Remote]) -> impl Iterator<Item = Family> {
    let reports: Vec<Vec<Figure>> = pools.iter().map(Remote::figures).collect();
    let counters: BTreeSet<String> = reports
        .iter()
        .flatten()
        .filter(|figure| figure.kind == FigureKind::Counter)
        .map(counter_name)
        .collect();

    let mut families = BTreeMap::new();
    for (pool, report) in pools.iter().zip(&reports) {
        let mut seen = BTreeMap::new();
        for figure in report {
            let (name, value) = match figure.kind {
                FigureKind::Counter => (counter_name(figure), Value::Counter(figure.value)),
                FigureKind::Gauge => (gauge_name(figure, &counters), Value::Gauge(figure.value)),
            };
            // Tells two policies of one kind apart, by their order in the chain.
            let nth = seen.entry(name.clone()).or_insert(0_usize);
            *nth += 1;
            let family = families.entry(name).or_insert_with_key(|name| Family {
                name: name.clone(),
                help: plain(figure.help),
                series: Vec::new(),
            });
            family
                .series
                .push(Series::new(pool.name(), value).with("nth", nth));
        }
    }
    families.into_values()
}

fn name(figure: &Figure) -> String {
    format!("policy_{}_{}", figure.policy, figure.name)
        .replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

/// The encoder adds `_total`.
fn counter_name(figure: &Figure) -> String {
    name(figure).trim_end_matches("_total").to_owned()
}

fn gauge_name(figure: &Figure, counters: &BTreeSet<String>) -> String {
    let mut name = name(figure);
    while counters.contains(&name) || RESERVED.iter().any(|ending| name.ends_with(ending)) {
        name.push_str("_value");
    }
    name
}

/// Help that needs no escapes: `prometheus-client` adds them in one text format and not the other.
fn plain(help: &str) -> String {
    help.replace(char::is_control, " ")
        .replace('\\', "/")
        .replace('"', "'")
}
