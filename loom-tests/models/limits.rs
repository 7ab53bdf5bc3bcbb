//! Bytes, reserved slots and a live capacity, which are one test against two running totals.

use loom_shim::model::{begin, check, end};
use loom_shim::thread;
use ringpool::policy::DiscardOldest;
use ringpool::{Builder, Loss, Options};

use crate::rig::*;

fn weighed(capacity: usize, bytes: usize) -> Builder<Task> {
    builder(1, 1, capacity).max_bytes(bytes, |task| task.tag)
}

/// Two tasks of two bytes, of which only one fits beside the one that is queued.
fn exactly_one_fits(builder: Builder<Task>) {
    let pool = build(builder);
    let release = occupy(&pool);
    // Room that has been given back, and that submitters do not know of yet.
    pool.submit(tagged(2).0).unwrap();
    take_out(&pool);
    pool.submit(tagged(1).0).unwrap();
    begin();
    let submit = submit_aside(&pool, tagged(2).0);
    assert_ne!(settle(pool.submit(tagged(2).0)), submit.join().unwrap());
    end();
    release.set();
    finish(pool);
}

#[test]
fn two_submits_against_the_last_slot() {
    check(3, || exactly_one_fits(builder(1, 1, 2).max_capacity(4)));
}

#[test]
fn two_submits_against_the_last_bytes() {
    check(3, || exactly_one_fits(weighed(4, 4)));
}

#[test]
fn two_submits_against_the_last_unreserved_slot() {
    check(2, || {
        exactly_one_fits(builder(1, 1, 3).priorities(2).reserve(1, 1))
    });
}

#[test]
fn a_reserved_slot_is_never_taken() {
    check(3, || {
        let pool = build(builder(1, 1, 2).priorities(2).reserve(1, 1));
        let release = occupy(&pool);
        queue(&pool);
        begin();
        let submit = submit_aside(&pool, task().0);
        let urgent = Options::new().priority(1);
        pool.submit_with(task().0, urgent).unwrap();
        assert!(!submit.join().unwrap());
        end();
        release.set();
        finish(pool);
    });
}

/// Between one submitter's two loads, the other gives back more than had been taken.
#[test]
fn a_stale_total_refuses_nothing_that_fits() {
    check(1, || {
        let pool = build(builder(1, 1, 2).max_capacity(4));
        let release = occupy(&pool);
        begin();
        let submit = submit_aside(&pool, task().0);
        let_settle();
        for _ in 0..3 {
            take_out(&pool);
            queue(&pool);
        }
        assert!(submit.join().unwrap());
        end();
        release.set();
        finish(pool);
    });
}

#[test]
fn a_higher_capacity_against_a_blocked_submitter() {
    check(3, || {
        let pool = build(builder(1, 1, 1).max_capacity(2));
        let release = occupy(&pool);
        queue(&pool);
        begin();
        let waiter = wait_aside(&pool, task().0);
        pool.set_capacity(2).unwrap();
        assert!(waiter.join().unwrap());
        end();
        release.set();
        finish(pool);
    });
}

#[test]
fn a_large_waiter_against_two_pops() {
    check(2, || {
        let pool = build(weighed(2, 2));
        let (release, (large, trace)) = (occupy(&pool), tagged(2));
        (0..2).for_each(|_| _ = pool.submit(tagged(1).0).unwrap());
        begin();
        release.set();
        pool.submit_timeout(large, FOREVER).unwrap();
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}

/// The one pop that there will be makes room for both.
#[test]
fn two_small_waiters_against_one_pop() {
    check(1, || {
        let pool = build(weighed(2, 2));
        let (release, hold) = (occupy(&pool), Signal::shared());
        let mut large = held(&hold);
        large.tag = 2;
        pool.submit(large).unwrap();
        let waiter = wait_aside(&pool, tagged(1).0);
        let_settle();
        begin();
        release.set();
        pool.submit_timeout(tagged(1).0, FOREVER).unwrap();
        assert!(waiter.join().unwrap());
        end();
        hold.set();
        finish(pool);
    });
}

#[test]
fn evicting_two_against_pop() {
    check(2, || {
        let pool = build(weighed(2, 2).policy(DiscardOldest));
        let (release, (large, trace)) = (occupy(&pool), tagged(2));
        (0..2).for_each(|_| _ = pool.submit(tagged(1).0).unwrap());
        begin();
        release.set();
        pool.submit(large).unwrap();
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}

/// Each may hold one victim's room, and need the other's.
#[test]
fn evicting_two_against_evicting_two() {
    check(1, || {
        let pool = build(weighed(2, 2).policy(DiscardOldest));
        let release = occupy(&pool);
        (0..2).for_each(|_| _ = pool.submit(tagged(1).0).unwrap());
        begin();
        let submit = submit_aside(&pool, tagged(2).0);
        let taken = [settle(pool.submit(tagged(2).0)), submit.join().unwrap()];
        end();
        assert!(taken.contains(&true));
        let stats = pool.stats();
        assert_eq!((stats.queued, stats.queued_bytes), (1, 2));
        release.set();
        finish(pool);
    });
}

/// The victim was larger than the task that takes its place, and the worker stays busy.
#[test]
fn an_eviction_against_a_blocked_submitter() {
    check(2, || {
        let pool = build(weighed(2, 2).policy(DiscardOldest));
        let (release, (large, trace)) = (occupy(&pool), tagged(2));
        pool.submit(large).unwrap();
        let submitter = pool.submitter();
        begin();
        let evict = thread::spawn(move || settle(submitter.submit(tagged(1).0)));
        pool.submit_timeout(tagged(1).0, FOREVER).unwrap();
        assert!(evict.join().unwrap());
        assert_eq!(trace.end(), End::Lost(Loss::Evicted));
        end();
        release.set();
        finish(pool);
    });
}
