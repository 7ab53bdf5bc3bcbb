//! A flush returns only after each earlier task and its `end_of_batch`, and is ordered after them.

use std::time::Duration;

use loom_shim::model::{begin, check, end};
use ringpool::{Builder, Handler, Pool};

use crate::rig::*;

/// Runs its tasks only at the end of their batch.
struct Buffer(Vec<Task>);

impl Handler<Task> for Buffer {
    fn handle(&mut self, task: Task) {
        self.0.push(task);
    }

    fn end_of_batch(&mut self) {
        self.0.drain(..).for_each(Task::run);
    }
}

fn buffered(builder: Builder<Task>) -> Pool<Task> {
    builder.build_with(|_| Buffer(Vec::new())).unwrap()
}

fn flush_after<const TASKS: usize>(pool: &Pool<Task>) {
    let tasks = [(); TASKS].map(|()| task());
    begin();
    let traces = tasks.map(|(task, trace)| {
        pool.submit(task).unwrap();
        trace
    });
    assert!(pool.flush(FOREVER));
    assert_eq!(traces.map(|trace| trace.end()), [End::Ran; TASKS]);
}

#[test]
fn flush_against_a_batch() {
    check(2, || {
        let pool = buffered(builder(1, 1, 2));
        flush_after::<2>(&pool);
        finish(pool);
    });
}

#[test]
fn flush_against_a_ranked_batch() {
    check(2, || {
        let pool = buffered(builder(1, 1, 2).deadlines(true));
        flush_after::<2>(&pool);
        finish(pool);
    });
}

#[test]
fn flush_against_retirement() {
    check(2, || {
        let pool = buffered(builder(0, 1, 1).keep_alive(Duration::ZERO));
        flush_after::<1>(&pool);
        finish(pool);
    });
}

#[test]
fn a_hand_off_after_a_flush_is_not_refused() {
    check(2, || {
        let pool = buffered(builder(1, 1, 0));
        flush_after::<1>(&pool);
        assert_eq!(pool.stats().completed, 1);
        pool.submit(task().0).unwrap();
        finish(pool);
    });
}

/// The worker may answer a flush for its last task just as it is handed the next.
#[test]
fn flush_against_the_next_hand_off() {
    check(3, || {
        let pool = build(builder(1, 1, 0));
        let release = occupy(&pool);
        let (task, trace) = task();
        begin();
        release.set();
        if settle(pool.submit(task)) {
            assert!(pool.flush(FOREVER));
        }
        trace.end();
        finish(pool);
    });
}

/// Another submitter's task may be ahead in the ring, and not yet counted.
fn flush_behind_another_submit(builder: Builder<Task>) {
    let pool = build(builder);
    let release = occupy(&pool);
    // Each task gives way once, which saves the model two preemptions.
    let ((theirs, _), (ours, trace)) = (task_that(let_settle), task_that(let_settle));
    begin();
    let submit = submit_aside(&pool, theirs);
    let_settle();
    pool.submit(ours).unwrap();
    release.set();
    assert!(pool.flush(FOREVER));
    assert_eq!(trace.end(), End::Ran);
    end();
    submit.join().unwrap();
    finish(pool);
}

#[test]
fn flush_against_another_submit() {
    check(1, || flush_behind_another_submit(builder(1, 1, 2)));
}

#[test]
fn flush_against_another_ranked_submit() {
    check(1, || {
        flush_behind_another_submit(builder(1, 1, 2).deadlines(true))
    });
}

/// The task queues another, so the worker may answer the flush without running dry.
#[test]
fn flush_against_a_busy_worker() {
    check(2, || {
        let pool = build(builder(1, 1, 2).max_batch(1));
        let release = occupy(&pool);
        let submitter = pool.submitter();
        let (first, trace) = task_that(move || _ = settle(submitter.submit(task().0)));
        pool.submit(first).unwrap();
        begin();
        release.set();
        assert!(pool.flush(FOREVER));
        assert_eq!(trace.end(), End::Ran);
        finish(pool);
    });
}
