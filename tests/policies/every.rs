//! What holds for every policy.

use std::sync::Arc;
use std::time::Duration;

use ringpool::policy::{
    Abort, Backoff, Block, Breaker, Compose, Discard, DiscardOldest, Forward, Pending, Policy,
    Retry, RetryLater, Route, Sample, Verdict,
};
use ringpool::{Pool, Reason};

use crate::common::{Latch, PATIENCE, assert_ledger, wait_until};
use crate::rig::{MS, Rig};

type Any<T = u32> = Box<dyn Policy<T>>;

const SOON: Backoff = Backoff::fixed(MS);

/// Holds a task until its pool has begun to close.
struct UntilClosing(Latch);

impl Policy<u32> for UntilClosing {
    fn on_full<'a>(&self, task: Pending<'a, u32>) -> Verdict<'a, u32> {
        self.0.wait();
        Err(task)
    }
}

impl Compose for UntilClosing {}

fn all(backup: &Pool<u32>) -> [Any; 7] {
    [
        Box::new(Block::up_to(Duration::MAX)),
        Box::new(Retry::new(1, SOON)),
        Box::new(RetryLater::new(1, SOON, 1)),
        Box::new(Forward::to(backup)),
        Box::new(Route::when(|_| true, Discard)),
        Box::new(Sample::one_in(1)),
        Box::new(Breaker::new(0.5, MS, MS).or(Discard)),
    ]
}

#[test]
fn none_hides_closing_even_from_a_submit_under_way() {
    let backup = Rig::empty(Abort);
    for policy in all(&backup.pool) {
        let closing = Latch::default();
        let rig = Rig::full(UntilClosing(closing.clone()).or(policy));
        std::thread::scope(|scope| {
            let under_way = scope.spawn(|| rig.submit(2));
            wait_until("it is refused", || rig.pool.stats().saturated == 1);
            rig.pool.shutdown();
            closing.open();
            assert_eq!(under_way.join().unwrap(), Err((2, Reason::Closing)));
        });
        assert_eq!(rig.submit(3), Err((3, Reason::Closing)));
        assert_eq!(rig.finish().rejected, 2);
    }
    assert_eq!(backup.finish().submitted, 0);
}

#[test]
fn every_drop_shows_in_a_counter_with_no_hook_set() {
    let dropping: [Any<Arc<()>>; 6] = [
        Box::new(Discard),
        Box::new(DiscardOldest),
        Box::new(Sample::one_in(3)),
        Box::new(Route::when(|_| true, Discard)),
        Box::new(RetryLater::new(1, Backoff::fixed(Duration::MAX), 100)),
        Box::new(Breaker::new(0.5, Duration::ZERO, Duration::MAX).or(Discard)),
    ];
    for policy in dropping {
        let (latch, task) = (Latch::default(), Arc::new(()));
        let held = latch.clone();
        let pool = Pool::single("bare", 1).policy(policy).build_with(move |_| {
            let held = held.clone();
            move |_| held.wait()
        });
        let pool = pool.unwrap();
        pool.submit(Arc::clone(&task)).unwrap();
        wait_until("the worker is held", || pool.stats().running == 1);
        for _ in 0..51 {
            pool.submit(Arc::clone(&task)).unwrap();
        }
        wait_until("the worker is busy", || pool.workers()[0].busy);
        pool.pause();
        pool.shutdown();
        latch.open();
        assert!(pool.await_termination(PATIENCE));
        let stats = pool.stats();
        assert_ledger(&stats);
        assert_eq!(stats.discarded + stats.evicted + stats.deferred_lost, 50);
        assert_eq!(Arc::strong_count(&task), 1);
    }
}

#[test]
fn a_bad_parameter_fails_the_build_with_its_name_and_value() {
    let breaker = |threshold| Box::new(Breaker::new(threshold, MS, MS));
    let no_attempts = || Retry::new(0, SOON);
    let bad: [(Any, &str); 13] = [
        (Box::new(no_attempts()), "`retry.attempts` (0)"),
        (
            Box::new(RetryLater::new(0, SOON, 1)),
            "`retry_later.attempts` (0)",
        ),
        (
            Box::new(RetryLater::new(1, SOON, 0)),
            "`retry_later.capacity` (0)",
        ),
        (
            Box::new(RetryLater::new(1, SOON, usize::MAX)),
            "`retry_later.capacity`",
        ),
        (Box::new(Sample::one_in(0)), "`sample.one_in` (0)"),
        (breaker(0.0), "`breaker.threshold` (0)"),
        (breaker(50.0), "`breaker.threshold` (50)"),
        (breaker(f64::NAN), "`breaker.threshold` (NaN)"),
        (Box::new(breaker(0.5).probes(0)), "`breaker.probes` (0)"),
        (
            Box::new(Sample::one_in(1).keep_by(no_attempts())),
            "`retry.attempts`",
        ),
        (
            Box::new(Route::when(|_| true, Abort).otherwise(no_attempts())),
            "`retry.attempts`",
        ),
        // A timer that has started must not keep the failed build from returning.
        (
            Box::new(RetryLater::new(1, SOON, 1).or(no_attempts())),
            "`retry.attempts`",
        ),
        (
            Box::new(no_attempts().or(RetryLater::new(1, SOON, 1))),
            "`retry.attempts`",
        ),
    ];
    for (policy, expected) in bad {
        let built = Pool::single("bad", 1).policy(policy).build_with(|_| drop);
        let error = built.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
