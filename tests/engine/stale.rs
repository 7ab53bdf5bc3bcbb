//! Deadlines, `max_wait` and shedding.

use std::time::{Duration, Instant};

use ringpool::policy::Inline;
use ringpool::{Admission, Loss, Options};

use crate::common::PATIENCE;
use crate::rig::*;

fn within(span: Duration) -> Options {
    Options::new().deadline(Instant::now() + span)
}

#[test]
fn a_task_past_its_deadline_is_reported_and_those_behind_it_run() {
    for builder in kinds(1, 1, 4).chain([sized(1, 1, 0).unbounded()]) {
        let rig = Rig::holding(builder.deadlines(true), 0..1);
        rig.offer_with(1, within(MS)).unwrap();
        rig.offer_with(2, within(HOUR)).unwrap();
        rig.fill(3..4);
        age(MS);
        let end = rig.finish();
        assert_eq!(
            (end.ran, end.lost),
            (vec![0, 2, 3], vec![(1, Loss::Expired)])
        );
        assert_eq!(end.stats.expired, 1);
    }
}

#[test]
fn a_dead_task_is_not_run_by_an_idle_worker_a_new_one_or_the_caller() {
    let past = Options::new().deadline(Instant::now());
    age(MS);
    for (core, held) in [(1, 0), (0, 0), (1, 1)] {
        let policy = Inline(|_| panic!("it ran"));
        let rig = Rig::holding(sized(core, 1, 0).deadlines(true).policy(policy), 0..held);
        assert_ne!(rig.offer_with(9, past).unwrap(), Admission::RanInCaller);
        assert_eq!(rig.finish().lost, [(9, Loss::Expired)]);
    }
}

#[test]
fn a_deadline_before_the_start_time_expires() {
    let rig = Rig::new(sized(1, 1, 1).deadlines(true).delays(true));
    let deadline = Instant::now() + MS;
    rig.offer_with(0, Options::new().deadline(deadline).at(deadline + MS))
        .unwrap();
    assert!(rig.flush(PATIENCE));
    assert_eq!(rig.finish().lost, [(0, Loss::Expired)]);
}

/// Gives the rig's worker a task, however many tries a busy machine needs to start one in time.
fn hold_worker(rig: &Rig) {
    let before = rig.started.len();
    while rig.started.len() == before {
        rig.fill(0..1);
    }
}

fn lost_but_for_tries(end: Endings) -> Vec<(u32, Loss)> {
    end.lost.into_iter().filter(|&(id, _)| id != 0).collect()
}

#[test]
fn max_wait_applies_to_every_task_even_one_with_a_later_deadline() {
    let rig = Rig::new(sized(1, 1, 4).max_wait(20 * MS));
    hold_worker(&rig);
    rig.fill(1..2);
    rig.offer_with(2, within(HOUR)).unwrap();
    age(20 * MS);
    assert_eq!(
        lost_but_for_tries(rig.finish()),
        [(1, Loss::Expired), (2, Loss::Expired)]
    );
}

#[test]
fn a_burst_that_drains_within_the_interval_is_not_shed() {
    let rig = Rig::holding(sized(1, 1, 9).shed(MS, HOUR), 0..10);
    age(5 * MS);
    assert_eq!(rig.finish().ran, Vec::from_iter(0..10));
}

#[test]
fn a_standing_queue_is_shed_and_fresh_tasks_then_run() {
    let rig = Rig::new(sized(1, 1, 9).shed(20 * MS, 30 * MS));
    hold_worker(&rig);
    rig.fill(1..5);
    for pause in [20 * MS, 30 * MS] {
        age(pause);
        rig.release(1);
        rig.settle();
    }
    // The first late task starts the interval. It runs, unless task 0 was late too.
    assert!(
        rig.lost
            .items()
            .ends_with(&[2, 3, 4].map(|id| (id, Loss::Shed)))
    );
    hold_worker(&rig);
    let end = rig.finish();
    assert_eq!(end.stats.shed, end.lost.len() as u64);
}

#[test]
fn separate_short_bursts_do_not_add_up_to_a_standing_queue() {
    let rig = Rig::new(sized(1, 1, 4).priorities(2).shed(5 * MS, 50 * MS));
    for id in 1..4 {
        hold_worker(&rig);
        rig.offer_with(id, Options::new().priority(1)).unwrap();
        age(5 * MS);
        rig.release(1);
        rig.settle();
        assert_eq!(
            rig.started.items().last(),
            Some(&id),
            "{:?}",
            rig.lost.items()
        );
        rig.release(1);
        // The pool is empty and idle for longer than the interval.
        age(60 * MS);
    }
}
