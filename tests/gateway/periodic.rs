//! `every`.

use std::sync::Arc;
use std::time::Duration;

use ringpool::{Builder, Driver, Loss, Options, Periodic, Submitter};

use crate::common::{PATIENCE, assert_ledger, wait_until};
use crate::recorder::{Call, HOUR, MS, Recorder, Rig, SECOND, assert_names, level, single};
use crate::timed::Timed;

fn scheduled(capacity: usize) -> Builder<u32> {
    single(capacity).priorities(2).delays(true)
}

/// Urgent tasks, numbered from 100.
fn beat(pool: &Submitter<u32>, period: Duration) -> Periodic {
    let mut numbers = 100..;
    let make = move || numbers.next().unwrap();
    pool.every(period, level(1), make).unwrap()
}

#[test]
fn each_keeps_its_own_schedule_until_it_is_dropped() {
    let pool = Timed::driven(scheduled(8));
    let fast = beat(&pool, 300 * MS);
    let _slow = pool.every(SECOND, Options::new(), || 7).unwrap();
    pool.driver.advance(1100 * MS);
    drop(fast);
    pool.driver.advance(SECOND);
    let began = [(100, 300), (101, 600), (102, 900), (7, 1000), (7, 2000)];
    assert_eq!(pool.began(), began);
    assert_eq!(pool.stats().submitted, 5);
    assert_ledger(&pool.stats());
}

#[test]
fn a_slow_task_causes_no_drift() {
    let driver = Driver::new();
    let pool = Timed::with(scheduled(8), Some(&driver), Recorder::on(&driver));
    let _beat = beat(&pool, 1500 * MS);
    driver.advance(1500 * SECOND);
    assert_eq!(pool.began().last(), Some(&(1099, 1_500_000)));
}

#[test]
fn at_most_one_waits_and_missed_periods_are_not_made_up() {
    let pool = Timed::driven(scheduled(8).start_paused(true));
    let _beat = beat(&pool, SECOND);
    pool.driver.advance(10_500 * MS);
    assert_eq!(pool.stats().queued, 1);
    pool.resume();
    pool.driver.advance(SECOND);
    assert_eq!(pool.began(), [(100, 10_500), (101, 11_000)]);
}

#[test]
fn it_shares_the_throttle_at_its_own_priority() {
    let pool = Timed::driven(scheduled(8).rate_limit(2, SECOND));
    let _beat = beat(&pool, 700 * MS);
    pool.fill(0..4);
    pool.driver.advance(2 * SECOND);
    let began = [
        (0, 0),
        (1, 0),
        (100, 1000),
        (2, 1000),
        (101, 2000),
        (3, 2000),
    ];
    assert_eq!(pool.began(), began);
}

#[test]
fn it_goes_on_after_a_drain_a_closed_level_and_an_expiry() {
    let pool = Timed::driven(scheduled(8).start_paused(true).max_wait(100 * MS));
    let _beat = beat(&pool, SECOND);
    pool.driver.advance(SECOND);
    assert_eq!(pool.drain(), [100]);
    pool.driver.advance(SECOND);
    assert_eq!(pool.close_level(1), [101]);
    pool.driver.advance(5 * SECOND);
    pool.open_level(1);
    pool.driver.advance(1500 * MS);
    pool.resume();
    pool.driver.advance(SECOND);
    assert_eq!(pool.lost.items(), [(102, Loss::Expired)]);
    assert_eq!(pool.began(), [(103, 9000)]);
}

#[test]
fn in_a_full_pool_it_waits_for_room_or_is_reported() {
    let pool = Timed::driven(scheduled(1).start_paused(true));
    pool.fill([0]);
    let _beat = beat(&pool, SECOND);
    pool.driver.advance(3500 * MS);
    pool.resume();
    pool.driver.advance(MS);
    assert_eq!(pool.began(), [(0, 3500), (100, 3500)]);

    pool.pause();
    pool.fill([1]);
    pool.driver.advance(SECOND);
    assert_eq!(pool.shutdown_now(), [1]);
    assert!(pool.await_termination(MS));
    assert_eq!(pool.lost.items(), [(101, Loss::Closing)]);
}

#[test]
fn a_future_one_takes_no_room_and_holds_up_no_flush_and_no_shutdown() {
    let pool = Rig::threaded(scheduled(1), Recorder::new());
    let state = Arc::new(());
    let _beats = [HOUR, Duration::MAX].map(|period| {
        let held = Arc::clone(&state);
        let make = move || Arc::strong_count(&held) as u32;
        pool.every(period, level(0), make).unwrap()
    });
    pool.fill([0]);
    assert!(pool.flush(PATIENCE));
    assert_eq!(pool.finish(), [0]);
    assert_eq!((pool.lost.len(), Arc::strong_count(&state)), (0, 1));
}

#[test]
fn on_threads_none_comes_early_and_a_panic_costs_one_period() {
    let pool = Timed::with(scheduled(8), None, Recorder::new());
    let mut made = 0;
    let make = move || {
        made += 1;
        assert_ne!(made, 2, "no heartbeat");
        made
    };
    let _beat = pool.every(5 * MS, level(0), make).unwrap();
    wait_until("five have run", || pool.began().len() >= 5);
    let began = pool.began();
    assert!(began.iter().all(|&(n, time)| time >= 5 * u128::from(n)));
    assert_eq!((began[1].0, pool.stats().hook_panics), (3, 1));
}

#[test]
fn on_threads_the_shortest_period_still_gets_into_a_pool_that_was_full() {
    let pool = Rig::threaded(scheduled(1).start_paused(true), Recorder::new());
    pool.fill([0]);
    let made = Arc::new(());
    let mut token = Some(Arc::clone(&made));
    let make = move || token.take().map_or(2, |_| 1);
    let _beat = pool.every(Duration::from_nanos(1), level(0), make).unwrap();
    wait_until("one has been made", || Arc::strong_count(&made) == 1);
    pool.resume();
    wait_until("it has run", || pool.handler.count(Call::Handle(1)) == 1);
}

#[test]
fn a_bad_schedule_is_an_error_that_names_it() {
    let pool = Rig::driven(scheduled(8));
    let every = |period, options| pool.every(period, options, || 0);
    assert_names(every(Duration::ZERO, level(0)), &["every", "period"]);
    assert_names(every(SECOND, level(2)), &["level 2", "priorities"]);
    assert_names(every(SECOND, level(0).deadline(pool.now())), &["deadline"]);
    assert_names(
        Rig::driven(single(8)).every(SECOND, level(0), || 0),
        &["delays"],
    );
    pool.shutdown();
    assert_names(every(SECOND, level(0)), &["shut down"]);
}
