//! Keep-alives, ticks, and waiting for workers.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ringpool::{Driver, Exit, Submitter};

use crate::recorder::*;

#[test]
fn spare_workers_retire_down_to_core_and_no_further() {
    for core in [0, 1] {
        let rig = Rig::driven(single(0).core(core).max(3).keep_alive(MS));
        rig.fill(0..3);
        rig.driver.advance(HOUR);
        let s = rig.stats();
        assert_eq!((s.workers, s.largest_workers), (core, 3));
    }
}

#[test]
fn a_new_keep_alive_reaches_workers_that_are_already_idle() {
    let rig = Rig::driven(single(0).max(3));
    rig.fill(0..3);
    rig.driver.advance(59 * SECOND);
    assert_eq!(rig.stats().workers, 3);
    rig.set_keep_alive(MS);
    rig.driver.run_until_idle();
    assert_eq!(rig.stats().workers, 1);
}

#[test]
fn a_new_keep_alive_can_be_endless_or_zero() {
    let rig = Rig::driven(single(0).core(0).max(2).keep_alive(Duration::ZERO));
    rig.fill(0..2);
    rig.set_keep_alive(Duration::MAX);
    rig.driver.advance(999 * HOUR);
    assert_eq!(rig.stats().workers, 2);
    rig.set_keep_alive(Duration::ZERO);
    rig.driver.run_until_idle();
    assert_eq!(rig.stats().workers, 0);
}

#[test]
fn spare_workers_retire_under_a_trickle() {
    for capacity in [0, 1] {
        let rig = Rig::driven(single(capacity).max(4).keep_alive(10 * SECOND));
        rig.fill(0..4 + capacity as u32);
        assert_eq!(rig.stats().workers, 4);
        for _ in 0..7 {
            rig.driver.advance(2 * SECOND);
            rig.fill([9]);
        }
        assert_eq!(rig.stats().workers, 1);
    }
}

#[test]
fn a_busy_worker_ticks_between_tasks() {
    let rig = Rig::busy(single(4).tick_every(300 * MS));
    rig.fill([1]);
    rig.driver.advance(SECOND);
    let calls = rig.handler.calls.items();
    let expected = [Call::Handle(0), Call::Tick, Call::Handle(1)];
    assert!(calls.ends_with(&expected), "{calls:?}");
}

#[test]
fn ticks_do_not_keep_a_spare_worker_alive() {
    let rig = Rig::busy(single(1).core(0).keep_alive(20 * MS).tick_every(MS));
    rig.driver.advance(SECOND + 19 * MS);
    assert_eq!(
        (rig.handler.count(Call::Tick), rig.stats().workers),
        (20, 1)
    );
    rig.driver.advance(MS);
    assert_eq!(rig.handler.count(Call::Exit(Exit::Retired)), 1);
}

#[test]
fn later_urgent_tasks_do_not_stand_in_for_an_earlier_one_in_a_flush() {
    let (driver, pool) = (Driver::new(), Arc::new(OnceLock::<Submitter<u32>>::new()));
    let own = Arc::downgrade(&pool);
    let handler = Recorder::on(&driver).doing(move |call| {
        if let (Call::Handle(0), Some(own)) = (call, own.upgrade()) {
            (2..6).for_each(|task| _ = own.get().unwrap().submit_with(task, level(1)));
        }
    });
    let rig = Rig::stepped(single(8).priorities(2), &driver, handler);
    pool.set(rig.submitter()).unwrap();
    rig.fill([0, 1]);
    assert!(rig.flush(HOUR));
    assert_eq!(
        (rig.ran(), rig.stats().completed),
        (vec![0, 2, 3, 4, 5, 1], 6)
    );
}
