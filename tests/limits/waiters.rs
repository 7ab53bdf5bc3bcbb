//! No submitter that waits for room is stranded or starved.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;
use std::time::Instant;

use ringpool::{Loss, Pool};

use crate::common::{Latch, PATIENCE, wait_until};
use crate::recorder::*;

#[test]
fn a_waiter_gets_in_behind_futures_that_are_kept_and_never_polled() {
    for (capacity, kept, is_async) in [0, 1]
        .into_iter()
        .flat_map(|capacity| [1, 2, 3, 50].map(|kept| (capacity, kept)))
        .flat_map(|(capacity, kept)| [false, true].map(|is_async| (capacity, kept, is_async)))
    {
        println!("capacity {capacity}, {kept} kept, async: {is_async}");
        let rig = Rig::busy(single(capacity));
        rig.fill(1..=capacity as u32);
        let _kept = Vec::from_iter((0..kept).map(|_| rig.waiter(9, level(0))));
        if is_async {
            let mut waiter = rig.waiter(2, level(0));
            rig.driver.advance(3 * SECOND);
            assert!(waiter.gets_in());
        } else {
            assert_eq!(rig.wait(2, HOUR), Ok(()));
            assert!(rig.driver.elapsed() < 3 * SECOND);
        }
    }
}

#[test]
fn a_thread_gets_in_behind_kept_futures_beside_a_sleeping_worker() {
    let latch = Latch::default();
    let hold = latch.clone();
    let handler = Recorder::new().doing(move |call| {
        if call == Call::Handle(0) {
            hold.wait();
        }
    });
    let rig = Rig::threaded(single(1), handler);
    rig.fill([0]);
    wait_until("the worker is held", || rig.ran() == [0]);
    rig.fill([1]);
    let kept = [9; 8].map(|task| rig.waiter(task, level(0)));
    thread::scope(|scope| {
        let waiter = scope.spawn(|| rig.wait(2, 2 * PATIENCE));
        wait_until("it waits", || rig.stats().saturated == 9);
        latch.open();
        wait_until("it gets in", || waiter.is_finished());
    });
    drop(kept);
    assert_eq!(rig.finish(), [0, 1, 2]);
}

#[test]
fn room_is_not_kept_for_ever_for_a_future_that_is_no_longer_polled() {
    for capacity in [0, 1] {
        let rig = Rig::busy(single(capacity));
        rig.fill(1..=capacity as u32);
        let mut kept = rig.waiter(9, level(0));
        rig.driver.advance(SECOND);
        rig.fill([2]);
        // It was passed, so the next room is kept for it.
        assert!(!kept.gets_in());
        rig.driver.advance(HOUR);
        rig.fill([3]);
        rig.driver.run_until_idle();
        rig.fill(4..4 + capacity as u32);
    }
}

#[test]
fn waiters_get_in_by_age_though_another_submitter_is_always_there_first() {
    for builder in [single(0), single(4), single(4).priorities(2)] {
        let rig = Rig::busy(builder);
        while rig.offer(9).is_ok() {}
        let mut waiters = Vec::from([1, 2, 3].map(|task| rig.waiter(task, level(0))));
        for _ in 0..32 {
            rig.driver.advance(SECOND);
            while rig.offer(9).is_ok() {}
            waiters.retain_mut(|waiter| !waiter.gets_in());
        }
        assert!(waiters.is_empty());
        let mut ran = rig.finish();
        ran.retain(|&task| task != 9);
        assert_eq!(ran, [0, 1, 2, 3]);
    }
}

#[test]
fn a_waiting_thread_is_passed_at_most_32_times_by_one_that_spins() {
    let handler = Recorder::new().doing(|call| {
        if let Call::Handle(_) = call {
            thread::sleep(5 * MS);
        }
    });
    let pool = Pool::single("test", 4).build_with(handler.factory());
    let (pool, passes, done) = (pool.unwrap(), AtomicU32::new(0), AtomicBool::new(false));
    let rounds = thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(SeqCst) {
                passes.fetch_add(pool.try_submit(0).is_ok().into(), SeqCst);
            }
        });
        let rounds = [(); 8].map(|()| {
            let refused = pool.stats().saturated;
            wait_until("the other finds it full", || {
                pool.stats().saturated > refused
            });
            let before = passes.load(SeqCst);
            let got_in = pool.submit_timeout(1, PATIENCE / 8).is_ok();
            (got_in, passes.load(SeqCst) - before)
        });
        done.store(true, SeqCst);
        rounds
    });
    let is_fair = |&(got_in, passed): &(bool, u32)| got_in && passed <= 32;
    assert!(rounds.iter().all(is_fair), "{rounds:?}");
}

/// In quadratic time it takes many minutes.
#[test]
fn very_many_waiting_futures_can_be_dropped_in_any_order() {
    let rig = Rig::busy(single(0));
    let mut waiters = Vec::from_iter((0..200_000).map(|task| Some(rig.waiter(task, level(0)))));
    let start = Instant::now();
    for turn in 0..200_000 {
        waiters[turn * 77_773 % 200_000] = None;
        assert!(start.elapsed() < 4 * PATIENCE);
    }
    assert_eq!(rig.lost.items()[1], (77_773, Loss::Discarded));
    assert_eq!(rig.finish(), [0]);
}
