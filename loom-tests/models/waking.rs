//! Sleep, wake-ups and the mailbox. A lost wake-up shows as a deadlock.

use std::time::Duration;

use loom_shim::model::{begin, check};
use loom_shim::thread;
use ringpool::{Builder, Reason, Wait};

use crate::rig::*;

/// The worker is on its way from a task to its sleep.
fn submit_as_the_worker_parks(builder: Builder<Task>) {
    let pool = build(builder);
    let release = occupy(&pool);
    let (task, trace) = task();
    begin();
    release.set();
    pool.submit(task).unwrap();
    assert_eq!(trace.wait(), End::Ran);
    finish(pool);
}

#[test]
fn submit_against_parking() {
    check(3, || submit_as_the_worker_parks(builder(1, 1, 1)));
}

#[test]
fn ranked_submit_against_parking() {
    check(3, || {
        submit_as_the_worker_parks(builder(1, 1, 1).priorities(2))
    });
}

#[test]
fn submit_against_polling() {
    check(3, || {
        submit_as_the_worker_parks(builder(1, 1, 1).wait(Wait::Yield))
    });
}

/// The second task must not take the mailbox while the first is in the ring.
fn two_submits_as_the_worker_idles(builder: Builder<Task>) {
    let pool = build(builder);
    let release = occupy(&pool);
    let (first, earlier) = task();
    let (second, later) = task_after(&earlier);
    begin();
    release.set();
    pool.submit(first).unwrap();
    pool.submit(second).unwrap();
    assert_eq!(later.wait(), End::Ran);
    finish(pool);
}

#[test]
fn the_short_cut_keeps_order() {
    check(2, || two_submits_as_the_worker_idles(builder(1, 1, 2)));
}

#[test]
fn ranked_short_cut_keeps_order() {
    check(2, || {
        two_submits_as_the_worker_idles(builder(1, 1, 2).deadlines(true))
    });
}

#[test]
fn eager_hand_off_keeps_order() {
    check(2, || {
        two_submits_as_the_worker_idles(builder(1, 1, 2).deadlines(true).eager_growth(true))
    });
}

#[test]
fn two_submitters_against_one_mailbox() {
    check(1, || {
        let pool = build(builder(1, 1, 0));
        let ((ours, own), (theirs, other)) = (task(), task());
        begin();
        let submit = submit_aside(&pool, theirs);
        settle(pool.submit(ours));
        let ends = [own.wait(), other.wait()];
        assert!(ends.contains(&End::Ran), "an idle worker took neither");
        submit.join().unwrap();
        finish(pool);
    });
}

#[test]
fn hand_off_against_parking() {
    check(2, || {
        let pool = build(builder(1, 1, 0));
        let release = occupy(&pool);
        let (task, trace) = task();
        begin();
        release.set();
        let was_idle = pool.stats().completed == 1;
        settle(pool.submit(task));
        let end = trace.wait();
        assert!(end == End::Ran || !was_idle && end == End::Refused(Reason::Saturated));
        finish(pool);
    });
}

#[test]
fn hand_off_against_a_wake_up() {
    check(2, || {
        let pool = build(builder(1, 1, 0));
        run_unseen(&pool);
        let (task, trace) = task();
        begin();
        let submit = submit_aside(&pool, task);
        pool.set_keep_alive(Duration::MAX);
        assert_eq!(trace.wait(), End::Ran);
        submit.join().unwrap();
        finish(pool);
    });
}

/// One task waits for the other, so both workers must wake, whichever way each task travels.
#[test]
fn two_tasks_wake_two_workers() {
    check(1, || {
        let pool = build(builder(2, 2, 2));
        let (free, freed) = task();
        let (blocked, trace) = task_that(move || _ = freed.wait());
        begin();
        let submit = submit_aside(&pool, blocked);
        pool.submit(free).unwrap();
        assert_eq!(trace.wait(), End::Ran);
        submit.join().unwrap();
        finish(pool);
    });
}

/// A worker that is woken for a queued task may be handed another first.
#[test]
fn a_hand_off_passes_the_wake_up_on() {
    check(1, || {
        let pool = build(builder(2, 2, 2));
        // Loom prefers the thread that has yielded least, and that must not be the first worker.
        let (first, ran) = task_that(|| (0..3).for_each(|_| let_settle()));
        pool.submit(first).unwrap();
        ran.wait();
        let_settle();
        let (free, freed) = task();
        let (blocked, trace) = task_that(move || _ = freed.wait());
        begin();
        let submitter = pool.submitter();
        // This always goes through the ring.
        let submit = thread::spawn(move || submitter.submit_from(&mut vec![free]).unwrap());
        pool.submit(blocked).unwrap();
        assert_eq!(trace.wait(), End::Ran);
        submit.join().unwrap();
        finish(pool);
    });
}
