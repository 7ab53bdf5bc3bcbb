//! The manual's recipe for the `metrics` crate.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use ringpool::policy::Sample;
use ringpool::{Driver, Pool};

use crate::exposition::Scrape;
use crate::ledger::metrics_of;
use crate::ops::MANUAL;

include!("publish.rs");

#[derive(Default)]
struct Cells(Mutex<HashMap<Key, Arc<AtomicU64>>>);

impl Cells {
    fn cell(&self, key: &Key) -> Arc<AtomicU64> {
        Arc::clone(self.0.lock().unwrap().entry(key.clone()).or_default())
    }

    fn values(self, value: fn(u64) -> f64) -> impl Iterator<Item = (Id, f64)> {
        let cells = self.0.into_inner().unwrap().into_iter();
        cells.map(move |(key, cell)| {
            let labels = key
                .labels()
                .map(|label| (label.key().into(), label.value().into()));
            (
                id(key.name().into(), labels.collect()),
                value(cell.load(Relaxed)),
            )
        })
    }
}

type Id = (String, BTreeMap<String, String>);

/// Prometheus reads a bucket's bound as a number, however it is written.
fn id(name: String, mut labels: BTreeMap<String, String>) -> Id {
    if let Some(bound) = labels.get_mut("le").filter(|bound| *bound != "+Inf") {
        *bound = bound.parse::<f64>().unwrap().to_string();
    }
    (name, labels)
}

#[derive(Default)]
struct Recorded {
    counters: Cells,
    gauges: Cells,
}

impl Recorder for Recorded {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.counters.cell(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.gauges.cell(key))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[test]
fn the_recipe_publishes_what_the_exporter_serves() {
    assert!(MANUAL.contains(include_str!("publish.rs")));

    let driver = Driver::new();
    let builder = Pool::single("io", 64).record_latency(true).driver(&driver);
    let pool = builder.policy(Sample::one_in(2)).build().unwrap();
    let recorded = Recorded::default();
    for round in 1..=2 {
        for millis in 0..10 {
            let clock = driver.clone();
            pool.execute(move || clock.spend(Duration::from_millis(millis)))
                .unwrap();
        }
        driver.advance(Duration::from_millis(20 * round));
        metrics::with_local_recorder(&recorded, || publish(&[pool.remote()]));
    }

    let counters = recorded.counters.values(|count| count as f64);
    let published: BTreeMap<_, _> = counters
        .chain(recorded.gauges.values(f64::from_bits))
        .collect();
    let scrape = Scrape::of(&metrics_of([pool.remote()]));
    assert_eq!(scrape.get("tasks_submitted_total", "io", &[]), Some(20.0));
    let served = scrape
        .series
        .into_iter()
        .map(|((name, labels), value)| (id(name, labels), value));
    assert_eq!(published, served.collect());
}
