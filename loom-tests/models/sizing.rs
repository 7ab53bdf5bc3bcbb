//! Growth, retirement and resizing.

use std::sync::Arc;
use std::time::Duration;

use loom_shim::model::{begin, check, end};
use loom_shim::thread;
use ringpool::{Pool, Reason};

use crate::rig::*;

fn short_lived(core: usize, max: usize, capacity: usize) -> Pool<Task> {
    build(builder(core, max, capacity).keep_alive(Duration::ZERO))
}

/// Spins until the pool has `count` workers. If it never does, loom runs out of branches.
fn await_workers(pool: &Pool<Task>, count: usize) {
    end();
    while pool.stats().workers != count {
        thread::yield_now();
    }
}

#[test]
fn submit_against_the_last_retirement() {
    check(2, || {
        let pool = short_lived(0, 1, 1);
        let release = occupy(&pool);
        let (task, trace) = task();
        begin();
        release.set();
        pool.submit(task).unwrap();
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}

#[test]
fn order_survives_the_last_retirement() {
    check(2, || {
        let pool = short_lived(0, 1, 2);
        let release = occupy(&pool);
        let (first, earlier) = task();
        let (second, later) = task_after(&earlier);
        begin();
        release.set();
        pool.submit(first).unwrap();
        pool.submit(second).unwrap();
        assert_eq!(later.wait(), End::Ran);
        finish(pool);
    });
}

#[test]
fn the_last_retirement_against_shutdown() {
    check(2, || {
        let pool = short_lived(0, 1, 1);
        let release = occupy(&pool);
        let (task, trace) = task();
        begin();
        release.set();
        pool.submit(task).unwrap();
        drop(pool);
        assert_eq!(trace.end(), End::Ran);
    });
}

/// The worker either takes the task or leaves room for a new one.
#[test]
fn hand_off_against_retirement() {
    check(3, || {
        let pool = build(builder(1, 1, 0).keep_alive(Duration::ZERO));
        let (task, trace) = task();
        begin();
        pool.resize(0, 1).unwrap();
        pool.submit(task).unwrap();
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}

#[test]
fn growth_never_passes_max() {
    check(2, || {
        let pool = build(builder(1, 2, 0));
        let release = occupy(&pool);
        let hold = Arc::new(Signal::default());
        let held = || {
            let hold = Arc::clone(&hold);
            task_that(move || hold.wait())
        };
        let ((ours, own), (theirs, other)) = (held(), held());
        begin();
        let submit = submit_aside(&pool, theirs);
        let taken = [settle(pool.submit(ours)), submit.join().unwrap()];
        end();
        assert_ne!(taken[0], taken[1]);
        hold.set();
        release.set();
        assert_eq!(finish(pool).largest_workers, 2);
        assert!([own.end(), other.end()].contains(&End::Refused(Reason::Saturated)));
    });
}

#[test]
fn growth_against_a_lower_max() {
    check(3, || {
        let pool = build(builder(1, 2, 0));
        let release = occupy(&pool);
        let (task, trace) = task();
        begin();
        let submit = submit_aside(&pool, task);
        pool.resize(1, 1).unwrap();
        trace.wait();
        submit.join().unwrap();
        await_workers(&pool, 1);
        release.set();
        finish(pool);
    });
}

/// The worker that is woken for the task may be the one that leaves.
#[test]
fn submit_against_shrinking() {
    check(2, || {
        let pool = build(builder(2, 2, 1));
        let (task, trace) = task();
        begin();
        pool.resize(1, 1).unwrap();
        pool.submit(task).unwrap();
        assert_eq!(trace.wait(), End::Ran);
        await_workers(&pool, 1);
        finish(pool);
    });
}

#[test]
fn submit_against_raising_core() {
    check(2, || {
        let pool = build(builder(0, 1, 1));
        let (task, trace) = task();
        begin();
        let submit = submit_aside(&pool, task);
        pool.resize(1, 1).unwrap();
        assert_eq!(trace.wait(), End::Ran);
        submit.join().unwrap();
        await_workers(&pool, 1);
        assert_eq!(finish(pool).largest_workers, 1);
    });
}

/// Races `change`, after which one worker must leave, with the last one's way to its sleep.
fn parking_against(pool: Pool<Task>, change: fn(&Pool<Task>)) {
    let release = occupy(&pool);
    let workers = pool.stats().workers;
    begin();
    release.set();
    change(&pool);
    await_workers(&pool, workers - 1);
    finish(pool);
}

#[test]
fn parking_against_a_lower_core() {
    let lower = |pool: &Pool<Task>| pool.resize(0, 1).unwrap();
    check(3, move || parking_against(short_lived(1, 1, 1), lower));
}

#[test]
fn parking_against_a_lower_max() {
    let lower = |pool: &Pool<Task>| pool.resize(1, 1).unwrap();
    check(2, move || parking_against(build(builder(2, 2, 1)), lower));
}

#[test]
fn parking_against_a_shorter_keep_alive() {
    let shorten = |pool: &Pool<Task>| pool.set_keep_alive(Duration::ZERO);
    check(3, move || parking_against(build(builder(0, 1, 1)), shorten));
}
