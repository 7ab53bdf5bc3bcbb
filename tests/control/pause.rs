//! The kill switch: pause, resume, drain and shutdown.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use ringpool::policy::{Backoff, RetryLater};
use ringpool::{Driver, Lanes, Loss, Options, Pool, Reason, State};

use crate::common::{PATIENCE, wait_until};
use crate::recorder::*;

#[test]
fn while_paused_submits_queue_as_usual_and_no_task_begins() {
    for builder in [
        single(2),
        single(2).priorities(2),
        single(2).lazy_start(true),
        single(2).core(0),
        single(2).max(3),
        single(2).max(3).eager_growth(true),
    ] {
        println!("{builder:?}");
        let rig = Rig::driven(builder);
        rig.remote().pause();
        rig.pause();
        rig.fill([1, 2]);
        assert_eq!(rig.wait(3, HOUR), Err(Reason::Saturated));
        assert!(!rig.flush(HOUR) && rig.ran().is_empty());
        let s = rig.stats();
        assert_eq!((s.paused, s.queued, s.running), (true, 2, 0));
        assert!(!rig.driver.step(), "a paused worker sleeps");
        rig.remote().resume();
        assert!(rig.flush(HOUR) && !rig.stats().paused);
        assert_eq!(rig.finish(), [1, 2]);
    }
}

#[test]
fn a_running_task_ends_and_so_does_its_batch() {
    let rig = Rig::busy(single(2));
    rig.fill([1]);
    rig.pause();
    rig.driver.advance(HOUR);
    let calls = rig.handler.calls.items();
    assert!(calls.ends_with(&[Call::Handle(0), Call::EndOfBatch]));
    assert_eq!(rig.stats().completed, 1);
}

/// A paused pool with 1 in the mailbox, 2 in the queue, 3 in a feed and 4 delayed by an hour.
fn holding_tasks_everywhere() -> Rig {
    let rig = Rig::driven(single(4).delays(true));
    rig.fill([1, 2]);
    rig.fill_with([4], Options::new().at(rig.driver.now() + HOUR));
    rig.fill_feed(&mut rig.feed(2).unwrap(), [3]);
    rig.pause();
    rig.driver.advance(SECOND);
    assert_eq!((rig.stats().queued, rig.ran()), (4, vec![]));
    rig
}

#[test]
fn no_task_begins_from_a_mailbox_a_feed_or_a_timer_until_it_resumes() {
    let rig = holding_tasks_everywhere();
    rig.driver.advance(2 * HOUR);
    assert_eq!(rig.ran(), []);
    rig.resume();
    assert!(rig.flush(HOUR));
    assert_eq!(rig.finish().len(), 4);
}

#[test]
fn drain_returns_them_all_and_leaves_the_pool_open() {
    let rig = holding_tasks_everywhere();
    assert_eq!(rig.took(rig.drain()), [1, 2, 3, 4]);
    assert!(rig.flush(SECOND) && rig.stats().paused);
    rig.fill([5]);
    rig.resume();
    assert_eq!((rig.finish(), rig.stats().drained), (vec![5], 4));
}

#[test]
fn a_remotes_drain_gives_them_to_on_loss() {
    let rig = holding_tasks_everywhere();
    assert_eq!(rig.remote().drain(), 4);
    assert_eq!(rig.lost.items(), lost_as(Loss::Drained, 1..5));
    assert_eq!((rig.finish(), rig.stats().drained), (vec![], 4));
}

#[test]
fn shutting_down_or_dropping_a_paused_pool_runs_none_of_them() {
    for is_shut_down in [false, true] {
        let rig = holding_tasks_everywhere();
        let (handler, lost, remote) = (rig.handler.clone(), rig.lost.clone(), rig.remote());
        if is_shut_down {
            remote.shutdown();
            remote.resume();
        }
        drop(rig);
        assert_eq!(lost.items(), lost_as(Loss::Closing, 1..5));
        assert_eq!((handler.ran(), remote.state()), (vec![], State::Terminated));
    }
}

#[test]
fn shutdown_now_on_a_paused_pool_returns_them() {
    let rig = holding_tasks_everywhere();
    assert_eq!(rig.took(rig.shutdown_now()), [1, 2, 3, 4]);
    assert_eq!(rig.finish(), []);
}

#[test]
fn a_pause_after_a_shutdown_ends_the_queue_too() {
    let rig = Rig::busy(single(4));
    rig.fill([1, 2]);
    rig.shutdown();
    rig.pause();
    assert_eq!(rig.finish(), [0]);
}

#[test]
fn drain_goes_by_running_order_and_wakes_waiters() {
    let rig = Rig::busy(single(4).priorities(3));
    for (task, priority) in [(1, 0), (21, 2), (11, 1), (22, 2)] {
        rig.fill_with([task], level(priority));
    }
    let mut waiter = rig.waiter(2, level(0));
    assert_eq!(rig.took(rig.drain()), [21, 22, 11, 1]);
    assert!(waiter.gets_in());
    assert_eq!(rig.finish(), [0, 2]);
}

#[test]
fn a_pool_without_a_queue_takes_nothing_until_it_resumes() {
    for core in [0, 1] {
        let rig = Rig::driven(single(0).core(core));
        rig.pause();
        assert_eq!(rig.offer(1), Err(Reason::Saturated));
        let mut waiter = rig.waiter(2, level(0));
        rig.driver.advance(HOUR);
        assert!(!waiter.gets_in());
        rig.resume();
        rig.driver.run_until_idle();
        assert!(waiter.gets_in());
        assert_eq!(rig.finish(), [2]);
    }
}

#[test]
fn tasks_age_and_handlers_tick_while_it_is_paused() {
    let rig = Rig::driven(single(2).max_wait(SECOND).tick_every(SECOND));
    rig.pause();
    rig.fill([1]);
    rig.driver.advance(10 * SECOND);
    assert_eq!(rig.handler.count(Call::Tick), 10);
    rig.resume();
    assert_eq!(rig.finish(), []);
}

#[test]
fn a_task_that_a_policy_holds_does_not_run_in_a_paused_pool() {
    let rig = Rig::driven(single(1).policy(RetryLater::new(99, Backoff::fixed(SECOND), 4)));
    rig.pause();
    (1..4).for_each(|task| _ = rig.offer(task).unwrap());
    rig.driver.advance(10 * SECOND);
    assert_eq!(rig.finish(), []);
}

#[test]
fn lanes_pause_drain_and_resume_together() {
    let driver = Driver::new();
    let handler = Recorder::on(&driver);
    let lanes = Lanes::builder("test", 2).capacity(4).driver(&driver);
    let lanes = lanes.build_with(handler.factory()).unwrap();
    let submit = |task| _ = lanes.lane_at(task as usize % 2).submit(task).unwrap();
    lanes.pause();
    (0..4).for_each(submit);
    driver.advance(HOUR);
    assert!(lanes.stats().paused);
    assert_eq!(lanes.drain(), [0, 2, 1, 3]);
    (4..6).for_each(submit);
    lanes.resume();
    assert!(lanes.flush(HOUR));
    assert_eq!(handler.ran(), [4, 5]);
}

#[test]
fn on_threads_no_worker_takes_a_task_once_pause_has_returned() {
    let begun = Arc::new(AtomicU64::new(0));
    let count = Arc::clone(&begun);
    let handler = Recorder::new().doing(move |call| {
        count.fetch_add(matches!(call, Call::Handle(_)).into(), SeqCst);
    });
    let rig = Rig::threaded(Pool::fixed("test", 2, 8), handler);
    thread::scope(|scope| {
        scope.spawn(|| (0..).find(|&task| rig.wait(task, PATIENCE).is_err()));
        for _ in 0..100 {
            let before = begun.load(SeqCst);
            wait_until("tasks flow", || begun.load(SeqCst) > before);
            rig.pause();
            let taken = rig.remote().workers().iter().map(|w| w.started).sum();
            rig.took(rig.drain());
            wait_until("the queue fills", || rig.stats().queued >= 8);
            wait_until("the workers rest", || rig.stats().running == 0);
            assert_eq!(begun.load(SeqCst), taken);
            rig.resume();
        }
        rig.shutdown();
    });
    rig.finish();
}
