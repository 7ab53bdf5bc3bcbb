use std::sync::{Arc, OnceLock};

use ringpool::policy::{Abort, Compose, Discard, Forward, Pending, Policy, Verdict};
use ringpool::{Admission, Pool, Reason};

use crate::common::Latch;
use crate::rig::Rig;

#[test]
fn the_fallback_runs_the_overflow() {
    let backup = Rig::empty(Abort);
    let rig = Rig::full(Forward::to(&backup.pool));
    assert_eq!(rig.submit(2), Ok(Admission::Forwarded));
    assert_eq!(rig.figure("forward", "forwarded"), 1);
    assert_eq!((rig.finish().forwarded, backup.finish().completed), (1, 1));
    assert_eq!(backup.ran.items(), [2]);
}

#[test]
fn both_full_returns_the_task_whatever_the_fallbacks_policy() {
    let backup = Rig::full(Discard);
    let rig = Rig::full(Forward::to(backup.pool.submitter()));
    assert_eq!(rig.submit(2), Err((2, Reason::Saturated)));
    assert_eq!(rig.figure("forward", "refused"), 1);
    assert_eq!(backup.finish().discarded, 0);
}

#[test]
fn a_closed_fallback_does_not_pass_for_a_closing_pool() {
    let (closed, open) = (Rig::empty(Abort), Rig::empty(Abort));
    closed.finish();
    let alone = Rig::full(Forward::to(&closed.pool));
    assert_eq!(alone.submit(2), Err((2, Reason::Saturated)));
    let chained = Rig::full(Forward::to(&closed.pool).or(Forward::to(&open.pool)));
    assert_eq!(chained.submit(2), Ok(Admission::Forwarded));
    assert_eq!(chained.figure("forward", "refused"), 1);
    assert_eq!(chained.figure("forward", "forwarded"), 1);
}

#[test]
fn a_forwarded_job_resolves_its_handle() {
    let backup = Pool::single("backup", 1).build().unwrap();
    let pool = Pool::cached("jobs", 1)
        .policy(Forward::to(&backup))
        .build()
        .unwrap();
    let latch = Latch::default();
    let held = latch.clone();
    pool.execute(move || held.wait()).unwrap();
    let thread = pool.spawn(|| std::thread::current().name().map(str::to_owned));
    assert_eq!(thread.unwrap().join(), Ok(Some("backup-0".to_owned())));
    latch.open();
}

/// A pool must exist before it can be forwarded to, so a circle takes a policy that is set later.
#[derive(Clone, Default)]
struct Late(Arc<OnceLock<Box<dyn Policy<u32>>>>);

impl Policy<u32> for Late {
    fn on_full<'a>(&self, task: Pending<'a, u32>) -> Verdict<'a, u32> {
        self.0.get().unwrap().on_full(task)
    }
}

#[test]
fn two_full_pools_that_forward_to_each_other_refuse_once() {
    let late = Late::default();
    let first = Rig::full(late.clone());
    let second = Rig::full(Forward::to(&first.pool));
    late.0.set(Box::new(Forward::to(&second.pool))).unwrap();
    assert_eq!(first.submit(2), Err((2, Reason::Saturated)));
    assert_eq!(
        (first.finish().saturated, second.finish().saturated),
        (1, 1)
    );
}
