//! How long a worker waits for its sink: `retry_after`, pauses and shutdowns.

use std::time::Duration;

use ringpool::policy::Backoff;
use ringpool::{Batch, Failure, Loss, Options};

use crate::rig::{HOUR, Rig, counts, ms, single};

fn steady(most: usize) -> Batch {
    Batch::new(most).backoff(Backoff::fixed(ms(400)))
}

fn ask_to_wait(rig: &Rig, wait: Duration) {
    rig.answer(move |_| Err(Failure::retry_after(wait, "429")));
}

#[test]
fn the_next_call_waits_for_the_longer_of_the_sinks_time_and_the_back_off() {
    for (wait, next) in [(5000, 5000), (100, 400), (0, 400)] {
        let rig = Rig::new();
        let pool = rig.pool(steady(2));
        ask_to_wait(&rig, ms(wait));
        rig.submit(&pool, 0..3);
        rig.come_up();
        assert!(pool.flush(HOUR));
        assert_eq!(rig.times(), [0, next, next]);
        assert_eq!(rig.written.items(), [0, 1, 2]);
        assert_eq!((rig.errors.len(), rig.panics.len()), (1, 0));
    }
}

#[test]
fn nothing_brings_a_call_before_the_sinks_time() {
    let rig = Rig::new();
    let pool = rig.build(single().priorities(2), steady(2));
    ask_to_wait(&rig, ms(5000));
    rig.submit(&pool, 0..2);
    rig.come_up();
    assert!(!pool.flush(ms(1000)));
    pool.pause();
    pool.resume();
    assert_eq!(pool.drain(), [0, 1]);
    pool.submit_with(2, Options::new().priority(1)).unwrap();
    rig.driver.advance(ms(1000));
    drop(pool);
    assert_eq!(rig.calls.items()[1..], [(5000, vec![2])]);
}

#[test]
fn the_sinks_time_outlasts_a_batch_that_is_given_up() {
    let rig = Rig::new();
    let pool = rig.pool(steady(1).retry_for(ms(1000)));
    ask_to_wait(&rig, ms(5000));
    rig.submit(&pool, 0..2);
    rig.come_up();
    assert!(pool.flush(HOUR));
    assert_eq!(rig.calls.items(), [(0, vec![0]), (5000, vec![1])]);
    assert_eq!(rig.lost.items(), [(0, Loss::SinkDown)]);
    assert_eq!(counts(&pool.stats()).1, 1);
}

#[test]
fn a_shutdown_waits_for_the_sinks_time_if_that_is_within_30_seconds() {
    let rig = Rig::new();
    let pool = rig.pool(steady(2));
    ask_to_wait(&rig, ms(40_000));
    rig.submit(&pool, 0..3);
    rig.come_up();
    rig.driver.advance(ms(10_000));
    drop(pool);
    assert_eq!(rig.times(), [0, 40_000, 40_000]);
    assert_eq!(rig.written.items(), [0, 1, 2]);
}

#[test]
fn a_shutdown_does_not_wait_out_a_longer_time_and_reports_every_task() {
    for wait in [ms(30_001), HOUR, Duration::MAX] {
        for batch in [steady(2), steady(2).retry_for(Duration::MAX)] {
            let rig = Rig::new();
            let pool = rig.pool(batch);
            ask_to_wait(&rig, wait);
            rig.submit(&pool, 0..5);
            let remote = pool.remote();
            drop(pool);
            assert!(rig.driver.elapsed() <= ms(30_000));
            assert_eq!(rig.calls.len(), 1);
            assert_eq!(
                rig.lost.items(),
                [0, 1, 2, 3, 4].map(|task| (task, Loss::SinkDown))
            );
            assert_eq!(counts(&remote.stats()), (0, 0, 7, 2));
        }
    }
}

#[test]
fn a_sink_that_keeps_naming_short_times_cannot_hold_up_a_shutdown() {
    let rig = Rig::new();
    let pool = rig.pool(steady(1));
    ask_to_wait(&rig, ms(20_000));
    rig.submit(&pool, 0..50);
    drop(pool);
    assert_eq!((rig.times(), rig.lost.len()), (vec![0, 20_000], 50));
}

#[test]
fn time_spent_paused_does_not_use_up_retry_for() {
    let rig = Rig::new();
    let pool = rig.pool(steady(1).retry_for(ms(1000)));
    rig.go_down();
    rig.submit(&pool, [0]);
    rig.driver.advance(ms(100));
    for _ in 0..2 {
        pool.pause();
        rig.driver.advance(ms(30_000));
        pool.resume();
        rig.driver.advance(ms(100));
    }
    rig.driver.advance(HOUR);
    assert_eq!(rig.times(), [0, 30_100, 60_200, 60_600, 61_000]);
    assert_eq!(rig.lost.items(), [(0, Loss::SinkDown)]);
}

#[test]
fn by_default_every_task_arrives_in_order_after_a_long_outage() {
    let rig = Rig::new();
    let pool = rig.pool(Batch::new(4));
    rig.go_down();
    rig.submit(&pool, 0..20);
    assert!(!pool.flush(ms(120_000)));
    rig.come_up();
    assert!(pool.flush(ms(5000)));
    assert_eq!(
        (rig.written.items(), rig.lost.len()),
        (Vec::from_iter(0..20), 0)
    );
}

#[test]
fn a_task_expires_during_an_outage_and_the_rest_of_its_batch_arrives() {
    let rig = Rig::new();
    let pool = rig.build(single().deadlines(true), steady(3));
    rig.go_down();
    pool.submit(0).unwrap();
    let soon = Options::new().deadline(rig.driver.now() + ms(50));
    pool.submit_with(1, soon).unwrap();
    rig.submit(&pool, [2]);
    rig.driver.advance(ms(20_000));
    assert_eq!(rig.lost.items(), [(1, Loss::Expired)]);
    rig.come_up();
    assert!(pool.flush(HOUR));
    assert_eq!(rig.written.items(), [0, 2]);
}
