//! `max_bytes`. Here a task weighs as much as its number.

use std::time::Duration;

use ringpool::policy::{Abort, Backoff, Block, Discard, DiscardOldest, EvictLower};
use ringpool::policy::{Policy, Retry, RetryLater};
use ringpool::{Admission, Builder, Loss, Options, Reason};

use crate::recorder::*;

fn weighed() -> Builder<u32> {
    single(8).max_bytes(100, |&task| task as usize)
}

#[test]
fn the_bound_is_exact_and_counts_only_what_is_queued() {
    for builder in [
        weighed(),
        weighed().unbounded(),
        weighed().priorities(2),
        weighed().max_wait(HOUR),
        weighed().record_latency(true),
    ] {
        let rig = Rig::busy(builder);
        rig.fill([60, 30]);
        assert_eq!(rig.offer(11), Err(Reason::Saturated));
        rig.fill([10]);
        let s = rig.stats();
        assert_eq!((s.queued_bytes, s.max_bytes), (100, Some(100)));
        rig.driver.advance(SECOND);
        assert_eq!(rig.stats().queued_bytes, 40);
        assert_eq!(rig.took(rig.drain()), [30, 10]);
        rig.fill([100]);
        assert_eq!(rig.finish(), [0, 60, 100]);
    }
}

#[test]
fn the_capacity_still_bounds_light_tasks() {
    let rig = Rig::busy(weighed());
    rig.fill([0; 8]);
    assert_eq!(rig.offer(0), Err(Reason::Saturated));
}

#[test]
fn delayed_tasks_count() {
    let rig = Rig::driven(weighed().delays(true));
    rig.fill_with([80], Options::new().at(rig.driver.now() + HOUR));
    rig.fill([0]);
    assert_eq!(rig.offer(21), Err(Reason::Saturated));
    rig.driver.advance(HOUR);
    assert_eq!(rig.finish(), [0, 80]);
}

#[test]
fn a_task_over_the_whole_bound_comes_back_at_once_under_every_policy() {
    let backoff = Backoff::fixed(SECOND);
    let policies: [Box<dyn Policy<u32>>; 7] = [
        Box::new(Abort),
        Box::new(Discard),
        Box::new(DiscardOldest),
        Box::new(EvictLower),
        Box::new(Block::up_to(HOUR)),
        Box::new(Retry::new(3, backoff)),
        Box::new(RetryLater::new(3, backoff, 4)),
    ];
    for policy in policies {
        let rig = Rig::busy(weighed().policy(policy));
        rig.fill([50]);
        assert_eq!(rig.offer(101), Err(Reason::TooLarge));
        assert_eq!(rig.wait(101, HOUR), Err(Reason::TooLarge));
        let future = |task| futures_executor::block_on(rig.submit_async(task));
        assert_eq!(rig.counted(101, future), Err(Reason::TooLarge));
        let s = rig.stats();
        assert_eq!((rig.driver.elapsed(), s.saturated), (Duration::ZERO, 0));
        assert!(s.rejections().any(|count| count == (Reason::TooLarge, 3)));
        assert_eq!(rig.finish(), [0, 50]);
    }
}

#[test]
fn a_screen_does_not_pass_a_task_over_the_whole_bound_to_the_policy() {
    let rig = Rig::busy(weighed().policy(EvenOnly));
    assert_eq!(rig.offer(99), Ok(Admission::Discarded));
    assert_eq!(rig.offer(101), Err(Reason::TooLarge));
    assert_eq!(rig.finish(), [0]);
}

#[test]
fn block_waits_until_there_is_enough_room() {
    let rig = Rig::busy(weighed().policy(Block::up_to(HOUR)));
    rig.fill([30, 31, 32, 60]);
    assert_eq!(rig.driver.elapsed(), 2 * SECOND);
    assert_eq!(rig.finish(), [0, 30, 31, 32, 60]);
}

#[test]
fn a_large_waiter_is_not_starved_by_small_tasks() {
    let rig = Rig::busy(weighed());
    rig.fill([20; 5]);
    let mut large = rig.waiter(90, level(0));
    let got_in = (0..10).any(|_| {
        rig.driver.advance(SECOND);
        while rig.offer(20).is_ok() {}
        large.gets_in()
    });
    assert!(got_in);
}

#[test]
fn one_large_tasks_room_lets_in_every_waiter_that_fits() {
    let rig = Rig::busy(weighed());
    rig.fill([100]);
    let mut waiters = [20, 21, 22, 23].map(|task| rig.waiter(task, level(0)));
    rig.driver.advance(SECOND);
    assert!(waiters.iter_mut().all(Waiter::gets_in));
}

#[test]
fn a_large_waiter_that_gives_up_frees_the_room_that_was_kept_for_it() {
    let rig = Rig::busy(weighed());
    rig.fill([20; 5]);
    assert_eq!(rig.wait(90, SECOND * 3 / 2), Err(Reason::Saturated));
    rig.fill([19]);
}

#[test]
fn discard_oldest_evicts_as_many_as_it_needs_and_no_more() {
    let rig = Rig::busy(weighed().policy(DiscardOldest));
    rig.fill([10, 20, 30, 40, 55]);
    assert_eq!(rig.lost.items(), lost_as(Loss::Evicted, [10, 20, 30]));
    assert_eq!(rig.stats().queued_bytes, 95);
    assert_eq!(rig.finish(), [0, 40, 55]);
}

#[test]
fn nothing_is_evicted_for_a_task_that_would_not_fit_even_then() {
    let rig = Rig::busy(weighed().priorities(2).policy(DiscardOldest));
    rig.fill_with([70], level(1));
    rig.fill([20]);
    assert_eq!(rig.offer(31), Ok(Admission::Discarded));
    assert_eq!(rig.finish(), [0, 70, 20]);
}

#[test]
fn a_panic_in_the_weigher_hands_the_task_back() {
    let rig = Rig::driven(single(8).max_bytes(100, |&task| 100 / task as usize));
    assert_eq!(rig.offer(0), Err(Reason::HookPanicked));
    rig.fill([1]);
    assert_eq!((rig.finish(), rig.stats().hook_panics), (vec![1], 1));
}

#[test]
fn a_bound_of_terabytes_is_exact_too() {
    let rig = Rig::busy(single(8).max_bytes(3 << 40, |&task| (task as usize) << 40));
    for _ in 0..200 {
        rig.fill([1, 2]);
        assert_eq!(rig.offer(1), Err(Reason::Saturated));
        assert_eq!(rig.took(rig.drain()), [1, 2]);
    }
}
