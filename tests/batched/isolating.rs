//! `isolate_after`: finding the tasks that a sink will always answer `retry` to.

use std::time::Duration;

use ringpool::policy::Backoff;
use ringpool::{Batch, Failure, Loss, Pool};

use crate::rig::{HOUR, Rig, counts, ms};

fn isolating(most: usize) -> Batch {
    Batch::new(most)
        .backoff(Backoff::fixed(ms(100)))
        .isolate_after(ms(1000))
}

fn choke_on(rig: &Rig, bad: Vec<u32>) {
    rig.answer(
        move |batch| match batch.iter().any(|task| bad.contains(task)) {
            true => Err(Failure::retry("500")),
            false => Ok(()),
        },
    );
}

fn sorted(mut tasks: Vec<u32>) -> Vec<u32> {
    tasks.sort_unstable();
    tasks
}

#[test]
fn by_default_a_batch_is_never_halved() {
    let rig = Rig::new();
    let pool = rig.pool(Batch::new(4));
    choke_on(&rig, vec![2]);
    rig.submit(&pool, 0..8);
    assert!(!pool.flush(HOUR));
    assert!(rig.batches().iter().all(|batch| batch == &[0, 1, 2, 3]));
}

#[test]
fn a_batch_is_halved_only_once_it_has_failed_for_that_long() {
    let rig = Rig::new();
    let pool = rig.pool(isolating(4));
    choke_on(&rig, vec![2]);
    rig.submit(&pool, 0..8);
    assert!(pool.flush(HOUR));
    let first_cut = rig.calls.items().into_iter().find(|call| call.1.len() < 4);
    assert_eq!(first_cut, Some((1100, vec![0, 1])));
}

#[test]
fn wherever_the_bad_tasks_are_they_alone_are_given_up() {
    const TASKS: u32 = 7;
    for most in [1, 2, 3, 7] {
        for set in 1..1_u32 << TASKS {
            let rig = Rig::new();
            let pool = rig.pool(isolating(most));
            // The last task is good, so there is a later one to judge each by.
            let (bad, good): (Vec<_>, Vec<_>) = (0..=TASKS).partition(|task| set >> task & 1 == 1);
            choke_on(&rig, bad.clone());
            rig.submit(&pool, 0..=TASKS);
            assert!(pool.flush(ms(60_000)), "{bad:?} in batches of {most}");
            assert_eq!(rig.written.items(), good, "in batches of {most}");
            let (lost, whys): (Vec<_>, Vec<_>) = rig.lost.items().into_iter().unzip();
            assert_eq!(sorted(lost), bad, "in batches of {most}");
            assert!(whys.iter().all(|&why| why == Loss::Undeliverable));
            assert_eq!(counts(&pool.stats()).0, 0);
        }
    }
}

#[test]
fn a_task_with_no_later_one_to_judge_it_by_waits_for_one() {
    let rig = Rig::new();
    let pool = rig.pool(isolating(4));
    choke_on(&rig, vec![1]);
    rig.submit(&pool, 0..2);
    assert!(!pool.flush(ms(60_000)));
    assert_eq!((rig.written.items(), rig.lost.len()), (vec![0], 0));
    rig.submit(&pool, [2]);
    assert!(pool.flush(ms(60_000)));
    assert_eq!(rig.written.items(), [0, 2]);
    assert_eq!(rig.lost.items(), [(1, Loss::Undeliverable)]);
}

#[test]
fn a_sink_that_is_only_down_costs_no_task_and_then_gets_whole_batches_again() {
    for down_for in (900..4000).step_by(100).chain([60_000]) {
        let rig = Rig::new();
        let pool = rig.pool(isolating(8));
        rig.go_down();
        rig.submit(&pool, 0..100);
        rig.driver.advance(ms(down_for));
        rig.come_up();
        assert!(pool.flush(ms(100)), "after {down_for} ms");
        assert_eq!(sorted(rig.written.items()), Vec::from_iter(0..100));
        assert_eq!(rig.lost.len(), 0);
        assert_eq!(rig.batches().iter().rev().nth(1).map(Vec::len), Some(8));
    }
}

#[test]
fn a_sink_that_names_a_time_is_only_busy() {
    let rig = Rig::new();
    let pool = rig.pool(isolating(4));
    rig.answer(|_| Err(Failure::retry_after(Duration::from_secs(1), "429")));
    rig.submit(&pool, 0..8);
    rig.driver.advance(ms(60_000));
    assert!(rig.batches().iter().all(|batch| batch == &[0, 1, 2, 3]));
}

#[test]
fn one_short_outage_after_isolation_has_ended_costs_no_task() {
    let rig = Rig::new();
    let pool = rig.pool(isolating(4));
    choke_on(&rig, vec![0]);
    rig.submit(&pool, 0..4);
    assert!(pool.flush(HOUR));
    let calls = rig.calls.len();
    rig.go_down();
    rig.submit(&pool, 4..8);
    rig.driver.advance(ms(500));
    rig.come_up();
    assert!(pool.flush(HOUR));
    assert!(
        rig.batches()[calls..]
            .iter()
            .all(|batch| batch == &[4, 5, 6, 7])
    );
    assert_eq!(rig.lost.len(), 1);
}

#[test]
fn a_drain_takes_the_tasks_that_have_been_set_aside() {
    let rig = Rig::new();
    let pool = rig.pool(isolating(4));
    rig.go_down();
    rig.submit(&pool, 0..40);
    rig.driver.advance(ms(60_000));
    assert_eq!(sorted(pool.drain()), Vec::from_iter(0..40));
    assert_eq!(counts(&pool.stats()).0, 0);
}

#[test]
fn a_long_run_of_bad_tasks_is_passed_at_a_bounded_pace() {
    let rig = Rig::new();
    let pool = rig.pool(isolating(4));
    choke_on(&rig, Vec::from_iter(0..90));
    rig.submit(&pool, 0..100);
    rig.driver.advance(ms(30_000));
    assert!(pool.stats().running <= 4 + 16 + 30);
    assert!(pool.flush(ms(120_000)));
    assert_eq!(rig.written.items(), Vec::from_iter(90..100));
    assert_eq!(rig.lost.len(), 90);
}

#[test]
fn through_a_long_outage_a_worker_sets_aside_a_bounded_number() {
    let rig = Rig::new();
    let pool = rig.build(Pool::single("test", 8), isolating(4));
    rig.answer(|_| Err(Failure::retry("down")));
    for task in 0..1100 {
        _ = pool.submit(task);
        rig.driver.advance(ms(1000));
    }
    assert_eq!((pool.stats().running, pool.stats().queued), (4 + 1024, 8));
}
