//! What pausing, draining and stopping do to a batch.

use std::mem::ManuallyDrop;
use std::sync::{Arc, OnceLock};
use std::thread;

use ringpool::{Batch, Loss, Pool, State, Submitter};

use crate::common::{Latch, Log, PATIENCE, wait_until};
use crate::rig::{HOUR, Rig, counts, ms, single};

fn lingering() -> (Rig, Pool<u32>) {
    let rig = Rig::new();
    let pool = rig.pool(Batch::new(9).linger(ms(100)));
    rig.submit(&pool, 0..2);
    (rig, pool)
}

fn retrying() -> (Rig, Pool<u32>) {
    let (rig, pool) = lingering();
    rig.go_down();
    rig.driver.advance(ms(100));
    rig.come_up();
    (rig, pool)
}

#[test]
fn no_call_begins_while_the_pool_is_paused() {
    for (rig, pool) in [lingering(), retrying()] {
        let calls = rig.calls.len();
        pool.pause();
        assert!(!pool.flush(HOUR));
        assert_eq!((rig.calls.len(), counts(&pool.stats()).0), (calls, 2));
        pool.resume();
        rig.driver.run_until_idle();
        assert_eq!(rig.written.items(), [0, 1]);
    }
}

#[test]
fn a_drain_takes_the_batch_too() {
    for (rig, pool) in [lingering(), retrying()] {
        rig.submit(&pool, [2]);
        assert_eq!(pool.drain(), [0, 1, 2]);
        rig.submit(&pool, [3]);
        rig.driver.advance(HOUR);
        assert_eq!(rig.written.items(), [3]);
        assert_eq!((counts(&pool.stats()).0, pool.stats().drained), (0, 3));
    }
}

#[test]
fn shutdown_now_returns_the_batch_and_makes_no_call() {
    for (rig, pool) in [lingering(), retrying()] {
        let calls = rig.calls.len();
        assert_eq!(pool.shutdown_now(), [0, 1]);
        rig.driver.run_until_idle();
        assert_eq!((pool.state(), rig.calls.len()), (State::Terminated, calls));
        assert_eq!((rig.lost.len(), counts(&pool.stats()).0), (0, 0));
    }
}

#[test]
fn a_pool_that_closes_while_paused_reports_its_batch() {
    let (rig, pool) = lingering();
    pool.pause();
    pool.shutdown();
    rig.driver.run_until_idle();
    assert_eq!((pool.state(), rig.calls.len()), (State::Terminated, 0));
    assert_eq!(rig.lost.items(), [(0, Loss::Closing), (1, Loss::Closing)]);
    assert_eq!(
        (counts(&pool.stats()), pool.stats().abandoned),
        ((0, 0, 0, 0), 2)
    );
}

type Call = fn(&Submitter<u32>) -> Vec<u32>;

/// A paused pool with the tasks 0 to 3, whose `weigh` passes task 2 to `hook`.
fn weighing(
    hook: impl Fn(&Submitter<u32>) + Send + Sync + 'static,
) -> (ManuallyDrop<Pool<u32>>, Rig) {
    let (rig, own) = (Rig::new(), Arc::new(OnceLock::new()));
    let (pool, sinks, lost) = (Arc::clone(&own), rig.clone(), rig.lost.clone());
    let batch = Batch::new(9).max_bytes(99, move |&task: &u32| {
        pool.get().filter(|_| task == 2).map(&hook);
        1
    });
    let builder = single().start_paused(true);
    let builder = builder.on_loss(move |task, why| lost.push((task, why)));
    let pool = builder.build_batched(batch, move |_| sinks.sink()).unwrap();
    own.set(pool.submitter()).unwrap();
    (0..4).for_each(|task| _ = pool.submit(task).unwrap());
    // After a deadlock its drop would hang the test.
    (ManuallyDrop::new(pool), rig)
}

fn finish(pool: ManuallyDrop<Pool<u32>>) {
    pool.shutdown();
    assert!(pool.await_termination(PATIENCE));
    assert_eq!(counts(&pool.stats()).0, 0);
    drop(ManuallyDrop::into_inner(pool));
}

#[test]
fn weigh_may_take_every_other_task_out() {
    let cases: [(Call, _); 3] = [
        (|pool| pool.drain(), None),
        (|pool| pool.close_level(0), Some(Loss::Drained)),
        (|pool| pool.shutdown_now(), Some(Loss::Closing)),
    ];
    for (call, loss) in cases {
        let taken = Log::new();
        let log = taken.clone();
        let (pool, rig) = weighing(move |pool| log.push(call(pool)));
        pool.resume();
        wait_until("the call returns", || taken.len() == 1);
        finish(pool);
        assert_eq!(taken.items(), [[0, 1, 3]]);
        assert_eq!(rig.lost.items(), Vec::from_iter(loss.map(|why| (2, why))));
        assert_eq!(rig.written.len(), usize::from(loss.is_none()));
    }
}

#[test]
fn another_thread_s_drain_gets_the_task_of_a_weigh_that_calls_the_pool() {
    let calls: [Call; 2] = [|pool| pool.drain(), |pool| pool.shutdown_now()];
    for call in calls {
        let (weighs, drains) = (Latch::default(), Latch::default());
        let latches = (weighs.clone(), drains.clone());
        let (pool, _rig) = weighing(move |pool| {
            latches.0.open();
            latches.1.wait();
            // Many, so that some meet the drain.
            (0..1000).for_each(|_| pool.pause());
        });
        pool.resume();
        weighs.wait();
        let switch = pool.submitter();
        let drain = thread::spawn(move || (drains.open(), call(&switch)).1);
        wait_until("the drain returns", || drain.is_finished());
        assert_eq!(drain.join().unwrap(), [0, 1, 2, 3]);
        finish(pool);
    }
}

#[test]
fn a_sink_is_not_down_once_no_task_waits_for_it() {
    let rig = Rig::new();
    let pool = rig.pool(Batch::new(9).retry_for(ms(1000)));
    rig.go_down();
    let endings: [&dyn Fn(); 2] = [&|| drop(pool.drain()), &|| rig.driver.advance(HOUR)];
    for end in endings {
        rig.submit(&pool, [0]);
        rig.driver.advance(ms(500));
        assert_eq!(pool.stats().sinks_down, 1);
        end();
        assert_eq!(pool.stats().sinks_down, 0);
    }
}
