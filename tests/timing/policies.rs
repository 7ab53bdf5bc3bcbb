//! The policies that wait, retry or cool down.

use std::time::Duration;

use ringpool::policy::{Backoff, Block, Breaker, Policy, Retry, RetryLater};
use ringpool::{Admission, Builder, Loss, Options, Reason};

use crate::recorder::*;

type Boxed = Rig<Box<dyn Policy<u32>>>;

const CLOSED: u64 = 0;
const HALF_OPEN: u64 = 1;
const WINDOW: Duration = Duration::from_millis(20);
const COOL_DOWN: Duration = Duration::from_millis(100);

/// Task 0 has just begun, and the queue is full of those from 1.
fn full(builder: Builder<u32>, policy: impl Policy<u32>) -> Boxed {
    let rig = Rig::busy(builder.policy(Box::new(policy) as _));
    rig.fill(1..=rig.stats().capacity.unwrap() as u32);
    rig
}

#[track_caller]
fn figure(rig: &Boxed, name: &str) -> u64 {
    let figures = rig.remote().figures();
    figures.iter().find(|f| f.name == name).unwrap().value
}

#[test]
fn block_hands_the_task_back_after_the_timeout() {
    for timeout in [Duration::ZERO, 5 * MS] {
        let rig = full(single(1), Block::up_to(timeout));
        assert_eq!(rig.offer(2), Err(Reason::Saturated));
        assert_eq!(
            (rig.driver.elapsed(), figure(&rig, "timed_out")),
            (timeout, 1)
        );
        assert_eq!(rig.finish(), [0, 1]);
    }
}

#[test]
fn retry_pauses_before_each_attempt_and_then_hands_the_task_back() {
    let rig = full(single(1), Retry::new(3, Backoff::fixed(2 * MS)));
    assert_eq!(
        (rig.offer(2), rig.driver.elapsed()),
        (Err(Reason::Saturated), 6 * MS)
    );
    assert_eq!((figure(&rig, "offers"), figure(&rig, "exhausted")), (3, 1));
    assert_eq!((rig.finish(), rig.stats().saturated), (vec![0, 1], 1));
}

#[test]
fn a_later_retry_gets_in() {
    let rig = full(single(1), Retry::new(u32::MAX, Backoff::fixed(400 * MS)));
    rig.fill([2]);
    assert_eq!((figure(&rig, "offers"), figure(&rig, "admitted")), (3, 1));
    assert_eq!(rig.finish(), [0, 1, 2]);
}

#[test]
fn retry_later_returns_at_once_and_the_task_runs_when_there_is_room() {
    let rig = full(
        single(1),
        RetryLater::new(u32::MAX, Backoff::fixed(300 * MS), 4),
    );
    assert_eq!(
        (rig.offer(2), rig.driver.elapsed()),
        (Ok(Admission::Deferred), Duration::ZERO)
    );
    rig.driver.advance(900 * MS);
    assert_eq!((figure(&rig, "offers"), figure(&rig, "held")), (3, 1));
    rig.driver.advance(300 * MS);
    assert_eq!((figure(&rig, "admitted"), figure(&rig, "held")), (1, 0));
    assert_eq!((rig.finish(), rig.stats().replayed), (vec![0, 1, 2], 1));
}

#[test]
fn retry_later_reports_exhaustion_and_frees_the_place() {
    let rig = full(
        single(1),
        RetryLater::new(200, Backoff::exponential(MS / 1000, MS), 1),
    );
    for task in [2, 3] {
        assert_eq!(rig.offer(task), Ok(Admission::Deferred));
        rig.driver.advance(200 * MS);
    }
    assert_eq!(rig.lost.items(), lost_as(Loss::RetriesExhausted, [2, 3]));
    assert_eq!(
        (figure(&rig, "offers"), figure(&rig, "exhausted")),
        (400, 2)
    );
    assert_eq!((rig.finish(), rig.stats().deferred_lost), (vec![0, 1], 2));
}

#[test]
fn a_task_that_retry_later_holds_expires_though_the_pool_stays_full() {
    let policy = RetryLater::new(u32::MAX, Backoff::fixed(MS), 1);
    let rig = full(single(1).deadlines(true), policy);
    let options = Options::new().deadline(rig.driver.now() + 5 * MS);
    assert_eq!(rig.offer_with(2, options), Ok(Admission::Deferred));
    rig.driver.advance(4 * MS);
    assert_eq!(figure(&rig, "held"), 1);
    rig.driver.advance(2 * MS);
    assert_eq!(
        (rig.lost.items(), figure(&rig, "held")),
        (vec![(2, Loss::Expired)], 0)
    );
    assert_eq!(rig.finish(), [0, 1]);
    let s = rig.stats();
    assert_eq!((s.expired, s.replayed, s.deferred_lost), (1, 1, 0));
}

/// A full pool whose breaker has opened, and has just cooled down.
fn half_open() -> Boxed {
    let breaker = Breaker::new(0.5, WINDOW, COOL_DOWN).min_submits(1);
    let rig = full(single(3), breaker.probes(2));
    for (pause, opened) in [(WINDOW - MS, 0), (MS, 0), (COOL_DOWN - MS, 1)] {
        assert_eq!(rig.offer(9), Err(Reason::Saturated));
        assert_eq!(figure(&rig, "opened"), opened);
        rig.driver.advance(pause);
    }
    assert_eq!(rig.offer(9), Err(Reason::BreakerOpen));
    rig.driver.advance(MS);
    assert_eq!(figure(&rig, "state"), HALF_OPEN);
    rig
}

#[test]
fn a_breaker_closes_when_its_probes_find_room() {
    let rig = half_open();
    rig.took(rig.drain());
    rig.fill(4..7);
    assert_eq!((figure(&rig, "state"), figure(&rig, "opened")), (CLOSED, 1));
}

#[test]
fn one_probe_that_finds_the_pool_full_opens_the_breaker_again() {
    let rig = half_open();
    assert_eq!(
        (rig.offer(9), figure(&rig, "opened")),
        (Err(Reason::Saturated), 2)
    );
    rig.driver.advance(COOL_DOWN);
    rig.try_submit(9).unwrap_err();
    rig.driver.advance(WINDOW);
    assert_eq!(figure(&rig, "opened"), 3);
}

#[test]
fn a_breaker_leaves_half_open_though_the_probe_never_finishes_or_is_lost() {
    for is_lost in [false, true] {
        let rig = half_open();
        rig.took(rig.drain());
        rig.fill([4]);
        if is_lost {
            assert_eq!(rig.shutdown_now(), [4]);
        }
        rig.driver.advance(WINDOW);
        assert_eq!((figure(&rig, "state"), rig.stats().completed), (CLOSED, 0));
    }
}
