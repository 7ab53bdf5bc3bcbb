//! A submit that finds the pool full clears the expired tasks at its head.

use std::thread;
use std::time::Instant;

use ringpool::policy::DiscardOldest;
use ringpool::{Loss, Options, Reason};

use crate::recorder::*;

fn expiring(rig: &Rig<impl ringpool::policy::Policy<u32>>) -> Options {
    Options::new().deadline(rig.driver.now() + MS)
}

#[test]
fn they_are_reported_and_make_room_behind_a_stalled_worker() {
    for builder in [
        single(3),
        single(3).priorities(2),
        single(3).max_capacity(9),
        single(9).max_bytes(3, |_| 1),
        single(3).conflate(9, |&task| Some(task as usize)),
        single(3).conflate(9, |_| None),
    ] {
        let rig = Rig::busy(builder.max_wait(600 * MS));
        rig.fill([1, 2]);
        rig.driver.advance(500 * MS);
        rig.fill([3]);
        assert_eq!(rig.offer(8), Err(Reason::Saturated));
        rig.driver.advance(200 * MS);
        rig.fill([4]);
        assert_eq!(rig.lost.items(), lost_as(Loss::Expired, [1, 2]));
        let s = rig.stats();
        assert_eq!((s.expired, s.queued, s.saturated), (2, 2, 1));
        assert_eq!(rig.finish(), [0, 3]);
    }
}

#[test]
fn a_live_head_keeps_its_place_and_counts_in_the_capacity() {
    let rig = Rig::busy(single(3).deadlines(true));
    rig.fill([1]);
    rig.fill_with([2], expiring(&rig));
    rig.fill([3]);
    rig.driver.advance(2 * MS);
    for _ in 0..3 {
        assert_eq!(rig.offer(9), Err(Reason::Saturated));
    }
    assert_eq!(rig.stats().queued, 3);
    assert!(!rig.flush(2 * SECOND));
    assert_eq!(rig.finish(), [0, 1, 3]);
}

#[test]
fn a_head_that_was_looked_at_is_still_first_to_be_drained_evicted_or_cleared() {
    let rig = Rig::busy(single(2).deadlines(true).policy(DiscardOldest));
    rig.fill(1..4);
    rig.counted(9, |task| rig.try_submit(task)).unwrap_err();
    assert_eq!(rig.took(rig.drain()), [2, 3]);
    rig.fill_with([4], expiring(&rig));
    rig.fill([5]);
    rig.counted(9, |task| rig.try_submit(task)).unwrap_err();
    rig.driver.advance(2 * MS);
    rig.fill([6]);
    assert_eq!(rig.lost.items(), [(1, Loss::Evicted), (4, Loss::Expired)]);
    assert!(rig.flush(HOUR));
    assert_eq!(rig.finish(), [0, 5, 6]);
}

#[test]
fn the_head_of_every_level_is_cleared() {
    let rig = Rig::busy(single(3).deadlines(true).priorities(3));
    rig.fill_with([11], level(1));
    rig.fill_with([1], expiring(&rig));
    rig.fill_with([21], expiring(&rig).priority(2));
    rig.driver.advance(2 * MS);
    rig.fill([2, 3]);
    assert_eq!(rig.finish(), [0, 11, 2, 3]);
}

#[test]
fn clearing_wakes_waiters_for_the_room_that_is_left() {
    let rig = Rig::busy(single(2).deadlines(true));
    rig.fill_with([1, 2], expiring(&rig));
    let mut waiter = rig.waiter(3, level(0));
    rig.driver.advance(2 * MS);
    rig.fill([4]);
    assert!(waiter.gets_in());
}

#[test]
fn live_tasks_stay_in_order_while_submitters_look_at_the_head() {
    let rig = Rig::threaded(single(4).deadlines(true), Recorder::new());
    let past = Options::new().deadline(Instant::now());
    thread::scope(|scope| {
        scope.spawn(|| (0..5000).for_each(|_| _ = rig.offer_with(0, past)));
        for task in 1..2000 {
            while rig.offer(task).is_err() {
                thread::yield_now();
            }
        }
    });
    assert!(rig.finish().into_iter().eq(1..2000));
}
