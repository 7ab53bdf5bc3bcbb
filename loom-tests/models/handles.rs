//! A handle always resolves, and its closure and result are each dropped once.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use loom_shim::model::{begin, check};
use loom_shim::thread;
use ringpool::{Executor, Job, JoinError, Loss, Pool, Wait};

use crate::rig::*;

fn executor() -> Executor {
    Pool::single("model", 1).wait(Wait::Park).build().unwrap()
}

#[test]
fn completion_against_join() {
    check(3, || {
        let pool = executor();
        begin();
        assert_eq!(pool.spawn(|| 42).unwrap().join(), Ok(42));
        finish(pool);
    });
}

#[test]
fn completion_against_await() {
    check(3, || {
        let pool = executor();
        begin();
        let mut handle = pool.spawn(|| 42).unwrap();
        // The handle moves to another task, whose waker must replace the first.
        let result = match poll(&mut handle) {
            std::task::Poll::Ready(result) => result,
            std::task::Poll::Pending => thread::spawn(|| block_on(handle)).join().unwrap(),
        };
        assert_eq!(result, Ok(42));
        finish(pool);
    });
}

#[test]
fn completion_against_cancel() {
    check(3, || {
        let pool = executor();
        let ran = Arc::new(AtomicBool::new(false));
        let runs = Arc::clone(&ran);
        begin();
        let handle = pool.spawn(move || runs.store(true, Relaxed)).unwrap();
        let cancelled = handle.cancel();
        assert_eq!(
            handle.join().err(),
            cancelled.then_some(JoinError::Cancelled)
        );
        assert_eq!(finish(pool).cancelled, u64::from(cancelled));
        assert_eq!(Arc::into_inner(ran).unwrap().into_inner(), !cancelled);
    });
}

#[test]
fn completion_against_drop() {
    check(3, || {
        let pool = executor();
        let result = Arc::new(());
        let returned = Arc::clone(&result);
        begin();
        let mut handle = pool.spawn(move || returned).unwrap();
        drop((poll(&mut handle), handle));
        assert_eq!(finish(pool).completed, 1);
        assert_eq!(Arc::strong_count(&result), 1);
    });
}

#[test]
fn a_dropped_job_against_cancel() {
    check(3, || {
        let (job, handle) = Job::with_handle(|| ());
        begin();
        let dropper = thread::spawn(|| drop(job));
        let expected = match handle.cancel() {
            true => JoinError::Cancelled,
            false => JoinError::Lost(Loss::Discarded),
        };
        assert_eq!(handle.join(), Err(expected));
        dropper.join().unwrap();
    });
}

#[test]
fn join_against_shutdown_now() {
    check(2, || {
        let pool = executor();
        pool.execute(|| {}).unwrap();
        let handle = pool.spawn(|| ()).unwrap();
        begin();
        let joiner = thread::spawn(|| handle.join());
        let drained = pool.shutdown_now();
        let result = joiner.join().unwrap();
        assert_eq!(result.err(), drained.first().map(|_| JoinError::Drained));
        finish(pool);
    });
}
