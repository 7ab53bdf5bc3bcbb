use std::thread;
use std::time::{Duration, Instant};

use ringpool::policy::{Backoff, Compose, Discard, Retry};
use ringpool::{Admission, Pool, Reason};

use crate::common::{PATIENCE, wait_until};
use crate::rig::{MS, Rig};

#[test]
fn it_pauses_before_each_attempt_and_then_hands_the_task_back() {
    let (rig, start) = (
        Rig::full(Retry::new(3, Backoff::fixed(2 * MS))),
        Instant::now(),
    );
    assert_eq!(rig.submit(2), Err((2, Reason::Saturated)));
    assert!(start.elapsed() >= 6 * MS);
    assert_eq!(rig.figure("retry", "offers"), 3);
    assert_eq!(rig.figure("retry", "exhausted"), 1);
    let stats = rig.finish();
    assert_eq!((stats.saturated, stats.rejected), (1, 1));
}

#[test]
fn a_later_attempt_gets_in() {
    let rig = Rig::full(Retry::new(u32::MAX, Backoff::fixed(MS)));
    thread::scope(|scope| {
        let retrying = scope.spawn(|| rig.submit(2));
        wait_until("two attempts fail", || rig.figure("retry", "offers") >= 2);
        rig.latch.open();
        assert_eq!(retrying.join().unwrap(), Ok(Admission::Accepted));
    });
    rig.finish();
    assert_eq!(rig.ran.items(), [0, 1, 2]);
    assert_eq!(rig.figure("retry", "admitted"), 1);
}

#[test]
fn two_hundred_attempts_saturate_at_the_cap() {
    for first in [Duration::ZERO, MS / 1000, Duration::MAX] {
        let rig = Rig::full(Retry::new(200, Backoff::exponential(first, MS / 50)));
        assert_eq!(rig.submit(2), Err((2, Reason::Saturated)));
        assert_eq!(rig.figure("retry", "offers"), 200);
    }
}

#[test]
fn a_shutdown_ends_an_endless_pause() {
    let endless = Duration::MAX;
    for backoff in [
        Backoff::fixed(endless),
        Backoff::exponential(endless, endless),
    ] {
        let rig = Rig::full(Retry::new(200, backoff).or(Discard));
        thread::scope(|scope| {
            let retrying = scope.spawn(|| rig.submit(2));
            wait_until("it is refused", || rig.pool.stats().saturated == 1);
            rig.pool.shutdown();
            assert_eq!(retrying.join().unwrap(), Err((2, Reason::Closing)));
        });
        assert_eq!(rig.figure("retry", "exhausted"), 0);
    }
}

#[test]
fn the_only_worker_does_not_retry_against_itself() {
    let retry = Retry::new(u32::MAX, Backoff::fixed(Duration::MAX));
    let pool = Pool::single("own", 1).policy(retry).build().unwrap();
    let own = pool.submitter();
    let outcome = pool.spawn(move || {
        own.execute(|| {}).unwrap();
        own.execute(|| {}).map_err(|refused| refused.reason())
    });
    let outcome = outcome.unwrap().join_timeout(PATIENCE).unwrap();
    assert_eq!(outcome, Ok(Err(Reason::Saturated)));
}
