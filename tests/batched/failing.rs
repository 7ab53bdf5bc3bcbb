//! Sinks that fail, in a pool whose policy keeps nothing.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use ringpool::policy::Backoff;
use ringpool::{AfterPanic, Batch, Failure, Loss, State};

use crate::rig::{HOUR, Rig, counts, ms, single};

fn steady(most: usize) -> Batch {
    Batch::new(most)
        .backoff(Backoff::fixed(ms(400)))
        .retry_for(ms(1000))
}

#[test]
fn a_batch_is_retried_whole_and_flush_waits_for_it() {
    let rig = Rig::new();
    let pool = rig.pool(steady(2));
    rig.go_down();
    rig.submit(&pool, 0..3);
    assert!(!pool.flush(ms(500)));
    assert_eq!(counts(&pool.stats()), (2, 0, 4, 4));
    assert!(!pool.remote().workers()[0].in_call);
    rig.come_up();
    assert!(pool.flush(HOUR));
    assert_eq!(rig.times(), [0, 400, 800, 800]);
    assert_eq!(rig.written.items(), [0, 1, 2]);
    assert_eq!(rig.errors.items(), ["down", "down"]);
    assert_eq!((rig.panics.len(), pool.stats().panicked), (0, 0));
    assert_eq!(counts(&pool.stats()), (0, 3, 4, 4));
}

#[test]
fn flush_waits_for_a_retry_when_nothing_is_queued() {
    let rig = Rig::new();
    let pool = rig.pool(steady(2));
    rig.go_down();
    rig.submit(&pool, [0]);
    assert!(!pool.flush(ms(500)));
    assert_eq!(rig.times(), [0, 400]);
}

#[test]
fn each_batch_has_its_own_time_to_be_retried() {
    let rig = Rig::new();
    let pool = rig.pool(steady(1));
    rig.go_down();
    rig.submit(&pool, 0..2);
    rig.driver.advance(HOUR);
    assert_eq!(rig.times(), [0, 400, 800, 1000, 1400, 1800, 2200, 2400]);
    assert_eq!(rig.lost.items(), [(0, Loss::SinkDown), (1, Loss::SinkDown)]);
    assert_eq!(counts(&pool.stats()), (0, 0, 8, 6));
}

#[test]
fn by_default_a_batch_is_retried_until_30_seconds_after_a_shutdown() {
    let rig = Rig::new();
    let pool = rig.pool(Batch::new(1));
    rig.go_down();
    rig.submit(&pool, [0]);
    rig.driver.advance(HOUR);
    assert_eq!(rig.lost.len(), 0);
    drop(pool);
    assert_eq!(rig.lost.items(), [(0, Loss::SinkDown)]);
    let times = rig.times();
    assert_eq!(times.last(), Some(&3_630_000));
    assert!((50..=100).contains(&times[1]), "{times:?}");
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] <= 5000));
}

#[test]
fn a_closing_pool_waits_for_its_sink_only_once() {
    let rig = Rig::new();
    let pool = rig.pool(steady(1));
    rig.go_down();
    rig.submit(&pool, 0..50);
    drop(pool);
    assert_eq!(rig.driver.elapsed(), ms(1000));
    assert_eq!(
        rig.lost.items(),
        Vec::from_iter((0..50).map(|task| (task, Loss::SinkDown)))
    );
}

#[test]
fn a_permanent_failure_costs_only_the_bad_tasks() {
    let rig = Rig::new();
    let pool = rig.pool(Batch::new(64));
    rig.answer(
        |batch| match batch.iter().find(|&&task| task == 5 || task == 40) {
            Some(task) => Err(Failure::permanent(format!("bad {task}"))),
            None => Ok(()),
        },
    );
    rig.submit(&pool, 0..64);
    assert!((rig.written.items().into_iter()).eq((0..64).filter(|task| ![5, 40].contains(task))));
    assert_eq!(
        rig.lost.items(),
        [(5, Loss::Undeliverable), (40, Loss::Undeliverable)]
    );
    assert_eq!(rig.errors.items(), ["bad 5", "bad 40"]);
    assert_eq!(counts(&pool.stats()), (0, 62, 2, 0));
    assert_eq!(rig.calls.len(), 1 + 2 + 5 * 4);
}

#[test]
fn an_outage_in_the_middle_of_a_split_loses_nothing() {
    let rig = Rig::new();
    let pool = rig.pool(steady(4));
    let calls = AtomicU32::new(0);
    rig.answer(move |batch| match calls.fetch_add(1, Relaxed) {
        1 => Err(Failure::retry("down")),
        _ if batch.contains(&3) => Err(Failure::permanent("bad")),
        _ => Ok(()),
    });
    rig.submit(&pool, 0..4);
    assert!(pool.flush(HOUR));
    assert_eq!(rig.written.items(), [0, 1, 2]);
    assert_eq!(counts(&pool.stats()), (0, 3, 3, 2));
}

fn panic_on_2(batch: &[u32]) -> Result<(), Failure> {
    assert!(!batch.contains(&2), "poison");
    Ok(())
}

#[test]
fn a_panic_costs_only_its_task_and_the_sink() {
    let rig = Rig::new();
    let pool = rig.pool(Batch::new(4));
    rig.answer(panic_on_2);
    rig.submit(&pool, 0..4);
    assert_eq!(rig.written.items(), [0, 1, 3]);
    assert_eq!(rig.lost.items(), [(2, Loss::Undeliverable)]);
    assert_eq!(rig.panics.items(), ["poison"; 3]);
    assert_eq!(
        (counts(&pool.stats()), pool.stats().panicked),
        ((0, 3, 0, 0), 1)
    );
}

#[test]
fn a_sink_that_cannot_be_replaced_is_down() {
    let rig = Rig::new();
    let (sinks, made) = (rig.clone(), AtomicU32::new(0));
    let factory = move |_: &_| {
        assert!(
            ![1, 2].contains(&made.fetch_add(1, Relaxed)),
            "no connection"
        );
        sinks.sink()
    };
    let pool = rig
        .watch(single())
        .build_batched(steady(4), factory)
        .unwrap();
    rig.answer(panic_on_2);
    rig.submit(&pool, 0..4);
    assert!(pool.flush(HOUR));
    assert_eq!(
        (rig.written.items(), rig.driver.elapsed()),
        (vec![0, 1, 3], ms(400))
    );
}

#[test]
fn a_panic_that_stops_the_pool_reports_every_task() {
    let rig = Rig::new();
    let pool = rig.build(single().after_panic(AfterPanic::Stop), Batch::new(4));
    rig.answer(panic_on_2);
    rig.submit(&pool, 0..6);
    assert_eq!((pool.state(), rig.calls.len()), (State::Terminated, 1));
    assert_eq!(
        rig.lost.items(),
        [4, 5, 0, 1, 2, 3].map(|task| (task, Loss::Closing))
    );
    let stats = pool.stats();
    assert_eq!(
        (counts(&stats), stats.panicked, stats.abandoned),
        ((0, 0, 0, 0), 0, 6)
    );
}
