use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use ringpool::policy::{Compose, Degrade, Policy};
use ringpool::{Executor, Job, JoinError, Loss, Pool, Reason};

use crate::common::{Latch, PATIENCE, assert_ledger};
use crate::rig::figure;

fn while_full<P: Policy<Job>>(policy: P, test: impl FnOnce(&Executor<P>)) {
    let pool = Pool::cached("jobs", 1).policy(policy).build().unwrap();
    let latch = Latch::default();
    let held = latch.clone();
    pool.execute(move || held.wait()).unwrap();
    test(&pool);
    latch.open();
    assert!(pool.flush(PATIENCE));
    assert_eq!(pool.spawn(|| 42).unwrap().join(), Ok(42));
    assert!(pool.flush(PATIENCE));
    assert_ledger(&pool.stats());
}

#[test]
fn the_handle_resolves_with_the_default_and_the_closure_is_dropped_unrun() {
    while_full(Degrade::to(0), |pool| {
        let captured = Arc::new(Mutex::new(false));
        let ran = Arc::clone(&captured);
        let handle = pool.spawn(move || {
            *ran.lock().unwrap() = true;
            42
        });
        assert_eq!(Arc::strong_count(&captured), 1);
        assert_eq!(handle.unwrap().join(), Ok(0));
        assert!(!*captured.lock().unwrap());
        assert_eq!(figure(&pool.remote(), "degrade", "answered"), 1);
        assert_eq!(pool.stats().ran_in_caller, 1);
    });
}

#[test]
fn a_cache_miss_hands_the_job_back_whole() {
    let cache = Arc::new(Mutex::new(None::<i32>));
    let cached = Arc::clone(&cache);
    while_full(Degrade::with(move || *cached.lock().unwrap()), |pool| {
        let (job, handle) = Job::with_handle(|| 42);
        pool.submit(job).unwrap_err().into_inner().run();
        assert_eq!(handle.join(), Ok(42));
        assert_eq!(figure(&pool.remote(), "degrade", "missed"), 1);
        *cache.lock().unwrap() = Some(41);
        assert_eq!(pool.spawn(|| 42).unwrap().join(), Ok(41));
    });
}

#[test]
fn only_jobs_of_the_right_type_are_answered() {
    while_full(Degrade::to(0).or(Degrade::to("stale")), |pool| {
        assert_eq!(pool.spawn(|| "fresh").unwrap().join(), Ok("stale"));
        assert_eq!(pool.spawn(|| 1.5).unwrap_err().reason(), Reason::Saturated);
        assert_eq!(pool.execute(|| {}).unwrap_err().reason(), Reason::Saturated);
        assert_eq!(figure(&pool.remote(), "degrade", "answered"), 1);
    });
}

#[test]
fn a_panic_in_the_lookup_reaches_the_caller_and_the_handle_resolves() {
    while_full(Degrade::<i32>::with(|| panic!("lookup")), |pool| {
        let (job, handle) = Job::with_handle(|| 42);
        assert!(catch_unwind(AssertUnwindSafe(|| pool.submit(job))).is_err());
        assert_eq!(handle.join(), Err(JoinError::Lost(Loss::Discarded)));
    });
}
