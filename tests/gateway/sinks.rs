//! A sink under a rate limit, with periodic tasks.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use ringpool::{Batch, Builder, Driver, Failure, Options, Pool};

use crate::common::{Log, assert_ledger};
use crate::recorder::{HOUR, MS, SECOND, level, single};

/// The millisecond of each call, and its batch.
type Calls = Log<(u128, Vec<u32>)>;

/// A pool whose sink is down for its first `failures` calls.
fn build(
    builder: Builder<u32>,
    batch: Batch,
    failures: usize,
    start: Instant,
) -> (Pool<u32>, Calls) {
    let (calls, made) = (Log::new(), Arc::new(AtomicUsize::new(0)));
    let log = calls.clone();
    let pool = builder.build_batched(batch, move |_| {
        let (log, made) = (log.clone(), Arc::clone(&made));
        move |tasks: &[u32]| {
            log.push(((ringpool::now() - start).as_millis(), tasks.to_vec()));
            match made.fetch_add(1, Relaxed) < failures {
                true => Err(Failure::retry("down")),
                false => Ok(()),
            }
        }
    });
    (pool.unwrap(), calls)
}

fn batched(builder: Builder<u32>, batch: Batch, failures: usize) -> (Driver, Pool<u32>, Calls) {
    let driver = Driver::new();
    let (pool, calls) = build(builder.driver(&driver), batch, failures, driver.now());
    (driver, pool, calls)
}

fn fill(pool: &Pool<u32>, tasks: std::ops::Range<u32>) {
    pool.submit_from(&mut tasks.collect()).unwrap();
}

#[test]
fn a_batch_is_cut_to_the_budget_and_the_rest_stay_queued() {
    let (driver, pool, calls) = batched(single(64).rate_limit(5, SECOND), Batch::new(3), 0);
    fill(&pool, 0..9);
    driver.advance(MS);
    assert_eq!((pool.stats().queued, pool.stats().running), (4, 0));
    drop(pool);
    let expected = [
        (0, vec![0, 1, 2]),
        (0, vec![3, 4]),
        (1000, vec![5, 6, 7]),
        (1000, vec![8]),
    ];
    assert_eq!(calls.items(), expected);
}

#[test]
fn retries_and_several_workers_stay_within_the_limit() {
    for (workers, linger) in [(1, 0), (3, 0), (3, 50)] {
        let builder = single(64).workers(workers).rate_limit(7, SECOND);
        let (_driver, pool, calls) = batched(builder, Batch::new(4).linger(linger * MS), 3);
        fill(&pool, 0..30);
        assert!(pool.flush(HOUR));
        let calls = calls.items();
        for (start, _) in &calls {
            let within = calls
                .iter()
                .filter(|call| (*start..start + 1000).contains(&call.0));
            let tasks: usize = within.map(|call| call.1.len()).sum();
            assert!(tasks <= 7, "{calls:?}");
        }
        assert_eq!(pool.stats().completed, 30);
        assert_ledger(&pool.stats());
    }
}

#[test]
fn a_cancel_passes_a_throttled_batch_and_a_closed_level_empties_it() {
    let builder = single(64).priorities(2).rate_limit(2, SECOND);
    let (driver, pool, calls) = batched(builder, Batch::new(8), 1);
    fill(&pool, 0..4);
    driver.advance(500 * MS);
    pool.submit_with(9, level(1)).unwrap();
    driver.advance(SECOND);
    assert_eq!(calls.items(), [(0, vec![0, 1]), (1000, vec![9, 0])]);
    assert_eq!(pool.close_level(0), [1, 2, 3]);
    assert!(pool.flush(MS));
    assert_ledger(&pool.stats());
}

#[test]
fn an_outage_gathers_no_heartbeats() {
    let (driver, pool, calls) = batched(single(64).delays(true), Batch::new(8), usize::MAX);
    let _beat = pool.every(SECOND, Options::new(), || 7).unwrap();
    driver.advance(60 * SECOND);
    assert!(calls.len() > 5);
    assert_eq!(pool.shutdown_now(), [7]);
}

#[test]
fn on_threads_a_feed_s_batches_keep_to_the_limit() {
    let builder = single(8).rate_limit(10, 50 * MS);
    let (pool, calls) = build(builder, Batch::new(4), 0, Instant::now());
    let mut feed = pool.feed(64).unwrap();
    feed.submit_from(&mut (0..40).collect()).unwrap();
    drop(pool);
    let mut sent = Vec::new();
    for (time, tasks) in calls.items() {
        sent.extend(tasks);
        assert!(sent.len() as u128 <= 10 * (time / 50 + 1), "at {time} ms");
    }
    assert_eq!(sent, Vec::from_iter(0..40));
}
