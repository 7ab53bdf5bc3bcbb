use std::thread;
use std::time::Duration;

use ringpool::policy::{Backoff, Compose, Discard, Retry};
use ringpool::{Pool, Reason};

use crate::common::{PATIENCE, wait_until};
use crate::rig::{MS, Rig};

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
