//! Each metric has the value that the pool gives.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use ringpool::policy::{Pending, Policy, Verdict};
use ringpool::prometheus::Metrics;
use ringpool::{Executor, Job, Options, Pool, Remote};

use crate::common::{Latch, PATIENCE, wait_until};
use crate::exposition::Scrape;

pub(crate) fn metrics_of(pools: impl IntoIterator<Item = Remote>) -> Metrics {
    let metrics = Metrics::new();
    for pool in pools {
        metrics.add(pool).unwrap();
    }
    metrics
}

/// Gives each task that finds the pool full the ending that its priority selects.
struct ByPriority(ringpool::Submitter<Job>);

impl Policy<Job> for ByPriority {
    fn on_full<'a>(&self, task: Pending<'a, Job>) -> Verdict<'a, Job> {
        match task.options().get_priority() {
            1 => task.run(Job::run),
            2 => task.discard(),
            3 => task.forward(&self.0),
            4 => task.defer(|_| Ok(())),
            5 => task.evict_oldest(),
            _ => Err(task),
        }
    }
}

#[test]
fn every_counter_of_the_ledger_is_exported_under_its_own_name() {
    let other: Executor = Pool::fixed("other", 1, 100).build().unwrap();
    let builder = Pool::fixed("io", 1, 40).priorities(6).deadlines(true);
    let pool = builder
        .policy(ByPriority(other.submitter()))
        .build()
        .unwrap();
    let submit = |times, options: Options, task: fn()| {
        for _ in 0..times {
            drop(pool.submit_with(Job::new(task), options));
        }
    };
    // A different number of each, so that two metrics cannot be swapped unseen.
    submit(7, Options::new(), || {
        std::panic::resume_unwind(Box::new(()))
    });
    submit(8, Options::new().deadline(Instant::now()), || ());
    submit(9, Options::new(), || ());
    assert!(pool.flush(PATIENCE));
    let hold = || {
        let latch = Latch::default();
        let held = latch.clone();
        pool.execute(move || held.wait()).unwrap();
        wait_until("it starts", || pool.remote().workers()[0].busy);
        latch
    };
    let latch = hold();
    (0..12).for_each(|_| assert!(pool.spawn(|| ()).unwrap().cancel()));
    latch.open();
    assert!(pool.flush(PATIENCE));
    let latch = hold();
    submit(40, Options::new(), || ());
    for priority in 0..6 {
        submit(priority + 1, Options::new().priority(priority), || ());
    }
    drop(pool.shutdown_now());
    latch.open();
    assert!(pool.await_termination(PATIENCE));

    let scrape = Scrape::of(&metrics_of([pool.remote()]));
    let mut nonzero = std::collections::BTreeSet::new();
    for (field, count) in pool.stats().counters() {
        let found = [
            scrape.get(&format!("tasks_{field}_total"), "io", &[]),
            match field {
                "saturated" => scrape.get("saturations_total", "io", &[]),
                _ => scrape.get(&format!("{field}_total"), "io", &[]),
            },
        ];
        let found: Vec<f64> = found.into_iter().flatten().collect();
        assert_eq!(found, [count as f64], "{field}");
        assert!(count == 0 || nonzero.insert(count), "{field} is not unique");
    }
    let lost = |reason| scrape.get("tasks_lost_total", "io", &[("reason", reason)]);
    assert_eq!(
        ["discarded", "evicted", "expired", "sink-down"].map(lost),
        [3.0, 6.0, 8.0, 0.0].map(Some)
    );
    assert_eq!(nonzero.len(), 14, "{:#?}", pool.stats());
}

#[test]
fn gauges_are_read_at_each_scrape() {
    let pool: Executor = Pool::builder("io")
        .core(1)
        .max(3)
        .capacity(5)
        .build()
        .unwrap();
    let metrics = metrics_of([pool.remote()]);
    let get = |name| Scrape::of(&metrics).get(name, "io", &[]);
    let state = |state| Scrape::of(&metrics).get("state", "io", &[("state", state)]);
    let now = || {
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap()
            .as_secs_f64()
    };
    assert_eq!(get("queue_depth"), Some(0.0));
    assert_eq!(get("queue_capacity"), Some(5.0));
    assert_eq!(get("last_saturation_timestamp_seconds"), None);

    let latch = Latch::default();
    wait_until("the pool is full", || {
        let latch = latch.clone();
        pool.execute(move || latch.wait()).is_err() && get("tasks_running") == Some(3.0)
    });
    wait_until("the queue is full", || pool.execute(|| ()).is_err());
    pool.resize(1, 2).unwrap();
    for (name, expected) in [
        ("workers", 3.0),
        ("workers_core", 1.0),
        ("workers_max", 2.0),
        ("queue_depth", 5.0),
        ("last_saturation_queue_depth", 5.0),
    ] {
        assert_eq!(get(name), Some(expected), "{name}");
    }
    let age = now() - get("last_saturation_timestamp_seconds").unwrap();
    assert!(age.abs() < PATIENCE.as_secs_f64(), "{age}");

    assert_eq!(state("running"), Some(1.0));
    pool.shutdown();
    assert_eq!(
        [state("running"), state("shutdown")],
        [Some(0.0), Some(1.0)]
    );
    latch.open();
    drop(pool);
    assert_eq!(state("terminated"), Some(1.0));
    assert_eq!(
        [get("workers"), get("workers_largest")],
        [Some(0.0), Some(3.0)]
    );
}

#[test]
fn what_a_pool_does_not_have_is_absent_and_not_zero() {
    let plain: Executor = Pool::builder("plain").unbounded().build().unwrap();
    let timed = Pool::cached("timed", 1)
        .record_latency(true)
        .build()
        .unwrap();
    let scrape = Scrape::of(&metrics_of([plain.remote(), timed.remote()]));
    for name in [
        "queue_capacity",
        "task_wait_seconds_count",
        "task_run_seconds_count",
    ] {
        assert_eq!(scrape.get(name, "plain", &[]), None, "{name}");
        assert_eq!(scrape.get(name, "timed", &[]), Some(0.0), "{name}");
    }
    assert_eq!(Metrics::new().render(), "");
}

#[test]
fn a_stall_shows_in_the_wait_of_every_task_that_it_held_up() {
    let pool = Pool::single("io", 64).record_latency(true).build().unwrap();
    let metrics = metrics_of([pool.remote()]);
    let latch = Latch::default();
    let held = latch.clone();
    pool.execute(move || held.wait()).unwrap();
    wait_until("its wait is recorded", || {
        pool.latency().wait().count() == 1
    });
    let waits_over_100_ms = || {
        let scrape = Scrape::of(&metrics);
        let at_most = |le| scrape.get("task_wait_seconds_bucket", "io", &[("le", le)]);
        at_most("+Inf").unwrap() - at_most("0.1").unwrap()
    };
    let before = waits_over_100_ms();

    (0..20).for_each(|_| drop(pool.execute(|| ())));
    let queued_at = Instant::now();
    wait_until("the stall is long enough", || {
        queued_at.elapsed() > Duration::from_millis(102)
    });
    latch.open();
    assert!(pool.flush(PATIENCE));
    assert_eq!(waits_over_100_ms() - before, 20.0);
}

#[test]
fn histograms_are_cumulative_and_in_seconds() {
    let pool = Pool::single("io", 64).record_latency(true).build().unwrap();
    for millis in [0, 0, 1, 3, 6, 11] {
        let work = move || std::thread::sleep(Duration::from_millis(millis));
        pool.execute(work).unwrap();
    }
    assert!(pool.flush(PATIENCE));
    let scrape = Scrape::of(&metrics_of([pool.remote()]));
    let latency = pool.latency();
    for (name, times) in [("wait", latency.wait()), ("run", latency.run())] {
        let name = format!("task_{name}_seconds");
        let get = |part| scrape.get(&format!("{name}_{part}"), "io", &[]);
        assert_eq!(get("count"), Some(6.0));
        assert_eq!(get("sum"), Some(times.sum().as_secs_f64()));
        let bucket = format!("ringpool_{name}_bucket");
        let mut bounds = Vec::new();
        for ((_, labels), &count) in scrape.series.iter().filter(|(key, _)| key.0 == bucket) {
            let bound: f64 = labels["le"].parse().unwrap();
            let limit = Duration::try_from_secs_f64(bound).unwrap_or(Duration::MAX);
            assert_eq!(count, times.count_at_most(limit) as f64, "{name} {bound}");
            bounds.push(bound);
        }
        bounds.sort_by(f64::total_cmp);
        assert_eq!(bounds[..4], [1e-6, 2.5e-6, 5e-6, 1e-5]);
        assert_eq!(bounds[22..], [25.0, 50.0, 100.0, f64::INFINITY]);
    }
}
