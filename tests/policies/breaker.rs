use std::time::Duration;

use ringpool::policy::{Abort, Backoff, Block, Breaker, Compose, Forward, Policy, Retry};
use ringpool::{Admission, Reason};

use crate::common::{PATIENCE, wait_until};
use crate::rig::{MS, Rig, parts};

const CLOSED: u64 = 0;
const OPEN: u64 = 2;

fn state<P: Policy<u32>>(rig: &Rig<P>) -> u64 {
    rig.figure("breaker", "state")
}

/// A full pool, overloaded until its breaker has opened once.
fn tripped<P: Policy<u32>>(policy: P) -> Rig<P> {
    let rig = Rig::full(policy);
    assert_eq!(state(&rig), CLOSED);
    wait_until("the breaker opens", || {
        _ = rig.submit(2);
        rig.figure("breaker", "opened") == 1
    });
    rig
}

fn drain<P>(rig: &Rig<P>) {
    rig.latch.open();
    assert!(rig.pool.flush(PATIENCE));
}

#[test]
fn when_open_it_refuses_every_kind_of_submit_though_there_is_room() {
    let rig = tripped(Breaker::new(0.5, MS, Duration::MAX));
    drain(&rig);
    let refused = Err((3, Reason::BreakerOpen));
    assert_eq!(rig.submit(3).map(drop), refused);
    assert_eq!(rig.pool.try_submit(3).map_err(parts), refused);
    assert_eq!(
        rig.pool.submit_timeout(3, Duration::MAX).map_err(parts),
        refused
    );
    assert_eq!(
        futures_executor::block_on(rig.pool.submit_async(3)).map_err(parts),
        refused
    );
    assert_eq!((state(&rig), rig.figure("breaker", "refused")), (OPEN, 4));
    assert_eq!(rig.finish().completed, 2);
    assert_eq!(rig.submit(3), Err((3, Reason::Closing)));
}

#[test]
fn when_open_nothing_after_it_waits_but_a_fallback_still_serves() {
    let backup = Rig::full(Abort);
    let waits = Block::up_to(MS).or(Retry::new(1, Backoff::fixed(MS)));
    let rig = tripped(
        Breaker::new(0.5, MS, Duration::MAX)
            .or(waits)
            .or(Forward::to(&backup.pool)),
    );
    let waited = || {
        (
            rig.figure("block", "timed_out"),
            rig.figure("retry", "offers"),
        )
    };
    let before = waited();
    assert_eq!(rig.submit(3), Err((3, Reason::BreakerOpen)));
    drain(&backup);
    assert_eq!(rig.submit(3), Ok(Admission::Forwarded));
    assert_eq!(waited(), before);
}

#[test]
fn it_stays_closed_within_the_window_and_below_the_minimum() {
    let endless = Breaker::new(0.5, Duration::MAX, Duration::MAX);
    let quiet = Breaker::new(0.5, Duration::ZERO, Duration::MAX).min_submits(1000);
    for rig in [endless, quiet].map(Rig::full) {
        for _ in 0..500 {
            assert_eq!(rig.submit(2), Err((2, Reason::Saturated)));
        }
        assert_eq!(state(&rig), CLOSED);
    }
}

#[test]
fn the_threshold_is_a_share_of_all_submits() {
    for (threshold, expected) in [(0.4, OPEN), (0.6, CLOSED)] {
        // Every other submit is refused for a bad option, and so is not saturated.
        let rig = Rig::full(Breaker::new(threshold, Duration::ZERO, Duration::MAX));
        for _ in 0..200 {
            rig.submit(2).unwrap_err();
            rig.pool.submit_after(2, MS).unwrap_err();
        }
        assert_eq!(state(&rig), expected);
    }
}

#[test]
fn racing_submitters_each_get_an_answer_and_it_closes_afterwards() {
    let breaker = Breaker::new(0.1, Duration::ZERO, MS / 20).min_submits(2);
    let rig = tripped(breaker.probes(2));
    let before = rig.figure("breaker", "refused");
    let kept_out = || {
        let answers = (0..2000).map(|_| rig.submit(3).unwrap_err().1);
        let answers = answers.filter(|reason| *reason != Reason::Saturated);
        let answers = answers.inspect(|reason| assert_eq!(*reason, Reason::BreakerOpen));
        answers.count() as u64
    };
    let kept_out: u64 = std::thread::scope(|scope| {
        let submitters = [(); 4].map(|()| scope.spawn(kept_out));
        submitters.map(|thread| thread.join().unwrap()).iter().sum()
    });
    assert_eq!(rig.figure("breaker", "refused") - before, kept_out);
    wait_until("it closes", || {
        drain(&rig);
        rig.submit(4).is_ok() && state(&rig) == CLOSED
    });
    rig.finish();
}
