//! Delayed tasks.

use std::time::Duration;

use loom_shim::model::{begin, check, end, refuse_threads};
use loom_shim::{now, thread, time};
use ringpool::{Loss, Pool, Reason};

use crate::rig::*;

fn delaying(core: usize, max: usize) -> Pool<Task> {
    time::will_advance();
    build(
        builder(core, max, 3)
            .delays(true)
            .keep_alive(Duration::ZERO),
    )
}

/// Submits a task that is due in a second, lets the second pass, and waits for it.
fn run_delayed(pool: &Pool<Task>) {
    let due = now() + SECOND;
    let (task, trace) = task_that(move || assert!(now() >= due, "a task ran early"));
    pool.submit_at(task, due).unwrap();
    time::advance(SECOND);
    assert_eq!(trace.wait(), End::Ran);
}

fn timer_as_the_worker_idles(pool: Pool<Task>) {
    let release = occupy(&pool);
    begin();
    release.set();
    run_delayed(&pool);
    finish(pool);
}

#[test]
fn timer_against_parking() {
    check(3, || timer_as_the_worker_idles(delaying(1, 1)));
}

#[test]
fn timer_against_the_last_retirement() {
    check(2, || timer_as_the_worker_idles(delaying(0, 1)));
}

/// No other worker could be started for it.
#[test]
fn the_last_worker_stays_for_a_timer() {
    check(2, || {
        let pool = delaying(0, 1);
        let release = occupy(&pool);
        let (task, trace) = task();
        pool.submit_after(task, SECOND).unwrap();
        refuse_threads(usize::MAX);
        begin();
        release.set();
        time::advance(SECOND);
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}

#[test]
fn a_sooner_timer_against_parking() {
    check(2, || {
        let pool = delaying(1, 1);
        let (late, trace) = task();
        pool.submit_after(late, 9 * SECOND).unwrap();
        begin();
        run_delayed(&pool);
        finish(pool);
        assert_eq!(trace.end(), End::Lost(Loss::Closing));
    });
}

/// The worker that keeps the time is handed a task before the timer is due.
#[test]
fn a_busy_timekeeper_is_replaced() {
    check(1, || {
        let pool = delaying(2, 2);
        let (task, trace) = task();
        begin();
        pool.submit_after(task, SECOND).unwrap();
        let release = occupy(&pool);
        time::advance(SECOND);
        assert_eq!(trace.wait(), End::Ran);
        end();
        release.set();
        finish(pool);
    });
}

#[test]
fn timer_against_shutdown() {
    check(2, || {
        let pool = delaying(1, 1);
        let (submitter, (task, trace)) = (pool.submitter(), task());
        begin();
        let submit = thread::spawn(move || settle(submitter.submit_after(task, SECOND)));
        pool.shutdown();
        assert!(pool.await_termination(FOREVER));
        end();
        submit.join().unwrap();
        assert!(matches!(
            trace.end(),
            End::Lost(Loss::Closing) | End::Refused(Reason::Closing)
        ));
        finish(pool);
    });
}

#[test]
fn a_due_timer_against_shutdown_now() {
    check(2, || {
        let pool = delaying(1, 1);
        let (task, trace) = task();
        pool.submit_after(task, SECOND).unwrap();
        let_settle();
        begin();
        time::advance(SECOND);
        drain(&pool);
        assert!(pool.await_termination(FOREVER));
        assert!(matches!(trace.end(), End::Ran | End::Drained));
        finish(pool);
    });
}

#[test]
fn a_due_timer_against_flush() {
    check(2, || {
        let pool = delaying(1, 1);
        let (task, trace) = task();
        pool.submit_after(task, SECOND).unwrap();
        begin();
        time::advance(SECOND);
        assert!(pool.flush(FOREVER));
        assert_eq!(trace.end(), End::Ran);
        finish(pool);
    });
}

/// The task comes through the ring, so the timekeeper does not find it in its mailbox.
#[test]
fn a_timekeeper_that_pops_is_replaced() {
    check(1, || {
        let pool = delaying(2, 2);
        let (hold, (task, trace)) = (Signal::shared(), task());
        begin();
        pool.submit_after(task, SECOND).unwrap();
        pool.submit_from(&mut vec![held(&hold)]).unwrap();
        let_settle();
        time::advance(SECOND);
        assert_eq!(trace.wait(), End::Ran);
        end();
        hold.set();
        finish(pool);
    });
}

/// The second worker keeps the time, and a wake-up for the first would change nothing.
#[test]
fn a_sooner_timer_reaches_the_timekeeper() {
    check(1, || {
        let pool = delaying(2, 2);
        let release = occupy(&pool);
        pool.submit_after(task().0, 9 * SECOND).unwrap();
        let_settle();
        release.set();
        let_settle();
        begin();
        run_delayed(&pool);
        finish(pool);
    });
}

/// The first task waits for the second.
#[test]
fn two_due_timers_wake_two_workers() {
    check(1, || {
        let pool = delaying(2, 2);
        let (free, freed) = task();
        let (blocked, trace) = task_that(move || _ = freed.wait());
        pool.submit_after(blocked, SECOND).unwrap();
        pool.submit_after(free, SECOND).unwrap();
        let_settle();
        begin();
        time::advance(SECOND);
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}

/// The first of two sooner timers has the second worker give up the role and take it again.
#[test]
fn a_sooner_timer_against_a_new_timekeeper() {
    check(1, || {
        let pool = delaying(2, 2);
        let release = occupy(&pool);
        pool.submit_after(task().0, 9 * SECOND).unwrap();
        let_settle();
        release.set();
        let_settle();
        pool.submit_after(task().0, 5 * SECOND).unwrap();
        begin();
        let_settle();
        run_delayed(&pool);
        finish(pool);
    });
}

/// The last timer has been drained, and the timekeeper is handed a task as it wakes.
#[test]
fn a_timer_against_a_leaving_timekeeper() {
    check(1, || {
        let (pool, hold) = (delaying(2, 2), Signal::shared());
        pool.submit_after(task().0, SECOND).unwrap();
        let_settle();
        take_out(&pool);
        pool.submit(held(&hold)).unwrap();
        begin();
        let_settle();
        run_delayed(&pool);
        end();
        hold.set();
        finish(pool);
    });
}

/// The second worker may find the role taken, just as the first leaves it for a task.
#[test]
fn parking_against_a_leaving_timekeeper() {
    check(1, || {
        let (pool, hold) = (delaying(2, 2), Signal::shared());
        let [first, second] = [occupy(&pool), occupy(&pool)];
        let (task, trace) = task();
        pool.submit_after(task, SECOND).unwrap();
        first.set();
        let_settle();
        pool.submit(held(&hold)).unwrap();
        second.set();
        begin();
        (0..2).for_each(|_| let_settle());
        time::advance(SECOND);
        assert_eq!(trace.wait(), End::Ran);
        end();
        hold.set();
        finish(pool);
    });
}

/// The timer is due after the first worker's keep-alive has ended, and before the second's.
#[test]
fn a_retiring_timekeeper_is_replaced() {
    check(1, || {
        time::will_advance();
        let pool = build(builder(2, 2, 1).delays(true).keep_alive(4 * SECOND));
        let (releases, (task, trace)) = ([occupy(&pool), occupy(&pool)], task());
        pool.submit_after(task, 5 * SECOND).unwrap();
        pool.resize(1, 2).unwrap();
        for release in releases {
            release.set();
            let_settle();
            time::advance(2 * SECOND);
        }
        begin();
        let_settle();
        time::advance(SECOND);
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}

/// The timer keeps the only slot, so the worker's mailbox is the only room that there will be.
#[test]
fn a_blocked_submitter_against_a_queue_of_timers() {
    check(2, || {
        let pool = build(builder(1, 1, 1).delays(true));
        let (release, (blocked, trace)) = (occupy(&pool), task());
        pool.submit_after(task().0, SECOND).unwrap();
        begin();
        release.set();
        pool.submit_timeout(blocked, FOREVER).unwrap();
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}
