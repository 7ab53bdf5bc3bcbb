//! `AfterPanic::Stop`.

use std::task::Poll;

use ringpool::{AfterPanic, Builder, Driver, Exit, Lanes, Loss, Options, Pool, Reason, State};

use crate::common::{Log, PATIENCE};
use crate::recorder::*;

fn stopping(builder: Builder<u32>) -> Builder<u32> {
    builder.after_panic(AfterPanic::Stop)
}

#[test]
fn no_later_task_starts_and_the_owner_learns_why() {
    let rig = Rig::busy(stopping(single(4).delays(true)));
    rig.fill([POISON, 1, 2]);
    rig.fill_with([3], Options::new().at(rig.driver.now() + HOUR));
    assert_eq!(rig.stop_cause(), None);
    let mut waiter = rig.waiter(4, level(0));
    rig.driver.advance(SECOND);
    assert_eq!(rig.state(), State::Terminated);
    assert!(rig.remote().stop_cause().unwrap().contains("poisoned"));
    assert_eq!(rig.lost.items(), lost_as(Loss::Closing, 1..4));
    assert_eq!(waiter.poll(), Poll::Ready(Err(Reason::Closing)));
    rig.resume();
    assert_eq!(rig.offer(5), Err(Reason::Closing));
    assert_eq!(rig.finish(), [0, POISON]);
    assert_eq!(rig.handler.count(Call::Factory), 1);
    assert_eq!(rig.handler.count(Call::Exit(Exit::Panicked)), 1);
}

#[test]
fn a_task_that_was_handed_to_another_worker_does_not_start() {
    let rig = Rig::driven(stopping(Pool::fixed("test", 3, 0)));
    rig.fill([1, POISON, 2]);
    assert_eq!(rig.finish(), [1, POISON]);
    assert_eq!(rig.lost.items(), [(2, Loss::Closing)]);
    assert_eq!(rig.handler.count(Call::Exit(Exit::Shutdown)), 2);
}

#[test]
fn a_build_starts_no_more_workers_once_one_has_stopped_the_pool() {
    const WORKERS: usize = 200;
    let handler = Recorder::new().doing(|call| {
        if call == Call::Idle {
            // A `panic!` may print a backtrace first, which takes longer than the whole build.
            std::panic::resume_unwind(Box::new("broken"));
        }
    });
    let pool = stopping(Pool::fixed("test", WORKERS, 4)).build_with(handler.factory());
    assert!(pool.unwrap().await_termination(PATIENCE));
    assert!(handler.count(Call::Factory) <= WORKERS);
}

#[test]
fn a_panic_in_any_method_stops_it() {
    for method in [Call::EndOfBatch, Call::Tick, Call::Idle] {
        let driver = Driver::new();
        let handler = Recorder::on(&driver).doing(move |call| assert_ne!(call, method, "broken"));
        let rig = Rig::stepped(stopping(single(4).tick_every(SECOND)), &driver, handler);
        _ = rig.offer(0);
        driver.advance(HOUR);
        assert_eq!(rig.state(), State::Terminated);
        assert!(rig.stop_cause().unwrap().contains("broken"));
        rig.finish();
    }
}

#[test]
fn under_replace_a_new_handler_goes_on() {
    let rig = Rig::driven(single(4).after_panic(AfterPanic::Replace));
    rig.fill([POISON, 1]);
    assert_eq!((rig.finish(), rig.stop_cause()), (vec![POISON, 1], None));
    assert_eq!(rig.handler.count(Call::Factory), 2);
}

#[test]
fn only_the_lane_that_panics_stops() {
    let (driver, lost) = (Driver::new(), Log::new());
    let (handler, losses) = (Recorder::on(&driver), lost.clone());
    let lanes = Lanes::builder("test", 2).capacity(4).driver(&driver);
    let lanes = lanes.after_panic(AfterPanic::Stop);
    let lanes = lanes.on_loss(move |task, why| losses.push((task, why)));
    let lanes = lanes.build_with(handler.factory()).unwrap();
    for (lane, task) in [(0, POISON), (0, 1), (1, 2), (1, 3)] {
        lanes.lane_at(lane).submit(task).unwrap();
    }
    assert!(lanes.flush(HOUR));
    assert_eq!(handler.ran(), [POISON, 2, 3]);
    assert_eq!(lost.items(), [(1, Loss::Closing)]);
    assert!(lanes.stop_cause().is_some() && lanes.lane_at(0).submit(4).is_err());
    assert!(lanes.state() == State::Running && lanes.lane_at(1).submit(4).is_ok());
}

#[test]
fn on_a_thread_the_panic_ends_a_run_of_tasks() {
    for is_fed in [false, true] {
        let rig = Rig::threaded(stopping(single(16)), Recorder::new());
        rig.pause();
        match is_fed {
            true => rig.fill_feed(&mut rig.feed(8).unwrap(), [1, 2, POISON, 3, 4]),
            false => rig.fill([1, 2, POISON, 3, 4]),
        }
        rig.resume();
        assert!(rig.await_termination(PATIENCE));
        assert_eq!(rig.finish(), [1, 2, POISON]);
    }
}
