use std::time::Duration;

use ringpool::policy::{
    Abort, Backoff, Compose, Discard, DiscardOldest, Pending, Policy, RetryLater, Route, Verdict,
};
use ringpool::{Admission, Loss, Options, Pool, Reason};

use crate::rig::Rig;

const ORDER: u32 = 100;
const QUOTE: u32 = 200;
const LOG: u32 = 300;

fn by_kind() -> impl Policy<u32> {
    let rest = Route::when(|task| *task == QUOTE, DiscardOldest).otherwise(Discard);
    Route::when(|task| *task == ORDER, Abort).otherwise(rest)
}

#[test]
fn orders_abort_quotes_evict_and_logs_drop() {
    let rig = Rig::full(by_kind());
    assert_eq!(rig.submit(ORDER), Err((ORDER, Reason::Saturated)));
    assert_eq!(rig.submit(QUOTE), Ok(Admission::Accepted));
    assert_eq!(rig.submit(LOG), Ok(Admission::Discarded));
    assert_eq!(rig.figure("route", "matched"), 2);
    rig.finish();
    assert_eq!(rig.ran.items(), [0, QUOTE]);
    assert_eq!(
        rig.lost.items(),
        [(1, Loss::Evicted), (LOG, Loss::Discarded)]
    );
}

#[test]
fn a_quote_does_not_evict_an_order_of_higher_priority() {
    let rig = Rig::of(Pool::single("rig", 1).priorities(2).policy(by_kind()));
    rig.submit(0).unwrap();
    crate::common::wait_until("the worker is held", || rig.ran.len() == 1);
    rig.pool
        .submit_with(ORDER, Options::new().priority(1))
        .unwrap();
    assert_eq!(rig.submit(QUOTE), Ok(Admission::Discarded));
    rig.finish();
    assert_eq!(rig.ran.items(), [0, ORDER]);
}

/// Keeps every task out, and panics when the pool closes.
struct Hostile;

impl Policy<u32> for Hostile {
    fn on_full<'a>(&self, task: Pending<'a, u32>) -> Verdict<'a, u32> {
        Err(task)
    }

    fn screen(&self, _: &u32) -> Result<(), Reason> {
        Err(Reason::Backlog)
    }

    fn on_close(&self) {
        panic!("on_close");
    }
}

#[test]
fn a_screen_applies_to_its_own_branch_and_both_hear_of_the_shutdown() {
    let later = RetryLater::new(1, Backoff::fixed(Duration::MAX), 1);
    let rig = Rig::full(Route::when(|task| *task == LOG, Hostile).otherwise(later));
    assert_eq!(rig.submit(LOG), Err((LOG, Reason::Backlog)));
    assert_eq!(rig.submit(ORDER), Ok(Admission::Deferred));
    assert_eq!(rig.finish().hook_panics, 1);
    assert_eq!(rig.ran.items().last(), Some(&ORDER));
}

#[test]
fn a_task_that_fails_the_test_goes_on_down_the_chain() {
    let rig = Rig::full(Route::when(|task| *task == LOG, Discard).or(DiscardOldest));
    assert_eq!(rig.submit(LOG), Ok(Admission::Discarded));
    assert_eq!(rig.submit(QUOTE), Ok(Admission::Accepted));
}
