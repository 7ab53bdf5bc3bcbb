//! A thread or a handler that cannot be made.

use std::panic::resume_unwind;
use std::time::Duration;

use loom_shim::model::{begin, check, end, refuse_threads};
use loom_shim::{thread, time};
use ringpool::{Builder, Loss, Pool, Reason};

use crate::rig::*;

/// One submitter may queue its task for the worker that the other is failing to start.
fn two_submits(refusals: usize) -> [End; 2] {
    let pool = build(builder(0, 1, 1));
    let ((ours, own), (theirs, other)) = (task(), task());
    refuse_threads(refusals);
    begin();
    let submit = submit_aside(&pool, theirs);
    settle(pool.submit(ours));
    let ends = [own.wait(), other.wait()];
    submit.join().unwrap();
    finish(pool);
    ends
}

#[test]
fn submit_against_a_failed_start() {
    check(1, || assert!(two_submits(1).contains(&End::Ran)));
}

#[test]
fn submit_against_every_start_failing() {
    check(1, || assert!(!two_submits(usize::MAX).contains(&End::Ran)));
}

/// Queues a task, perhaps for the worker that `start` fails to start, and shuts down.
fn shutdown_against(start: impl FnOnce(&Pool<Task>) -> Box<dyn FnOnce()>) {
    let pool = build(builder(0, 1, 1));
    let (task, trace) = task();
    refuse_threads(usize::MAX);
    begin();
    let join = start(&pool);
    settle(pool.submit(task));
    pool.shutdown();
    assert!(pool.await_termination(FOREVER));
    trace.end();
    end();
    join();
    finish(pool);
}

#[test]
fn a_failed_start_against_shutdown() {
    check(1, || {
        shutdown_against(|pool| {
            let submit = submit_aside(pool, task().0);
            Box::new(|| _ = submit.join())
        });
    });
}

#[test]
fn a_failed_resize_against_shutdown() {
    check(2, || {
        shutdown_against(|pool| {
            let remote = pool.remote();
            let resize = thread::spawn(move || remote.resize(1, 1).unwrap());
            Box::new(|| _ = resize.join())
        });
    });
}

#[test]
fn a_failed_start_against_a_blocked_submitter() {
    check(1, || {
        let pool = build(builder(0, 1, 0));
        let (task, trace) = task();
        refuse_threads(usize::MAX);
        begin();
        let waiter = wait_aside(&pool, task);
        pool.resize(1, 1).unwrap();
        settle(pool.submit(crate::rig::task().0));
        assert_eq!(trace.wait(), End::Refused(Reason::SpawnFailed));
        waiter.join().unwrap();
        finish(pool);
    });
}

#[test]
fn a_failed_rescue_reports_the_task() {
    check(2, || {
        let pool = build(builder(0, 1, 1).keep_alive(Duration::ZERO));
        let release = occupy(&pool);
        let (task, trace) = task();
        refuse_threads(usize::MAX);
        begin();
        release.set();
        settle(pool.submit(task));
        assert!(matches!(
            trace.wait(),
            End::Ran | End::Lost(Loss::NoWorker) | End::Refused(Reason::SpawnFailed)
        ));
        finish(pool);
    });
}

/// A pool whose second worker can make no handler, so puts its task back and retires.
fn half_staffed(builder: Builder<Task>) -> Pool<Task> {
    let builder = builder.lazy_start(true);
    let pool = builder.build_with(|worker| match worker.index() {
        0 => Task::run,
        // Unlike `panic!`, this does not call the hook that fails the model.
        _ => resume_unwind(Box::new("no handler")),
    });
    pool.unwrap()
}

#[test]
fn requeue_against_parking() {
    check(2, || {
        let pool = half_staffed(builder(2, 2, 1));
        let release = occupy(&pool);
        let (task, trace) = task();
        begin();
        pool.submit(task).unwrap();
        release.set();
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}

#[test]
fn requeue_against_shutdown_now() {
    check(2, || {
        let pool = half_staffed(builder(2, 2, 1));
        let release = occupy(&pool);
        let (task, trace) = task();
        begin();
        pool.submit(task).unwrap();
        drain(&pool);
        assert!(matches!(
            trace.wait(),
            End::Drained | End::Lost(Loss::NoWorker)
        ));
        end();
        release.set();
        finish(pool);
    });
}

#[test]
fn requeue_against_flush() {
    check(1, || {
        let pool = half_staffed(builder(2, 2, 1));
        let release = occupy(&pool);
        let (task, trace) = task();
        pool.submit(task).unwrap();
        begin();
        release.set();
        assert!(pool.flush(FOREVER));
        assert_eq!(trace.end(), End::Ran);
        finish(pool);
    });
}

/// The task has been delayed, and goes back to the ring.
#[test]
fn a_requeued_timer_against_parking() {
    check(1, || {
        time::will_advance();
        let pool = half_staffed(builder(2, 2, 1).delays(true));
        let release = occupy(&pool);
        let (task, trace) = task();
        pool.submit_after(task, SECOND).unwrap();
        time::advance(SECOND);
        begin();
        release.set();
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}

/// The worker that leaves makes no room in the ring, but does leave room for a new worker.
#[test]
fn requeue_against_a_blocked_submitter() {
    check(2, || {
        let pool = half_staffed(builder(2, 2, 1));
        let release = occupy(&pool);
        pool.submit(task().0).unwrap();
        begin();
        let_settle();
        pool.submit_timeout(task().0, FOREVER).unwrap();
        end();
        release.set();
        finish(pool);
    });
}
