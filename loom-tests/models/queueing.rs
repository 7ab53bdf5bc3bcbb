//! Eviction, and the capacity that several rings share.

use loom_shim::model::{begin, check, end};
use ringpool::policy::DiscardOldest;
use ringpool::{Builder, Loss, Options};

use crate::rig::*;

/// The queued task is run or evicted, never both, and the new one runs either way.
fn evict_as_the_worker_pops(builder: Builder<Task>, options: Options) {
    let pool = build(builder.policy(DiscardOldest));
    let release = occupy(&pool);
    let ((old, older), (new, newer)) = (task(), task());
    pool.submit(old).unwrap();
    begin();
    release.set();
    pool.submit_with(new, options).unwrap();
    assert_eq!(newer.wait(), End::Ran);
    let evicted = finish(pool).evicted;
    assert_eq!(
        older.end(),
        [End::Ran, End::Lost(Loss::Evicted)][evicted as usize]
    );
}

#[test]
fn eviction_against_pop() {
    check(2, || {
        evict_as_the_worker_pops(builder(1, 1, 1), Options::new())
    });
}

#[test]
fn ranked_eviction_against_pop() {
    let urgent = Options::new().priority(1);
    check(2, move || {
        evict_as_the_worker_pops(builder(1, 1, 1).priorities(2), urgent)
    });
}

#[test]
fn eviction_against_eviction() {
    check(1, || {
        let pool = build(builder(1, 1, 1).policy(DiscardOldest));
        let release = occupy(&pool);
        pool.submit(task().0).unwrap();
        begin();
        let submit = submit_aside(&pool, task().0);
        pool.submit(task().0).unwrap();
        assert!(submit.join().unwrap());
        end();
        release.set();
        let stats = finish(pool);
        assert_eq!((stats.accepted, stats.evicted, stats.saturated), (4, 2, 2));
    });
}

/// While one unimportant task replaces another, their ring is empty.
#[test]
fn an_urgent_eviction_against_a_lesser_one() {
    check(1, || {
        let pool = build(builder(1, 1, 2).priorities(2).policy(DiscardOldest));
        let release = occupy(&pool);
        let (urgent, (queued, trace)) = (Options::new().priority(1), task());
        pool.submit_with(queued, urgent).unwrap();
        pool.submit(task().0).unwrap();
        begin();
        let submit = submit_aside(&pool, task().0);
        let_settle();
        pool.submit_with(task().0, urgent).unwrap();
        submit.join().unwrap();
        end();
        release.set();
        finish(pool);
        assert_eq!(trace.end(), End::Ran);
    });
}

/// A ring of one looks empty while its task is replaced.
#[test]
fn eviction_against_shutdown() {
    check(2, || {
        let pool = build(builder(1, 1, 1).policy(DiscardOldest));
        let release = occupy(&pool);
        let (old, trace) = task();
        pool.submit(old).unwrap();
        begin();
        let submit = submit_aside(&pool, task().0);
        pool.shutdown();
        release.set();
        assert!(pool.await_termination(FOREVER));
        assert!(matches!(trace.end(), End::Ran | End::Lost(Loss::Evicted)));
        end();
        submit.join().unwrap();
        finish(pool);
    });
}

/// The submitter that evicts the task holds up termination, so it must not wait for it.
#[test]
fn an_evicted_task_may_own_the_pool() {
    check(2, || {
        let pool = build(builder(1, 1, 1).policy(DiscardOldest));
        let (release, submitter) = (occupy(&pool), pool.submitter());
        let (owner, trace) = task_that(move || drop(pool));
        submitter.submit(owner).unwrap();
        begin();
        release.set();
        settle(submitter.submit(task().0));
        assert!(matches!(trace.wait(), End::Ran | End::Lost(Loss::Evicted)));
    });
}

#[test]
fn two_priorities_against_the_last_slot() {
    check(3, || {
        let pool = build(builder(1, 1, 1).priorities(2));
        let release = occupy(&pool);
        begin();
        let submit = submit_aside(&pool, task().0);
        let taken = settle(pool.submit_with(task().0, Options::new().priority(1)));
        assert_ne!(taken, submit.join().unwrap());
        end();
        release.set();
        finish(pool);
    });
}
