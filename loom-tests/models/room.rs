//! Submitters that wait for room, threads and futures.

use std::sync::Arc;
use std::time::Duration;

use loom_shim::model::{begin, check, end};
use loom_shim::{thread, time};
use ringpool::policy::{Pending, Policy, Verdict};
use ringpool::{Builder, Loss, Pool, Reason};

use crate::rig::*;

/// A pool with no room, and the signal that lets its one worker go on.
fn full(builder: Builder<Task>) -> (Pool<Task>, Arc<Signal>) {
    let pool = build(builder);
    let release = occupy(&pool);
    while settle(pool.try_submit(task().0)) {}
    (pool, release)
}

fn wait_as_room_is_made(builder: Builder<Task>) {
    let (pool, release) = full(builder);
    let (task, trace) = task();
    begin();
    release.set();
    pool.submit_timeout(task, FOREVER).unwrap();
    assert_eq!(trace.wait(), End::Ran);
    finish(pool);
}

#[test]
fn blocked_submitter_against_pop() {
    check(2, || wait_as_room_is_made(builder(1, 1, 1)));
}

#[test]
fn blocked_submitter_against_ranked_pop() {
    check(2, || wait_as_room_is_made(builder(1, 1, 1).priorities(2)));
}

#[test]
fn blocked_submitter_against_an_idle_worker() {
    check(3, || wait_as_room_is_made(builder(1, 1, 0)));
}

#[test]
fn blocked_submitter_against_retirement() {
    check(2, || {
        wait_as_room_is_made(builder(0, 1, 0).keep_alive(Duration::ZERO))
    });
}

/// Only `change` can end the wait, since the worker stays busy.
fn wait_against(change: fn(&Pool<Task>)) -> End {
    let (pool, release) = full(builder(1, 1, 0));
    let (task, trace) = task();
    begin();
    let waiter = wait_aside(&pool, task);
    change(&pool);
    let ending = trace.wait();
    end();
    waiter.join().unwrap();
    release.set();
    finish(pool);
    ending
}

#[test]
fn blocked_submitter_against_close() {
    let closing = End::Refused(Reason::Closing);
    check(3, move || assert_eq!(wait_against(Pool::shutdown), closing));
    check(3, move || assert_eq!(wait_against(drain), closing));
}

struct LongPause;

impl Policy<Task> for LongPause {
    fn on_full<'a>(&self, task: Pending<'a, Task>) -> Verdict<'a, Task> {
        task.offer_after(FOREVER)
    }
}

#[test]
fn a_pause_against_close() {
    check(3, || {
        let pool = build(builder(1, 1, 0).policy(LongPause));
        let release = occupy(&pool);
        let (task, trace) = task();
        begin();
        let submit = submit_aside(&pool, task);
        pool.shutdown();
        assert_eq!(trace.wait(), End::Refused(Reason::Closing));
        end();
        submit.join().unwrap();
        release.set();
        finish(pool);
    });
}

#[test]
fn blocked_submitter_against_resize() {
    check(2, || {
        assert_eq!(wait_against(|pool| pool.resize(1, 2).unwrap()), End::Ran)
    });
    check(2, || {
        assert_eq!(wait_against(|pool| pool.resize(2, 2).unwrap()), End::Ran)
    });
}

#[test]
fn blocked_submitter_against_a_new_seat() {
    check(1, || {
        let pool = build(builder(1, 2, 0));
        let release = occupy(&pool);
        let ((ours, own), (theirs, other)) = (task(), task());
        begin();
        let waiter = wait_aside(&pool, theirs);
        pool.submit_timeout(ours, FOREVER).unwrap();
        assert_eq!([own.wait(), other.wait()], [End::Ran; 2]);
        end();
        waiter.join().unwrap();
        release.set();
        finish(pool);
    });
}

#[test]
fn a_timeout_against_its_wake_up() {
    check(2, || {
        time::will_advance();
        let (pool, release) = full(builder(1, 1, 0));
        let submitter = pool.submitter();
        let impatient = thread::spawn(move || settle(submitter.submit_timeout(task().0, SECOND)));
        let_settle();
        let (task, trace) = task();
        let mut patient = pool.submit_async(task);
        assert!(poll(&mut patient).is_pending());
        begin();
        release.set();
        time::advance(SECOND);
        block_on(patient).unwrap();
        assert_eq!(trace.wait(), End::Ran);
        end();
        impatient.join().unwrap();
        finish(pool);
    });
}

/// Each worker submits to its own full pool. One must give up, or both would wait for ever.
#[test]
fn blocked_worker_against_blocked_worker() {
    check(1, || {
        let pool = build(builder(2, 2, 0));
        let traces = [(); 2].map(|()| {
            let (submitter, go) = (pool.submitter(), Arc::new(Signal::default()));
            let started = Arc::clone(&go);
            let (outer, trace) = task_that(move || {
                started.wait();
                settle(submitter.submit_timeout(task().0, FOREVER));
            });
            pool.submit(outer).unwrap();
            (trace, go)
        });
        begin();
        traces.iter().for_each(|(_, go)| go.set());
        assert_eq!(traces.map(|(trace, _)| trace.wait()), [End::Ran; 2]);
        finish(pool);
    });
}

#[test]
fn future_against_pop() {
    check(2, || {
        let (pool, release) = full(builder(1, 1, 1));
        let (task, trace) = task();
        begin();
        release.set();
        block_on(pool.submit_async(task)).unwrap();
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}

#[test]
fn future_against_close() {
    check(3, || {
        let (pool, release) = full(builder(1, 1, 1));
        let (submitter, (task, trace)) = (pool.submitter(), task());
        begin();
        let waiter = thread::spawn(move || settle(block_on(submitter.submit_async(task))));
        pool.shutdown();
        assert_eq!(trace.wait(), End::Refused(Reason::Closing));
        end();
        waiter.join().unwrap();
        release.set();
        finish(pool);
    });
}

#[test]
fn a_dropped_future_passes_its_wake_up_on() {
    check(3, || {
        let (pool, release) = full(builder(1, 1, 0));
        let ((first, dropped), (second, kept)) = (task(), task());
        let (mut first, mut second) = (pool.submit_async(first), pool.submit_async(second));
        assert!(poll(&mut first).is_pending());
        let woken = Arc::new(Signal::default());
        let waker = Arc::clone(&woken).into();
        let mut context = std::task::Context::from_waker(&waker);
        assert!(
            std::pin::Pin::new(&mut second)
                .poll(&mut context)
                .is_pending()
        );
        begin();
        release.set();
        drop(first);
        woken.wait();
        block_on(second).unwrap();
        assert_eq!(
            [dropped.end(), kept.wait()],
            [End::Lost(Loss::Discarded), End::Ran]
        );
        finish(pool);
    });
}
