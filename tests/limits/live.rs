//! Changing the capacity and `max_wait` of a running pool.

use ringpool::policy::DiscardOldest;
use ringpool::{Driver, Lanes, Loss, Reason};

use crate::recorder::*;

#[test]
fn lowering_the_capacity_drops_nothing() {
    let rig = Rig::busy(single(4).max_capacity(4));
    rig.fill(1..5);
    rig.remote().set_capacity(2).unwrap();
    assert_eq!((rig.stats().capacity, rig.stats().queued), (Some(2), 4));
    assert_eq!(rig.wait(5, HOUR), Ok(()));
    assert_eq!(rig.driver.elapsed(), 3 * SECOND);
    assert_eq!(rig.finish(), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn above_a_lowered_capacity_an_eviction_takes_one_task_for_one() {
    let rig = Rig::busy(single(4).max_capacity(4).policy(DiscardOldest));
    rig.fill(1..5);
    rig.set_capacity(1).unwrap();
    rig.fill([5]);
    assert_eq!(rig.finish(), [0, 2, 3, 4, 5]);
}

#[test]
fn raising_it_wakes_the_waiters_and_lets_in_exactly_that_many() {
    for builder in [single(1), single(1).conflate(4, |_| None)] {
        let rig = Rig::busy(builder.max_capacity(8));
        rig.fill([1]);
        let mut waiters = [2, 3, 4, 5].map(|task| rig.waiter(task, level(0)));
        rig.set_capacity(4).unwrap();
        let got_in = waiters.each_mut().map(Waiter::gets_in);
        assert_eq!(got_in, [true, true, true, false]);
        rig.set_capacity(8).unwrap();
        assert!(waiters[3].gets_in());
        rig.fill(6..9);
        assert_eq!(rig.offer(9), Err(Reason::Saturated));
    }
}

#[test]
fn a_capacity_out_of_bounds_is_refused_by_name() {
    let rig = Rig::driven(single(4).max_capacity(8).priorities(2).reserve(1, 2));
    assert_names(rig.set_capacity(9), &["`capacity`", "`max_capacity`"]);
    assert_names(rig.set_capacity(0), &["`capacity`", "at least 1"]);
    assert_names(rig.set_capacity(2), &["`capacity`", "`reserve`"]);
    assert_eq!(rig.stats().capacity, Some(4));
}

#[test]
fn a_pool_that_was_not_built_for_a_change_refuses_it_by_name() {
    for builder in [single(4), single(4).deadlines(true), single(4).unbounded()] {
        let rig = Rig::driven(builder);
        assert_names(rig.set_capacity(2), &["`max_capacity`"]);
        assert_names(rig.remote().set_max_wait(MS), &["`max_wait`"]);
    }
}

#[test]
fn a_new_max_wait_applies_to_queued_tasks() {
    for (first, second, ran) in [(HOUR, MS, &[0][..]), (MS, HOUR, &[0, 1])] {
        let rig = Rig::busy(single(4).max_wait(first));
        rig.fill([1]);
        rig.driver.advance(500 * MS);
        rig.remote().set_max_wait(second).unwrap();
        assert_eq!((rig.stats().max_wait, rig.lost.len()), (Some(second), 0));
        assert_eq!(rig.finish(), ran);
    }
}

#[test]
fn a_shorter_max_wait_makes_room_for_a_waiter() {
    let rig = Rig::busy(single(1).max_wait(HOUR));
    rig.fill([1]);
    rig.driver.advance(500 * MS);
    let mut waiter = rig.waiter(2, level(0));
    rig.set_max_wait(100 * MS).unwrap();
    assert!(waiter.gets_in());
    assert_eq!(rig.lost.items(), [(1, Loss::Expired)]);
}

#[test]
fn lanes_change_together() {
    let builder = Lanes::builder("test", 3).capacity(2).max_capacity(8);
    let builder = builder.max_wait(HOUR).driver(&Driver::new());
    let lanes = builder.build_with(Recorder::new().factory()).unwrap();
    lanes.set_capacity(5).unwrap();
    lanes.set_max_wait(MS).unwrap();
    assert_names(lanes.set_capacity(9), &["`max_capacity`"]);
    let limits = |s: ringpool::Stats| (s.capacity, s.max_wait);
    let each = Vec::from_iter(lanes.remotes().iter().map(|lane| limits(lane.stats())));
    assert_eq!(each, [(Some(5), Some(MS)); 3]);
}
