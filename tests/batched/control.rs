//! What pausing, draining and stopping do to a batch.

use ringpool::{Batch, Loss, Pool, State};

use crate::rig::{HOUR, Rig, counts, ms};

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
