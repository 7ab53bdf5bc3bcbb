//! Closing a level, and putting back a task that is outranked in the mailbox.

use std::sync::Arc;

use loom_shim::model::{begin, check, end};
use ringpool::{Options, Pool, Reason};

use crate::rig::*;

#[test]
fn submit_against_close_level() {
    check(2, || {
        let pool = build(builder(1, 1, 1).priorities(2));
        let (release, (task, trace)) = (occupy(&pool), task());
        begin();
        let submit = submit_aside(&pool, task);
        close_level(&pool);
        submit.join().unwrap();
        assert!(matches!(
            trace.end(),
            End::Drained | End::Refused(Reason::LevelClosed)
        ));
        end();
        release.set();
        finish(pool);
    });
}

/// The worker has not yet woken for the first task, which is in its mailbox.
fn outranked() -> (Pool<Task>, [Arc<Trace>; 2]) {
    let pool = build(builder(1, 1, 1).priorities(2));
    let (urgent, earlier) = task();
    let (plain, later) = task_after(&earlier);
    pool.submit(plain).unwrap();
    (pool.submit_with(urgent, Options::new().priority(1))).unwrap();
    (pool, [earlier, later])
}

/// The plain task moves against the flush's direction, from the worker to the queue.
#[test]
fn a_put_back_against_flush() {
    check(1, || {
        let (pool, traces) = outranked();
        begin();
        assert!(pool.flush(FOREVER));
        assert_eq!(traces.map(|trace| trace.end()), [End::Ran; 2]);
        finish(pool);
    });
}

#[test]
fn a_put_back_against_shutdown_now() {
    check(2, || {
        let (pool, traces) = outranked();
        begin();
        drain(&pool);
        finish(pool);
        assert_ne!(traces.map(|trace| trace.end()), [End::Drained, End::Ran]);
    });
}
