//! The series that tell of bytes, conflation, feeds, pauses, refusals and hangs.

use std::time::{Duration, Instant};

use ringpool::policy::DiscardOldest;
use ringpool::{Batch, Driver, Failure, Handler, Loss, Pool, Remote};

use crate::common::{Latch, Log, wait_until};
use crate::exposition::Scrape;
use crate::ledger::metrics_of;

fn get(pool: &Remote, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
    Scrape::of(&metrics_of([pool.clone()])).get(name, pool.name(), labels)
}

#[test]
fn queued_bytes_and_each_reason_to_refuse_are_exported() {
    let builder = Pool::single("log", 8).max_bytes(100, |&bytes| bytes as usize);
    let pool = builder.build_with(|_| drop::<u32>).unwrap();
    let remote = pool.remote();
    assert_eq!(get(&remote, "paused", &[]), Some(0.0));
    pool.pause();
    for bytes in [30, 40, 50, 50, 101, 101, 101] {
        drop(pool.submit(bytes));
    }
    let gauges = [
        "queue_bytes",
        "queue_max_bytes",
        "paused",
        "tasks_rejected_total",
    ];
    assert_eq!(
        gauges.map(|name| get(&remote, name, &[])),
        [70.0, 100.0, 1.0, 5.0].map(Some)
    );
    let refused = ["capacity-saturated", "task-too-large", "executor-closing"]
        .map(|reason| get(&remote, "rejections_total", &[("reason", reason)]));
    assert_eq!(refused, [2.0, 3.0, 0.0].map(Some));
}

#[test]
fn a_feeds_tasks_are_in_the_depth_and_not_in_the_capacity() {
    let pool = Pool::single("quotes", 4)
        .build_with(|_| drop::<u32>)
        .unwrap();
    let mut feed = pool.feed(16).unwrap();
    pool.pause();
    pool.submit(0).unwrap();
    (0..9).for_each(|n| feed.try_submit(n).unwrap());
    let found = [
        "queue_depth",
        "queue_capacity",
        "feed_depth",
        "feed_capacity",
    ]
    .map(|name| get(&pool.remote(), name, &[]));
    assert_eq!(found, [10.0, 4.0, 9.0, 16.0].map(Some));
    assert_eq!(get(&pool.remote(), "queue_bytes", &[]), None);
}

#[test]
fn a_superseded_task_is_lost_under_its_own_reason_alone() {
    let builder = Pool::single("quotes", 4).conflate(1, |_| Some(0));
    let pool = builder
        .start_paused(true)
        .build_with(|_| drop::<u32>)
        .unwrap();
    (0..=20).for_each(|n| drop(pool.submit(n)));
    let lost = |reason| get(&pool, "tasks_lost_total", &[("reason", reason)]);
    assert_eq!(["superseded", "evicted"].map(lost), [20.0, 0.0].map(Some));
    assert_eq!(get(&pool, "tasks_superseded_total", &[]), Some(20.0));
}

#[test]
fn every_loss_of_a_long_outage_is_in_the_series_and_none_is_a_panic() {
    let (driver, heard) = (Driver::new(), Log::new());
    let hear = heard.clone();
    let builder = Pool::single("log", 100)
        .policy(DiscardOldest)
        .driver(&driver);
    let builder = builder.on_loss(move |_, why| hear.push(why));
    let batch = Batch::new(50).retry_for(Duration::from_secs(30));
    let pool = builder.build_batched(batch, |_| |_: &[u32]| Err(Failure::retry("503")));
    let pool = pool.unwrap();
    for second in 0..16 * 60 {
        (0..10).for_each(|_| _ = pool.submit(second).unwrap());
        driver.advance(Duration::from_secs(1));
    }
    let heard = heard.items();
    let reasons = [Loss::SinkDown, Loss::Evicted];
    assert!(heard.iter().all(|why| reasons.contains(why)));
    for why in reasons {
        let count = heard.iter().filter(|heard| **heard == why).count();
        assert!(count > 1000, "{why}: {count}");
        let exported = get(&pool, "tasks_lost_total", &[("reason", why.as_str())]);
        assert_eq!(exported, Some(count as f64), "{why}");
    }
    let found = ["sinks_down", "tasks_panicked_total", "hook_panics_total"];
    assert_eq!(
        found.map(|name| get(&pool, name, &[])),
        [1.0, 0.0, 0.0].map(Some)
    );
    assert!(get(&pool, "tasks_failed_total", &[]) > Some(1000.0));
}

#[test]
fn a_rate_limit_its_hold_and_a_closed_level_are_exported() {
    let driver = Driver::new();
    let builder = Pool::single("orders", 64).priorities(3).driver(&driver);
    let builder = builder.rate_limit(5, Duration::from_secs(2));
    let pool = builder.build_with(|_| drop::<u32>).unwrap();
    (0..20).for_each(|n| _ = pool.submit(n).unwrap());
    driver.advance(Duration::from_secs(60));
    assert_eq!(pool.close_level(2), [0; 0]);
    let found = [
        "rate_limit_per_second",
        "throttled_seconds_total",
        "closed_levels",
    ];
    assert_eq!(
        found.map(|name| get(&pool, name, &[])),
        [2.5, 6.0, 1.0].map(Some)
    );
}

#[test]
fn sampled_latency_fills_the_histograms_from_the_queue_and_from_feeds() {
    let driver = Driver::new();
    let builder = Pool::single("quotes", 1000).sample_latency(10);
    let pool = builder.driver(&driver).build_with(|_| drop::<u32>).unwrap();
    let count = |name| get(&pool.remote(), name, &[]).unwrap();
    assert_eq!(count("task_wait_seconds_count"), 0.0);
    (0..1000).for_each(|n| _ = pool.submit(n).unwrap());
    driver.run_until_idle();
    let from_queue = count("task_wait_seconds_count");
    let mut feed = pool.feed(1000).unwrap();
    (0..1000).for_each(|n| feed.try_submit(n).unwrap());
    driver.run_until_idle();
    let all = count("task_wait_seconds_count");
    assert_eq!(count("task_run_seconds_count"), all);
    for sampled in [from_queue, all - from_queue] {
        assert!((99.0..=101.0).contains(&sampled), "{sampled}");
    }
}

#[test]
fn a_hang_between_tasks_shows_though_nothing_is_running() {
    struct Sink(Latch);
    impl Handler<u32> for Sink {
        fn handle(&mut self, _: u32) {}
        fn end_of_batch(&mut self) {
            self.0.wait();
        }
    }
    let latch = Latch::default();
    let pool = Pool::single("sink", 4).build_with_handler(Sink(latch.clone()));
    let pool = pool.unwrap();
    let gauge = |name| get(&pool.remote(), name, &[]).unwrap();
    pool.submit(1).unwrap();
    wait_until("it hangs", || {
        pool.stats().completed == 1 && gauge("workers_in_other_call") == 1.0
    });
    let calls = gauge("handler_calls");
    pool.submit(2).unwrap();
    let found = ["tasks_running", "workers_in_other_call", "handler_calls"].map(gauge);
    latch.open();
    assert_eq!(found, [0.0, 1.0, calls]);
    wait_until("it goes on", || {
        gauge("workers_in_other_call") == 0.0 && gauge("handler_calls") > calls
    });
}

#[test]
fn a_batch_keeps_one_worker_busy_for_as_long_as_its_call() {
    let latch = Latch::default();
    let held = latch.clone();
    let batch = Batch::new(500).linger(Duration::MAX);
    let pool = Pool::single("log", 500).build_batched(batch, move |_| {
        let held = held.clone();
        move |_: &[u32]| {
            held.wait();
            Ok(())
        }
    });
    let pool = pool.unwrap();
    let gauge = |name| get(&pool.remote(), name, &[]).unwrap();
    let start = Instant::now();
    (0..500).for_each(|n| _ = pool.submit(n).unwrap());
    wait_until("the call is long", || gauge("longest_call_seconds") > 0.02);
    assert!(gauge("longest_call_seconds") <= start.elapsed().as_secs_f64());
    let found = ["tasks_running", "workers_busy", "workers_in_other_call"].map(gauge);
    latch.open();
    assert_eq!(found, [500.0, 1.0, 0.0]);
    wait_until("it ends", || {
        gauge("workers_busy") + gauge("longest_call_seconds") == 0.0
    });
}
