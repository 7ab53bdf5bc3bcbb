//! Growth, retirement and resizing.

use std::sync::Arc;
use std::time::Duration;

use loom_shim::model::{begin, check, end};
use loom_shim::{thread, time};
use ringpool::{Pool, Reason};

use crate::rig::*;

fn short_lived(core: usize, max: usize, capacity: usize) -> Pool<Task> {
    build(builder(core, max, capacity).keep_alive(Duration::ZERO))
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

/// The second task finds the ring full, and only then that the worker has gone.
#[test]
fn order_survives_a_retirement_from_a_full_ring() {
    check(2, || {
        let pool = build(builder(0, 1, 1).keep_alive(Duration::ZERO).deadlines(true));
        let release = occupy(&pool);
        let (first, earlier) = task();
        let (second, later) = task_after(&earlier);
        begin();
        release.set();
        let_settle();
        pool.submit(first).unwrap();
        settle(pool.submit(second));
        later.wait();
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
    check(2, || {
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
    check(1, || {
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
    check(1, || {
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
    check(1, || {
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
    check(2, || {
        let pool = build(builder(2, 2, 1));
        let (leaver, stayer) = (occupy(&pool), occupy(&pool));
        begin();
        leaver.set();
        pool.resize(1, 1).unwrap();
        await_workers(&pool, 1);
        stayer.set();
        finish(pool);
    });
}

#[test]
fn parking_against_a_shorter_keep_alive() {
    let shorten = |pool: &Pool<Task>| pool.set_keep_alive(Duration::ZERO);
    check(3, move || parking_against(build(builder(0, 1, 1)), shorten));
}

/// The new worker may get the slot that the old one leaves after the submitter has read ctl.
#[test]
fn growth_against_retirement() {
    check(2, || {
        let pool = short_lived(0, 2, 0);
        pool.submit(task().0).unwrap();
        let (task, trace) = task();
        begin();
        pool.submit(task).unwrap();
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}

/// The submitter counts on one worker, and may hand its task to the next one in that slot.
#[test]
fn hand_off_against_a_change_of_worker() {
    check(1, || {
        time::will_advance();
        let pool = build(builder(0, 1, 1).keep_alive(SECOND));
        run_unseen(&pool);
        time::advance(SECOND);
        let (remote, (task, trace)) = (pool.remote(), task());
        begin();
        let resize = thread::spawn(move || remote.resize(1, 1).unwrap());
        pool.submit(task).unwrap();
        assert_eq!(trace.wait(), End::Ran);
        end();
        resize.join().unwrap();
        finish(pool);
    });
}

/// The resize makes the worker's retirement fail, and it then takes the task after all.
#[test]
fn hand_off_against_a_failed_retirement() {
    check(1, || {
        let pool = short_lived(0, 1, 0);
        pool.submit(task().0).unwrap();
        let (task, trace) = task();
        begin();
        let submit = submit_aside(&pool, task);
        let_settle();
        pool.resize(0, 2).unwrap();
        trace.wait();
        end();
        submit.join().unwrap();
        finish(pool);
    });
}

fn submit_as_a_surplus_worker_finishes(capacity: usize) {
    let pool = build(builder(2, 2, capacity));
    let (leaver, stayer) = (occupy(&pool), occupy(&pool));
    let (task, trace) = task();
    pool.resize(1, 1).unwrap();
    begin();
    leaver.set();
    settle(pool.submit(task));
    await_workers(&pool, 1);
    assert_ne!(trace.peek(), Some(End::Ran));
    stayer.set();
    finish(pool);
}

#[test]
fn a_worker_above_max_takes_no_task() {
    check(2, || submit_as_a_surplus_worker_finishes(0));
    check(2, || submit_as_a_surplus_worker_finishes(1));
}

/// The first worker's keep-alive ends as it is woken for the task, while the second sleeps on.
#[test]
fn a_retiring_worker_passes_its_wake_up_on() {
    check(2, || {
        time::will_advance();
        let pool = build(builder(2, 2, 1).keep_alive(2 * SECOND));
        let releases = [occupy(&pool), occupy(&pool)];
        pool.resize(1, 2).unwrap();
        for release in releases {
            release.set();
            let_settle();
            time::advance(SECOND);
        }
        let (task, trace) = task();
        begin();
        // This always goes through the ring.
        pool.submit_from(&mut vec![task]).unwrap();
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}
