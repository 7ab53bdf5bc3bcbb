//! Metric names, with their types, their labels and the labels' fixed values.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::time::Duration;

use ringpool::policy::{
    Backoff, Block, Breaker, Compose, Degrade, Discard, Forward, Retry, RetryLater, Route, Sample,
};
use ringpool::prometheus::Metrics;
use ringpool::spill::{RedbStore, Spill};
use ringpool::{Job, Pool};

use crate::assert_kept;

/// A scrape of pools that have, between them, every released policy and histogram.
fn scrape() -> String {
    let timed = Pool::single("timed", 4).record_latency(true);
    let timed = timed.build().unwrap();
    let (release, held) = mpsc::channel::<()>();
    timed.execute(move || _ = held.recv()).unwrap();
    // Some gauges appear only once the pool has been full.
    while timed.execute(|| ()).is_ok() {}
    drop(release);
    assert!(timed.flush(Duration::from_secs(30)));

    let backoff = || Backoff::fixed(Duration::ZERO);
    let chain = Breaker::new(0.5, Duration::from_secs(1), Duration::from_secs(1))
        .or(Block::up_to(Duration::ZERO))
        .or(Retry::new(1, backoff()))
        .or(RetryLater::new(1, backoff(), 1))
        .or(Forward::to(&timed))
        .or(Route::when(|_: &Job| true, Discard))
        .or(Degrade::to(0))
        .or(Sample::one_in(2));
    let chained = Pool::single("chained", 4).policy(chain).build().unwrap();

    let directory = tempfile::tempdir().unwrap();
    let store = RedbStore::open(directory.path().join("spill.redb")).unwrap();
    let spilling = Pool::builder("spilling").workers(1).capacity(64);
    let spilling = spilling.policy(Spill::new(store, |id: &u64| *id));
    let spilling = spilling.build_with(|_| |_: u64| ()).unwrap();

    let metrics = Metrics::new();
    for pool in [timed.remote(), chained.remote(), spilling.remote()] {
        metrics.add(pool).unwrap();
    }
    metrics.render()
}

#[test]
fn released_metrics_are_exported() {
    let mut present = BTreeSet::new();
    for line in scrape().lines() {
        if line.starts_with("# TYPE ") {
            present.insert(line.to_owned());
        } else if !line.starts_with('#') {
            let (series, _value) = line.rsplit_once(' ').unwrap();
            let (name, labels) = series.trim_end_matches('}').split_once('{').unwrap();
            for label in labels.split(',') {
                let label = if label.starts_with("pool=") {
                    "pool"
                } else {
                    label
                };
                present.insert(format!("{name} {label}"));
            }
        }
    }
    assert_kept(include_str!("metrics.txt"), &present);
}
