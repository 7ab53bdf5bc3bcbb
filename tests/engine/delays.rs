//! Tasks that wait for their time.

use std::time::Instant;

use ringpool::policy::{DiscardOldest, Inline};
use ringpool::{Admission, Job, Loss, Options, Reason};

use crate::common::{Log, PATIENCE, wait_until};
use crate::rig::*;

fn in_hours(hours: u32) -> Options {
    Options::new().at(Instant::now() + HOUR * hours)
}

#[test]
fn nothing_runs_early_and_flush_waits_for_it() {
    for wait in WAITS {
        for (core, eager) in [(0, false), (2, false), (0, true)] {
            let early = Log::new();
            let job = |due| {
                let log = early.clone();
                Job::new(move || log.push(Instant::now() < due))
            };
            let builder = sized(core, 2, 20).keep_alive(MS).eager_growth(eager);
            let pool = builder.delays(true).wait(wait).build();
            let pool = pool.unwrap();
            for n in 0..10 {
                let delay = MS * (n * 7 % 10);
                let due = Instant::now() + delay;
                pool.submit_at(job(due), due).unwrap();
                pool.submit_after(job(due), delay).unwrap();
            }
            assert!(pool.flush(PATIENCE));
            assert_eq!(early.items(), [false; 20]);
        }
    }
}

#[test]
fn tasks_that_come_due_together_go_to_every_free_worker() {
    let rig = Rig::new(sized(3, 3, 4).delays(true));
    let due = Instant::now() + 10 * MS;
    for id in 0..3 {
        rig.submit_at(rig.task(id), due).unwrap();
    }
    without_waiting(|| wait_until("all have started", || rig.started.len() == 3));
}

#[test]
fn delayed_tasks_leave_by_time_and_then_in_order_of_submit() {
    let rig = Rig::holding(sized(1, 1, 8).delays(true), 0..1);
    let base = Instant::now() + HOUR;
    for (id, hours) in [(4, 2), (2, 1), (5, 2), (3, 1), (6, 2)] {
        rig.submit_at(rig.task(id), base + HOUR * hours).unwrap();
    }
    rig.fill(1..2);
    assert_eq!(ids(rig.shutdown_now()), [1, 2, 3, 4, 5, 6]);
    assert_eq!(rig.finish().lost, []);
}

#[test]
fn delayed_and_ready_tasks_share_the_capacity() {
    let rig = Rig::holding(sized(1, 1, 3).delays(true), 0..2);
    rig.offer_with(2, in_hours(1)).unwrap();
    rig.offer_with(3, in_hours(1)).unwrap();
    assert_eq!(rig.offer_with(4, in_hours(1)), Err((4, Reason::Saturated)));
    assert_eq!(rig.offer(5), Err((5, Reason::Saturated)));
    assert_eq!(rig.stats().queued, 3);
}

#[test]
fn a_policy_cannot_run_a_task_early() {
    let rig = Rig::holding(sized(1, 1, 1).delays(true).policy(Inline(drop)), 0..2);
    assert_eq!(rig.offer_with(2, in_hours(1)), Err((2, Reason::Saturated)));
    assert_eq!(rig.offer_with(3, in_hours(0)), Ok(Admission::RanInCaller));
}

#[test]
fn eviction_respects_the_priority_of_a_delayed_task() {
    let builder = sized(1, 1, 2).delays(true).priorities(2);
    let rig = Rig::holding(builder.policy(DiscardOldest), 0..1);
    rig.offer_with(10, in_hours(1).priority(1)).unwrap();
    rig.offer_with(1, in_hours(1)).unwrap();
    rig.offer_with(11, in_hours(2).priority(1)).unwrap();
    assert_eq!(rig.offer(2), Ok(Admission::Discarded));
    assert_eq!(ids(rig.shutdown_now()), [10, 11]);
    assert_eq!(
        rig.finish().lost,
        [(1, Loss::Evicted), (2, Loss::Discarded)]
    );
}
