//! Room for important tasks: reserves, `EvictLower`, and a `max_wait` for each level.

use std::time::Duration;

use ringpool::policy::{DiscardOldest, EvictLower};
use ringpool::{Loss, Options, Reason};

use crate::recorder::*;

#[test]
fn a_cancel_gets_in_when_the_queue_is_full_of_orders() {
    let rig = Rig::busy(single(4).priorities(2).reserve(1, 2));
    rig.fill([1, 2]);
    assert_eq!(rig.offer(3), Err(Reason::Saturated));
    rig.fill_with([11, 12], level(1));
    assert_eq!(rig.offer_with(13, level(1)), Err(Reason::Saturated));
    assert_eq!(rig.finish(), [0, 11, 12, 1, 2]);
}

#[test]
fn reserves_add_up_and_a_high_level_may_use_the_whole_capacity() {
    for (priority, room) in [(0, 3), (1, 5), (2, 5), (3, 6)] {
        let rig = Rig::busy(single(6).priorities(4).reserve(1, 2).reserve(3, 1));
        let fits = |_: &u32| rig.offer_with(1, level(priority)).is_ok();
        assert_eq!((0..9).take_while(fits).count(), room);
    }
}

#[test]
fn an_eviction_takes_no_reserved_room() {
    let rig = Rig::busy(single(3).priorities(2).reserve(1, 1).policy(DiscardOldest));
    rig.fill(1..5);
    rig.fill_with([11], level(1));
    assert_eq!(rig.lost.items(), lost_as(Loss::Evicted, [1, 2]));
    assert_eq!(rig.finish(), [0, 11, 3, 4]);
}

#[test]
fn evict_lower_takes_only_a_strictly_less_important_task() {
    let rig = Rig::busy(single(3).priorities(3).policy(EvictLower));
    rig.fill_with([11], level(1));
    rig.fill([1, 2]);
    assert_eq!(rig.offer(3), Err(Reason::Saturated));
    rig.fill_with([21], level(2));
    rig.fill_with([12], level(1));
    assert_eq!(rig.offer_with(13, level(1)), Err(Reason::Saturated));
    rig.fill_with([22], level(2));
    assert_eq!(rig.lost.items(), lost_as(Loss::Evicted, [1, 2, 11]));
    assert_eq!(rig.finish(), [0, 21, 22, 12]);
}

#[test]
fn evict_lower_evicts_nothing_in_a_pool_without_priorities() {
    for builder in [single(1), single(1).conflate(9, |_| None)] {
        let rig = Rig::busy(builder.policy(EvictLower));
        rig.fill([1]);
        assert_eq!(rig.offer(2), Err(Reason::Saturated));
    }
}

#[test]
fn each_level_can_have_its_own_max_wait() {
    let builder = single(8).priorities(3).max_wait(HOUR);
    let builder = builder.max_wait_for(0, MS).max_wait_for(2, Duration::MAX);
    let rig = Rig::busy(builder);
    for priority in 0..3 {
        rig.fill_with([u32::from(priority) + 1], level(priority));
    }
    rig.driver.advance(HOUR);
    assert_eq!(rig.lost.items(), [(1, Loss::Expired)]);

    rig.set_max_wait(MS).unwrap();
    rig.pause();
    rig.fill_with([12], level(1));
    rig.fill_with([13], level(2));
    rig.driver.advance(2 * HOUR);
    rig.resume();
    assert_eq!(rig.finish(), [0, 3, 2, 13]);
}

#[test]
fn the_submits_that_never_ask_the_policy_take_options() {
    let rig = Rig::busy(single(2).priorities(2).reserve(1, 1).policy(DiscardOldest));
    let attempt = |task, options| rig.counted(task, |task| rig.try_submit_with(task, options));
    assert_eq!(attempt(1, level(0)), Ok(()));
    assert_eq!(attempt(2, level(0)), Err(Reason::Saturated));
    assert_eq!(attempt(3, level(2)), Err(Reason::Unsupported));
    assert_eq!(attempt(11, level(1)), Ok(()));
    let wait = |task, options| rig.counted(task, |t| rig.submit_timeout_with(t, options, HOUR));
    let dated = Options::new().deadline(rig.driver.now());
    assert_eq!(wait(4, dated), Err(Reason::Unsupported));
    assert_eq!((wait(12, level(1)), rig.driver.elapsed()), (Ok(()), SECOND));
    assert_eq!(rig.finish(), [0, 11, 12, 1]);
}

#[test]
fn a_cancel_does_not_wait_behind_orders_that_wait() {
    let rig = Rig::busy(single(2).priorities(2).reserve(1, 1));
    rig.fill([1]);
    rig.fill_with([11], level(1));
    let mut orders = [2, 3, 4].map(|task| rig.waiter(task, level(0)));
    let mut cancel = rig.waiter(12, level(1));
    rig.driver.advance(SECOND);
    assert!(!orders.iter_mut().any(Waiter::gets_in) && cancel.gets_in());

    // Room is now kept for the first order, but not from a cancel.
    rig.driver.advance(SECOND);
    assert!(!orders.iter_mut().any(Waiter::gets_in));
    rig.fill_with([13], level(1));
}
