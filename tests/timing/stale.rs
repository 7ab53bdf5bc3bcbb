//! Deadlines, `max_wait` and shedding.

use std::time::Duration;

use ringpool::policy::Inline;
use ringpool::{Admission, Loss, Options};

use crate::recorder::*;

fn within(rig: &Rig, span: Duration) -> Options {
    Options::new().deadline(rig.driver.now() + span)
}

#[test]
fn a_task_past_its_deadline_is_reported_and_those_behind_it_run() {
    for builder in [
        single(4),
        single(4).max_wait(HOUR),
        single(4).priorities(3),
        single(4).delays(true),
        single(4).unbounded(),
    ] {
        let rig = Rig::busy(builder.deadlines(true));
        rig.fill_with([1], within(&rig, SECOND - MS));
        rig.fill_with([2], within(&rig, SECOND));
        rig.fill([3]);
        assert_eq!((rig.finish(), rig.stats().expired), (vec![0, 2, 3], 1));
        assert_eq!(rig.lost.items(), [(1, Loss::Expired)]);
    }
}

#[test]
fn a_dead_task_is_not_run_by_an_idle_worker_a_new_one_or_the_caller() {
    for (core, held) in [(1, 0), (0, 0), (1, 1)] {
        let policy = Inline(|_| panic!("it ran"));
        let rig = Rig::driven(single(0).core(core).deadlines(true).policy(policy));
        rig.fill(0..held);
        let past = Options::new().deadline(rig.driver.now());
        rig.driver.advance(MS);
        assert_ne!(rig.offer_with(9, past).unwrap(), Admission::RanInCaller);
        rig.finish();
        assert_eq!(rig.lost.items(), [(9, Loss::Expired)]);
    }
}

#[test]
fn a_deadline_before_the_start_time_expires() {
    let rig = Rig::driven(single(1).deadlines(true).delays(true));
    rig.fill_with([0], within(&rig, MS).at(rig.driver.now() + 2 * MS));
    assert!(rig.flush(HOUR));
    assert_eq!(rig.lost.items(), [(0, Loss::Expired)]);
}

#[test]
fn max_wait_applies_to_every_task_even_one_with_a_later_deadline() {
    let rig = Rig::busy(single(4).max_wait(SECOND - MS));
    rig.fill([1]);
    rig.fill_with([2], within(&rig, HOUR));
    rig.finish();
    assert_eq!(rig.lost.items(), lost_as(Loss::Expired, [1, 2]));
}

#[test]
fn a_burst_that_drains_within_the_interval_is_not_shed() {
    let rig = Rig::busy(single(9).shed(MS, 9 * SECOND));
    rig.fill(1..10);
    assert_eq!(rig.finish(), Vec::from_iter(0..10));
}

#[test]
fn a_standing_queue_is_shed_and_fresh_tasks_then_run() {
    let rig = Rig::busy(single(9).shed(20 * MS, SECOND));
    rig.fill(1..5);
    assert!(rig.flush(HOUR));
    // The first late task starts the interval, and runs.
    assert_eq!(rig.lost.items(), lost_as(Loss::Shed, 2..5));
    rig.fill([5]);
    assert_eq!((rig.finish(), rig.stats().shed), (vec![0, 1, 5], 3));
}

#[test]
fn separate_short_bursts_do_not_add_up_to_a_standing_queue() {
    let rig = Rig::driven(single(4).priorities(2).shed(5 * MS, 50 * MS));
    for task in 1..4 {
        rig.fill([0]);
        rig.driver.run_until_idle();
        rig.fill_with([task], level(1));
        rig.driver.advance(HOUR);
    }
    assert_eq!(rig.finish(), [0, 1, 0, 2, 0, 3]);
}
