//! A submitter that takes the cancelled jobs out of a full ring, and puts the live ones back.

use std::sync::Arc;

use loom_shim::model::{begin, check, end};
use loom_shim::thread;
use ringpool::{Executor, Pool, Wait};

use crate::rig::*;

fn execute(pool: &Executor, task: Task) {
    pool.execute(|| task.run()).unwrap();
}

/// A pool with a busy worker, which is full of `live` and then one cancelled job.
fn clogged(live: Vec<Task>) -> (Executor, Arc<Signal>) {
    let builder = Pool::single("model", live.len() + 1).wait(Wait::Park);
    let pool = builder.build().unwrap();
    let release = occupy_by(|task| execute(&pool, task));
    live.into_iter().for_each(|task| execute(&pool, task));
    assert!(pool.spawn(|| ()).unwrap().cancel());
    (pool, release)
}

/// The worker must not take the second task while the first is on its way round.
#[test]
fn a_purge_against_pop() {
    check(2, || {
        let (first, earlier) = task();
        let (second, later) = task_after(&earlier);
        let (pool, release) = clogged(vec![first, second]);
        begin();
        release.set();
        let_settle();
        _ = pool.execute(|| ());
        assert_eq!(later.wait(), End::Ran);
        assert_eq!(finish(pool).cancelled, 1);
    });
}

/// The other task must not take the slot of one that is on its way round, nor pass it.
#[test]
fn a_purge_against_submit() {
    check(1, || {
        let (live, trace) = task();
        let (pool, release) = clogged(vec![live]);
        let submitter = pool.submitter();
        begin();
        let submit = thread::spawn(move || submitter.execute(|| ()).is_ok());
        let is_taken = pool.execute(|| ()).is_ok();
        assert_ne!(is_taken, submit.join().unwrap());
        end();
        release.set();
        finish(pool);
        assert_eq!(trace.end(), End::Ran);
    });
}

#[test]
fn a_purge_against_flush() {
    check(1, || {
        let (live, trace) = task();
        let (pool, release) = clogged(vec![live]);
        let submitter = pool.submitter();
        begin();
        let submit = thread::spawn(move || {
            _ = submitter.execute(|| ());
            release.set();
        });
        assert!(pool.flush(FOREVER));
        assert_eq!(trace.end(), End::Ran);
        end();
        submit.join().unwrap();
        finish(pool);
    });
}
