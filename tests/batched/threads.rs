//! Batches on real threads.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;
use std::time::Duration;

use ringpool::policy::Backoff;
use ringpool::{Batch, Builder, Failure, Pool, Wait};

use crate::common::{Latch, Log, PATIENCE, assert_ledger, wait_until};
use crate::rig::{HOUR, ms};

#[test]
fn a_linger_ends_under_every_way_of_waiting() {
    for wait in [Wait::Spin, Wait::Yield, Wait::Park, Wait::default()] {
        let builder = Pool::single("wait", 8).wait(wait);
        let pool = builder.build_batched(Batch::new(8).linger(ms(5)), |_| |_: &[u32]| Ok(()));
        let pool = pool.unwrap();
        pool.submit(0).unwrap();
        wait_until("the batch is sent", || pool.stats().completed == 1);
    }
}

#[test]
fn a_worker_in_its_sink_is_in_a_call() {
    let latch = Latch::default();
    let held = latch.clone();
    let pool = Pool::single("stuck", 8).build_batched(Batch::new(1), move |_| {
        let held = held.clone();
        move |_: &[u32]| {
            held.wait();
            Ok(())
        }
    });
    let pool = pool.unwrap();
    pool.submit(0).unwrap();
    wait_until("the sink is called", || {
        let worker = pool.remote().workers()[0];
        worker.in_call && !worker.busy
    });
    assert!(!pool.flush(ms(10)));
    latch.open();
    assert!(pool.flush(PATIENCE));
}

/// Each flush must cover all that was submitted before it, while the sink fails at random and
/// another thread pauses the pool. The linger never ends, so a lost wake-up fails the flush.
fn every_task_ends_once(builder: Builder<u32>, is_fed: bool) {
    const TASKS: u32 = 2000;
    let (ended, seeds) = (Log::new(), AtomicU32::new(0));
    let (lost, written) = (ended.clone(), ended.clone());
    let batch = Batch::new(16).linger(HOUR).backoff(Backoff::fixed(ms(1)));
    let batch = batch.max_bytes(40, |&task: &u32| task as usize % 7);
    let builder = builder.on_loss(move |task, _| lost.push(task));
    let pool = builder.build_batched(batch, move |_| {
        let mut random = fastrand::Rng::with_seed(seeds.fetch_add(1, Relaxed).into());
        let written = written.clone();
        move |batch: &[u32]| {
            if random.u8(..20) == 0 {
                return Err(Failure::retry("down"));
            }
            if batch.iter().any(|task| task % 100 == 0) {
                return Err(Failure::permanent("bad"));
            }
            batch.iter().for_each(|&task| written.push(task));
            Ok(())
        }
    });
    let pool = pool.unwrap();
    let (remote, is_done) = (pool.remote(), Arc::new(AtomicBool::new(false)));
    let stop = Arc::clone(&is_done);
    let pauser = thread::spawn(move || {
        while !stop.load(Relaxed) {
            remote.pause();
            remote.resume();
            thread::sleep(Duration::from_micros(500));
        }
    });
    let mut feed = is_fed.then(|| pool.feed(64).unwrap());
    for task in 0..TASKS {
        match &mut feed {
            Some(feed) => feed.submit_timeout(task, PATIENCE).unwrap(),
            None => pool.submit_timeout(task, PATIENCE).unwrap(),
        }
        if task % 37 == 0 || task == TASKS - 1 {
            assert!(pool.flush(PATIENCE));
            assert_eq!(ended.len(), task as usize + 1);
        }
    }
    is_done.store(true, Relaxed);
    pauser.join().unwrap();
    let (mut ended, stats) = (ended.items(), pool.stats());
    ended.sort_unstable();
    assert!(ended.into_iter().eq(0..TASKS));
    assert_ledger(&stats);
    assert_eq!((stats.completed, stats.failed - stats.replayed), (1980, 20));
}

#[test]
fn every_task_ends_once_with_several_workers() {
    every_task_ends_once(Pool::fixed("several", 3, 32), false);
}

#[test]
fn every_task_ends_once_at_capacity_0() {
    every_task_ends_once(Pool::cached("direct", 2).keep_alive(ms(1)), false);
}

#[test]
fn every_task_ends_once_through_a_feed() {
    every_task_ends_once(Pool::single("fed", 8), true);
}

#[test]
fn every_task_ends_once_under_limits() {
    let builder = Pool::fixed("limits", 2, 32).max_bytes(8, |_| 1);
    every_task_ends_once(builder.sample_latency(3), false);
}
