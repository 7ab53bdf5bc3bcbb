//! Feeds on real threads, where the worker takes runs of tasks and sleeps.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use ringpool::{Feed, Reason, Wait};

use crate::common::{Latch, PATIENCE, wait_until};
use crate::recorder::*;

/// A rig whose task 0 lasts until the latch opens.
fn holding(builder: ringpool::Builder<u32>) -> (Rig, Latch) {
    let latch = Latch::default();
    let hold = latch.clone();
    let handler = Recorder::new().doing(move |call| {
        if call == Call::Handle(0) {
            hold.wait();
        }
    });
    (Rig::threaded(builder, handler), latch)
}

/// The same, with its worker in that task.
fn held(builder: ringpool::Builder<u32>) -> (Rig, Latch) {
    let (rig, latch) = holding(builder);
    rig.fill([0]);
    wait_until("the worker is held", || rig.ran() == [0]);
    (rig, latch)
}

fn wait(rig: &Rig, feed: &mut Feed<u32>, task: u32) -> Result<(), Reason> {
    rig.counted(task, |task| feed.submit_timeout(task, PATIENCE))
}

#[test]
fn each_producers_tasks_run_in_order() {
    const EACH: u32 = 10_000;
    for builder in [single(8), single(8).wait(Wait::Park).sample_latency(7)] {
        let rig = &Rig::threaded(builder, Recorder::new());
        thread::scope(|scope| {
            for (producer, capacity) in [(0, 100), (1, 1000)] {
                let mut feed = rig.feed(capacity).unwrap();
                let tasks = producer * EACH..(producer + 1) * EACH;
                scope.spawn(move || tasks.for_each(|task| wait(rig, &mut feed, task).unwrap()));
            }
        });
        let (low, high): (Vec<u32>, Vec<u32>) = rig.finish().iter().partition(|&&task| task < EACH);
        assert!(low.into_iter().chain(high).eq(0..2 * EACH));
    }
}

#[test]
fn a_worker_that_is_falling_asleep_misses_no_task() {
    let rig = Rig::threaded(single(1).wait(Wait::Park), Recorder::new());
    let mut feed = rig.feed(1).unwrap();
    for task in 0..500 {
        rig.fill_feed(&mut feed, [task]);
        wait_until("it has run", || rig.stats().completed > task.into());
    }
}

/// Each burst is long enough for the producer to drop its fence.
pub(crate) fn sleep_between_bursts() {
    const BURST: u32 = 600;
    let rig = Rig::threaded(single(1).wait(Wait::Park), Recorder::new());
    let mut feed = rig.feed(BURST as usize).unwrap();
    for end in (1..=20).map(|burst| burst * BURST) {
        rig.fill_feed(&mut feed, end - BURST..end);
        wait_until("it has run", || rig.stats().completed == end.into());
    }
    assert!(rig.finish().into_iter().eq(0..20 * BURST));
}

#[test]
fn a_worker_that_falls_asleep_after_a_stream_misses_no_task() {
    sleep_between_bursts();
}

#[test]
fn a_worker_stuck_in_the_middle_of_a_run_leaves_exact_counts_and_room() {
    let (rig, latch) = holding(single(1));
    let mut feed = rig.feed(8).unwrap();
    rig.pause();
    rig.fill_feed(&mut feed, [1, 2, 3, 0, 4, 5, 6, 7]);
    rig.resume();
    wait_until("the worker is held", || rig.ran() == [1, 2, 3, 0]);
    let stats = rig.stats();
    assert_eq!((stats.completed, stats.running, stats.queued), (3, 1, 4));
    assert_eq!(rig.remote().workers()[0].started, 4);
    rig.fill_feed(&mut feed, 8..12);
    let refused = rig.counted(12, |task| feed.try_submit(task));
    assert_eq!(refused, Err(Reason::Saturated));
    assert_eq!(rig.took(rig.drain()), Vec::from_iter(4..12));
    // These overwrite every slot that the run was to take.
    rig.fill_feed(&mut feed, 13..21);
    latch.open();
    assert_eq!(rig.finish()[4..], Vec::from_iter(13..21));
}

#[test]
fn the_worker_takes_turns_of_at_most_256_tasks() {
    let (rig, latch) = held(single(1000));
    rig.fill(1000..2000);
    rig.fill_feed(&mut rig.feed(1000).unwrap(), 2000..3000);
    rig.fill_feed(&mut rig.feed(1000).unwrap(), 3000..4000);
    latch.open();
    let ran = rig.finish();
    let turns = ran.chunk_by(|a, b| a / 1000 == b / 1000);
    assert_eq!(turns.map(<[u32]>::len).max(), Some(256));
}

#[test]
fn a_run_keeps_to_max_batch_and_goes_on_after_a_panic() {
    let (rig, latch) = held(
        single(1)
            .max_batch(10)
            .after_panic(ringpool::AfterPanic::Replace),
    );
    let tasks = || (1..50).chain([POISON]).chain(50..100);
    rig.fill_feed(&mut rig.feed(100).unwrap(), tasks());
    latch.open();
    assert_eq!(rig.finish()[1..], Vec::from_iter(tasks()));
    let mut calls = rig.handler.calls.items();
    calls.retain(|call| *call != Call::Idle);
    let batches = calls.split(|call| !matches!(call, Call::Handle(_)));
    assert_eq!(batches.map(<[Call]>::len).max(), Some(10));
}

#[test]
fn a_pause_in_the_middle_of_a_run_holds_the_next_task() {
    let remote = Arc::new(OnceLock::<ringpool::Remote>::new());
    let own = Arc::clone(&remote);
    let handler = Recorder::new().doing(move |call| {
        if call == Call::Handle(4) {
            own.get().unwrap().pause();
        }
    });
    let rig = Rig::threaded(single(1), handler);
    remote.set(rig.remote()).unwrap();
    let mut feed = rig.feed(8).unwrap();
    let sent = rig.counted_from(0..8, |tasks| feed.submit_from(tasks));
    assert_eq!(sent.0, Ok(()));
    wait_until("it has paused", || rig.stats().completed == 5);
    assert_eq!(rig.took(rig.drain()), [5, 6, 7]);
    rig.resume();
    rig.fill_feed(&mut feed, [8]);
    assert_eq!(rig.finish(), [0, 1, 2, 3, 4, 8]);
}

#[test]
fn a_shutdown_ends_a_producers_wait() {
    let (rig, latch) = held(single(1));
    let mut feed = rig.feed(1).unwrap();
    rig.fill_feed(&mut feed, [1]);
    thread::scope(|scope| {
        let waiter = scope.spawn(|| rig.counted(2, |t| feed.submit_timeout(t, Duration::MAX)));
        wait_until("it waits", || rig.stats().saturated == 1);
        rig.shutdown();
        assert_eq!(waiter.join().unwrap(), Err(Reason::Closing));
    });
    latch.open();
    assert_eq!(rig.finish(), [0, 1]);
}

pub(crate) fn drain_and_close_under_a_producer(round: u64) {
    let rig = Rig::threaded(single(1), Recorder::new());
    let mut feed = rig.feed(64).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| (0..).find(|&task| wait(&rig, &mut feed, task).is_err()));
        wait_until("tasks flow", || {
            rig.took(rig.drain());
            // In some rounds the producer has dropped its fence by then.
            rig.stats().completed > round % 2 * 300 && rig.stats().accepted > 200
        });
        match round % 3 {
            0 => rig.shutdown(),
            1 => drop(rig.took(rig.shutdown_now())),
            _ => {
                rig.pause();
                rig.shutdown();
            }
        }
    });
    assert!(rig.finish().is_sorted());
}

#[test]
fn each_task_has_one_ending_while_the_pool_is_drained_and_closed_under_its_producer() {
    (0..60).for_each(drain_and_close_under_a_producer);
}
