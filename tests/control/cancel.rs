//! Fitting into a service: work that is dropped with its client, and termination that is awaited.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Waker};

use ringpool::policy::DiscardOldest;
use ringpool::{Driver, Executor, Job, JoinError, Lanes, Loss, Pool, cancelled};

use crate::common::{Latch, Log, assert_ledger, comes_true, wait_until};
use crate::recorder::*;

/// A pool whose worker is busy for an hour.
fn stalled(driver: &Driver, deadlines: bool) -> Executor {
    let builder = Pool::single("test", 16).deadlines(deadlines);
    let (pool, clock) = (builder.driver(driver).build().unwrap(), driver.clone());
    pool.spawn(move || clock.spend(HOUR)).unwrap();
    driver.run_until_idle();
    pool
}

#[test]
fn the_tasks_of_clients_that_have_left_make_room_and_never_run() {
    let ran = Log::new();
    let pool = stalled(&Driver::new(), true);
    let request = |id| {
        let ran = ran.clone();
        pool.spawn(move || ran.push(id))
    };
    let clients = Vec::from_iter((0..16).map(|id| request(id).unwrap().cancel_on_drop()));
    request(16).unwrap_err();
    drop(clients);
    let live = request(17).unwrap();
    assert_eq!((pool.stats().cancelled, pool.stats().queued), (16, 1));
    assert_eq!((live.join(), ran.items()), (Ok(()), vec![17]));
    assert_ledger(&pool.stats());
}

#[test]
fn a_handle_says_how_the_kill_switch_ended_its_task() {
    let pool = stalled(&Driver::new(), false);
    let spawn = || pool.spawn(|| {}).unwrap();
    let handle = spawn();
    let kept = pool.drain();
    assert_eq!((handle.join(), kept.len()), (Err(JoinError::Drained), 1));
    let handle = spawn();
    pool.remote().drain();
    assert_eq!(handle.join(), Err(JoinError::Drained));
    let handle = spawn();
    pool.pause();
    pool.shutdown();
    assert_eq!(handle.join(), Err(JoinError::Lost(Loss::Closing)));
}

#[test]
fn a_running_task_learns_of_its_dropped_handle_or_of_shutdown_now() {
    for by_handle in [true, false] {
        let pool = Pool::single("test", 4).build().unwrap();
        let (seen, go) = (Log::new(), Latch::default());
        let (log, hold) = (seen.clone(), go.clone());
        let task = pool.spawn(move || {
            hold.wait();
            log.push(cancelled());
            log.push(comes_true(cancelled));
        });
        let (task, next) = (task.unwrap().cancel_on_drop(), pool.spawn(cancelled));
        pool.shutdown();
        go.open();
        wait_until("it runs", || seen.len() == 1);
        if by_handle {
            drop(task);
            assert_eq!(next.unwrap().join(), Ok(false));
        } else {
            assert_eq!(pool.shutdown_now().len(), 1);
            assert_eq!(futures_executor::block_on(task), Ok(()));
        }
        assert_eq!((seen.items(), cancelled()), (vec![false, true], false));
    }
}

#[test]
fn termination_wakes_a_future_that_outlives_the_pool() {
    let rig = Rig::busy(single(4));
    let woken = Arc::new(Flag(false.into()));
    let waker = Waker::from(Arc::clone(&woken));
    let mut terminated = pin!(rig.terminated());
    let mut poll = || terminated.as_mut().poll(&mut Context::from_waker(&waker));
    rig.shutdown();
    rig.driver.advance(SECOND - MS);
    assert!(poll().is_pending());
    drop(rig);
    assert!(woken.0.load(SeqCst) && poll().is_ready());
}

#[test]
fn lanes_have_terminated_when_the_last_has() {
    let driver = Driver::new();
    let lanes = Lanes::builder("test", 2).capacity(4).driver(&driver);
    let lanes = lanes.build_with(Recorder::on(&driver).factory()).unwrap();
    let mut terminated = pin!(lanes.terminated());
    let mut poll = || {
        terminated
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
    };
    lanes.lane_at(1).submit(1).unwrap();
    lanes.shutdown();
    driver.advance(SECOND - MS);
    assert!(poll().is_pending());
    driver.advance(MS);
    assert!(poll().is_ready());
}

#[test]
fn a_job_inside_another_task_type_learns_its_ending_when_it_is_dropped() {
    let builder = Pool::single("test", 2).policy(DiscardOldest);
    let builder = builder.driver(&Driver::new());
    let pool = builder.build_with(|_| |(_, job): (u8, Job)| job.run());
    let pool = pool.unwrap();
    let spawn = || {
        let (job, handle) = Job::with_handle(|| 7);
        pool.try_submit((0, job)).map(|()| handle).unwrap()
    };
    pool.pause();
    let (evicted, drained) = (spawn(), spawn());
    pool.submit((0, Job::new(|| {}))).unwrap();
    assert_eq!(evicted.join(), Err(JoinError::Lost(Loss::Evicted)));
    let jobs = pool.drain();
    assert!(!drained.is_finished());
    jobs.into_iter().for_each(|(_, job)| job.run());
    assert_eq!(drained.join(), Ok(7));
    assert!(spawn().cancel());
    pool.resume();
    assert!(pool.flush(HOUR));
    assert_eq!((pool.stats().completed, pool.stats().cancelled), (1, 0));
}
