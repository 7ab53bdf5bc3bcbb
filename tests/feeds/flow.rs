//! The pool's promises, for tasks that come through a feed.

use std::time::Duration;

use ringpool::policy::{Block, Discard, DiscardOldest, Policy};
use ringpool::{AfterPanic, Loss, Options, Reason};

use crate::recorder::*;

#[test]
fn its_capacity_is_exact_and_apart_from_the_pools_on_every_lap() {
    for capacity in [1, 3, 8, 100] {
        let rig = Rig::driven(single(1));
        let mut feed = rig.feed(capacity as usize).unwrap();
        for lap in 0..5 {
            rig.fill_feed(&mut feed, lap * capacity..(lap + 1) * capacity);
            assert_eq!(rig.send(&mut feed, 999), Err(Reason::Saturated));
            let (s, all) = (rig.stats(), capacity as usize);
            assert_eq!((s.queued, s.feed_queued, s.feed_capacity), (all, all, all));
            assert_eq!((s.capacity, s.saturated), (Some(1), u64::from(lap) + 1));
            assert_eq!(s.last_saturation.unwrap().queued, all);
            assert!(rig.flush(HOUR));
        }
        assert_eq!(rig.finish(), Vec::from_iter(0..5 * capacity));
    }
}

#[test]
fn it_never_asks_the_policy() {
    let policies: [Box<dyn Policy<u32>>; 3] = [
        Box::new(Discard),
        Box::new(DiscardOldest),
        Box::new(Block::up_to(HOUR)),
    ];
    for policy in policies {
        let rig = Rig::busy(single(1).policy(policy));
        let mut feed = rig.feed(1).unwrap();
        rig.fill_feed(&mut feed, [1]);
        assert_eq!(rig.send(&mut feed, 2), Err(Reason::Saturated));
        assert_eq!(rig.finish(), [0, 1]);
    }
}

#[test]
fn the_policys_screen_applies() {
    let rig = Rig::driven(single(1).policy(EvenOnly));
    let mut feed = rig.feed(4).unwrap();
    rig.fill_feed(&mut feed, [2]);
    assert_eq!(rig.send(&mut feed, 3), Err(Reason::Backlog));
    let waited = rig.counted(5, |task| feed.submit_timeout(task, HOUR));
    assert_eq!(waited, Err(Reason::Backlog));
    assert_eq!(rig.stats().saturated, 0);
    rig.shutdown();
    assert_eq!(rig.send(&mut feed, 7), Err(Reason::Closing));
    assert_eq!(rig.finish(), [2]);
}

#[test]
fn a_timed_submit_waits_for_room_and_no_longer_than_told() {
    let rig = Rig::busy(single(1));
    let mut feed = rig.feed(1).unwrap();
    rig.fill_feed(&mut feed, [1]);
    let mut wait = |task, timeout| rig.counted(task, |task| feed.submit_timeout(task, timeout));
    assert_eq!(wait(2, Duration::ZERO), Err(Reason::Saturated));
    assert_eq!(wait(3, 300 * MS), Err(Reason::Saturated));
    assert_eq!(rig.driver.elapsed(), 300 * MS);
    assert_eq!(wait(4, Duration::MAX), Ok(()));
    assert_eq!((rig.driver.elapsed(), rig.stats().saturated), (SECOND, 3));
    assert_eq!(rig.finish(), [0, 1, 4]);
}

#[test]
fn flush_waits_for_its_tasks_and_their_end_of_batch() {
    let rig = Rig::driven(single(1));
    let mut feed = rig.feed(4).unwrap();
    rig.fill_feed(&mut feed, 0..3);
    assert!(!rig.flush(3 * SECOND - MS));
    assert!(rig.flush(MS));
    let mut calls = rig.handler.calls.items();
    calls.retain(|call| *call != Call::Idle);
    assert!(calls.ends_with(&[Call::Handle(2), Call::EndOfBatch]));
    assert_eq!(rig.stats().completed, 3);
}

#[test]
fn shutdown_runs_its_tasks_and_refuses_more_whether_it_is_full_or_not() {
    for capacity in [3, 8] {
        let rig = Rig::driven(single(1));
        let mut feed = rig.feed(capacity).unwrap();
        rig.fill_feed(&mut feed, 0..3);
        rig.shutdown();
        assert_eq!(rig.send(&mut feed, 3), Err(Reason::Closing));
        let waited = rig.counted(4, |task| feed.submit_timeout(task, HOUR));
        assert_eq!((waited, rig.stats().saturated), (Err(Reason::Closing), 0));
        assert_eq!(rig.finish(), [0, 1, 2]);
        drop(rig);
        assert_eq!(feed.try_submit(5).unwrap_err().reason(), Reason::Closing);
    }
}

#[test]
fn shutdown_now_returns_its_tasks_in_order() {
    let rig = Rig::busy(single(1));
    let (mut open, mut dropped) = (rig.feed(4).unwrap(), rig.feed(4).unwrap());
    rig.fill([1]);
    rig.fill_feed(&mut open, 2..5);
    rig.fill_feed(&mut dropped, 5..7);
    drop(dropped);
    assert_eq!(rig.took(rig.shutdown_now()), [1, 2, 3, 4, 5, 6]);
    assert_eq!(rig.send(&mut open, 7), Err(Reason::Closing));
    assert_eq!(rig.finish(), [0]);
}

#[test]
fn a_panic_costs_one_task_or_stops_the_pool() {
    for (action, ran, lost) in [
        (AfterPanic::Replace, &[1, POISON, 2][..], &[][..]),
        (AfterPanic::Stop, &[1, POISON], &[(2, Loss::Closing)]),
    ] {
        let rig = Rig::driven(single(1).after_panic(action));
        rig.fill_feed(&mut rig.feed(4).unwrap(), [1, POISON, 2]);
        assert_eq!(rig.finish(), ran);
        assert_eq!(rig.lost.items(), lost);
    }
}

#[test]
fn a_dropped_feeds_tasks_run_and_stay_in_the_ledger() {
    let rig = Rig::driven(single(1));
    rig.fill_feed(&mut rig.feed(4).unwrap(), 0..3);
    assert_eq!(rig.stats().feed_capacity, 4);
    rig.driver.advance(HOUR);
    assert_eq!((rig.stats().feed_capacity, rig.stats().accepted), (0, 3));
    assert_eq!(rig.finish(), [0, 1, 2]);
}

#[test]
fn a_feed_that_is_always_full_starves_neither_another_nor_the_shared_queue() {
    let rig = Rig::busy(single(4));
    let (mut greedy, mut quiet) = (rig.feed(1024).unwrap(), rig.feed(4).unwrap());
    rig.fill([1, 2]);
    rig.fill_feed(&mut quiet, [3, 4]);
    for _ in 0..600 {
        while rig.send(&mut greedy, 9).is_ok() {}
        rig.driver.advance(SECOND);
    }
    assert!((1..5).all(|task| rig.ran().contains(&task)));
}

#[test]
fn a_feed_that_is_never_empty_does_not_hold_up_a_delayed_task() {
    let rig = Rig::busy(single(4).delays(true));
    rig.fill_feed(&mut rig.feed(1024).unwrap(), [9; 1000]);
    rig.fill_with([1], Options::new().at(rig.driver.now() + 5 * SECOND));
    rig.driver.advance(4 * SECOND);
    assert!(!rig.ran().contains(&1));
    rig.driver.advance(4 * SECOND);
    assert!(rig.ran().contains(&1));
}

#[test]
fn a_feed_that_is_never_empty_does_not_hold_up_a_waiter_behind_kept_futures() {
    let rig = Rig::busy(single(1));
    rig.fill([1]);
    rig.fill_feed(&mut rig.feed(1024).unwrap(), [9; 1000]);
    let _kept = [8; 2].map(|task| rig.waiter(task, level(0)));
    let mut waiter = rig.waiter(2, level(0));
    rig.driver.advance(10 * SECOND);
    assert!(waiter.gets_in());
}

#[test]
fn a_shared_queue_that_is_always_full_does_not_starve_a_feed() {
    let rig = Rig::busy(single(1024));
    rig.fill_feed(&mut rig.feed(4).unwrap(), [1]);
    for _ in 0..300 {
        while rig.offer(9).is_ok() {}
        rig.driver.advance(SECOND);
    }
    assert!(rig.ran().contains(&1));
}

#[test]
fn its_tasks_expire_by_the_time_of_their_own_submit() {
    let rig = Rig::busy(single(1).max_wait(700 * MS));
    let mut feed = rig.feed(4).unwrap();
    rig.fill_feed(&mut feed, [1, 2]);
    rig.driver.advance(500 * MS);
    rig.fill_feed(&mut feed, [3]);
    assert_eq!(rig.finish(), [0, 3]);
    assert_eq!(rig.lost.items(), lost_as(Loss::Expired, [1, 2]));
}

#[test]
fn sampled_latency_sees_its_tasks_sent_singly_or_in_batches() {
    for batch in [1, 3, 8] {
        let rig = Rig::driven(single(1).sample_latency(8));
        let mut feed = rig.feed(8).unwrap();
        for _ in 0..2400 / batch {
            match batch {
                1 => rig.fill_feed(&mut feed, [0]),
                _ => feed.submit_from(&mut vec![0; batch]).unwrap(),
            }
            assert!(rig.flush(HOUR));
        }
        let latency = rig.latency();
        assert!((290..=310).contains(&latency.wait().count()), "{latency:?}");
        assert_eq!(latency.run().count(), latency.wait().count());
        // A stale stamp would show as a wait of more than its batch.
        assert!(latency.wait().max().unwrap() < batch as u32 * SECOND);
    }
}
