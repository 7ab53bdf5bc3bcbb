//! A producer's own ring, and the barriers that stand in for its gate.

use std::sync::Arc;

use loom_shim::model::{begin, check, end, refuse_threads};
use loom_shim::{Signal, thread};
use ringpool::{Builder, Feed, Loss, Pool, Reason};

use crate::rig::*;

fn send_aside(mut feed: Feed<Task>, task: Task) -> thread::JoinHandle<(bool, Feed<Task>)> {
    // Dropping the feed would wake the worker.
    thread::spawn(move || (settle(feed.try_submit(task)), feed))
}

fn send(feed: &mut Feed<Task>) -> Arc<Trace> {
    let (task, trace) = task();
    feed.try_submit(task).unwrap();
    trace
}

/// A pool whose worker is in a task until the signal is set, and a feed that it has not seen.
fn busy(capacity: usize) -> (Pool<Task>, Feed<Task>, Arc<Signal>) {
    let pool = build(builder(1, 1, 1));
    let (feed, release) = (pool.feed(capacity).unwrap(), occupy(&pool));
    (pool, feed, release)
}

/// The same, but the worker has told the producer that it needs no fence. With a capacity of 1 the
/// next send must look for room first, and with 3 it need not.
fn unfenced(capacity: usize) -> (Pool<Task>, Feed<Task>, Arc<Signal>) {
    let (pool, mut feed, first) = busy(capacity);
    let release = unfence(&mut feed, first);
    (pool, feed, release)
}

fn send_as_the_worker_parks((pool, mut feed, release): (Pool<Task>, Feed<Task>, Arc<Signal>)) {
    begin();
    release.set();
    assert_eq!(send(&mut feed).wait(), End::Ran);
    finish(pool);
}

#[test]
fn an_unfenced_send_against_parking() {
    for capacity in [1, 3] {
        check(2, move || send_as_the_worker_parks(unfenced(capacity)));
    }
}

#[test]
fn an_unfenced_send_against_shutdown_now() {
    for capacity in [1, 3] {
        check(3, move || {
            let ((pool, feed, release), (task, trace)) = (unfenced(capacity), task());
            begin();
            let send = send_aside(feed, task);
            drain(&pool);
            let _feed = send.join().unwrap();
            let ending = trace.end();
            assert!(matches!(
                ending,
                End::Drained | End::Refused(Reason::Closing)
            ));
            end();
            release.set();
            finish(pool);
        });
    }
}

/// A worker that was unfenced for one feed may be asleep when the next is opened.
#[test]
fn one_feed_follows_another() {
    check(2, || {
        let (pool, feed, release) = unfenced(1);
        begin();
        drop(feed);
        release.set();
        let_settle();
        let mut next = pool.feed(1).unwrap();
        assert_eq!(send(&mut next).wait(), End::Ran);
        finish(pool);
    });
}

#[test]
fn send_against_parking() {
    check(3, || send_as_the_worker_parks(busy(1)));
}

#[test]
fn a_new_feed_against_parking() {
    check(2, || {
        let pool = build(builder(1, 1, 1));
        let release = occupy(&pool);
        begin();
        release.set();
        let mut feed = pool.feed(1).unwrap();
        assert_eq!(send(&mut feed).wait(), End::Ran);
        finish(pool);
    });
}

#[test]
fn a_slot_is_reused() {
    check(2, || {
        let pool = build(builder(1, 1, 1));
        let mut feed = pool.feed(1).unwrap();
        let (second, later) = task_after(&send(&mut feed));
        begin();
        feed.submit_timeout(second, FOREVER).unwrap();
        assert_eq!(later.wait(), End::Ran);
        finish(pool);
    });
}

#[test]
fn a_batch_wraps_round() {
    check(2, || {
        let (pool, mut feed, release) = busy(2);
        let (second, earlier) = task_after(&send(&mut feed));
        let (third, later) = task_after(&earlier);
        let mut tasks = vec![second, third];
        begin();
        release.set();
        while feed.submit_from(&mut tasks).is_err() {
            let_settle();
        }
        assert_eq!(later.wait(), End::Ran);
        finish(pool);
    });
}

/// At termination the task has ended, or will be refused.
fn send_against(close: fn(&Pool<Task>)) {
    let pool = build(builder(1, 1, 1));
    let (feed, (task, trace)) = (pool.feed(1).unwrap(), task());
    // So a task that the worker leaves behind is lost, and not run by another.
    refuse_threads(usize::MAX);
    begin();
    let send = send_aside(feed, task);
    close(&pool);
    assert!(pool.await_termination(FOREVER));
    let ended = trace.peek();
    end();
    if send.join().unwrap().0 {
        assert!(matches!(ended, Some(End::Ran | End::Drained)), "{ended:?}");
    }
    finish(pool);
}

#[test]
fn send_against_shutdown() {
    check(1, || send_against(Pool::shutdown));
}

#[test]
fn send_against_shutdown_now() {
    check(1, || send_against(drain));
}

/// The worker is busy, so only the producer and the closer race.
#[test]
fn a_new_feed_against_shutdown_now() {
    check(3, || {
        let pool = build(builder(1, 1, 1));
        let (submitter, release) = (pool.submitter(), occupy(&pool));
        begin();
        let send = thread::spawn(move || {
            let (mut feed, (task, trace)) = (submitter.feed(1).ok()?, task());
            settle(feed.try_submit(task));
            Some((trace, feed))
        });
        drain(&pool);
        if let Some((trace, _)) = send.join().unwrap() {
            let end = trace.end();
            assert!(matches!(end, End::Drained | End::Refused(Reason::Closing)));
        }
        end();
        release.set();
        finish(pool);
    });
}

/// The drain takes over as the consumer, and then gives the ring back to the worker.
fn drain_as_the_worker_takes(builder: Builder<Task>) {
    let pool = build(builder);
    let (mut feed, release) = (pool.feed(2).unwrap(), occupy(&pool));
    let traces = [(); 2].map(|()| send(&mut feed));
    begin();
    release.set();
    take_out(&pool);
    end();
    assert_eq!(send(&mut feed).wait(), End::Ran);
    finish(pool);
    assert_ne!(traces.map(|trace| trace.end()), [End::Drained, End::Ran]);
}

#[test]
fn take_against_drain() {
    check(3, || drain_as_the_worker_takes(builder(1, 1, 1)));
}

#[test]
fn stamped_take_against_drain() {
    check(3, || {
        drain_as_the_worker_takes(builder(1, 1, 1).max_wait(SECOND))
    });
}

#[test]
fn send_against_drain() {
    check(1, || {
        let pool = build(builder(1, 1, 1));
        let (feed, (task, trace)) = (pool.feed(1).unwrap(), task());
        begin();
        let send = send_aside(feed, task);
        take_out(&pool);
        assert!(matches!(trace.wait(), End::Ran | End::Drained));
        end();
        assert!(send.join().unwrap().0);
        finish(pool);
    });
}

#[test]
fn take_against_pause() {
    check(2, || {
        let (pool, mut feed, release) = busy(2);
        let [_, last] = [(); 2].map(|()| send(&mut feed));
        begin();
        release.set();
        pause_and_watch(&pool);
        pool.resume();
        assert_eq!(last.wait(), End::Ran);
        finish(pool);
    });
}

/// Either the worker or the producer finds the ring finished, and takes it off the list.
#[test]
fn drop_against_the_last_take() {
    check(2, || {
        let (pool, mut feed, release) = busy(1);
        let trace = send(&mut feed);
        begin();
        release.set();
        drop(feed);
        assert_eq!(trace.wait(), End::Ran);
        end();
        while pool.stats().feed_capacity > 0 {
            let_settle();
        }
        assert_eq!(finish(pool).accepted, 2);
    });
}

#[test]
fn send_and_drop_against_pruning() {
    check(2, || {
        let (pool, mut feed, release) = busy(1);
        begin();
        release.set();
        let trace = send(&mut feed);
        drop(feed);
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}

/// The pool must stay marked as fed, although its only other feed has just gone.
#[test]
fn a_new_feed_against_pruning() {
    check(3, || {
        let pool = build(builder(1, 1, 1).lazy_start(true));
        let old = pool.feed(1).unwrap();
        begin();
        let dropping = thread::spawn(move || drop(old));
        let _new = pool.feed(1).unwrap();
        dropping.join().unwrap();
        assert!(pool.resize(1, 2).is_err());
        finish(pool);
    });
}

#[test]
fn a_new_feed_against_resize() {
    check(3, || {
        let pool = build(builder(1, 1, 1).lazy_start(true));
        let remote = pool.remote();
        begin();
        let resize = thread::spawn(move || remote.resize(1, 2).is_ok());
        let feed = pool.feed(1);
        assert_ne!(feed.is_ok(), resize.join().unwrap());
        finish(pool);
    });
}

/// Both workers see the ring, and only the one that stays may take from it.
#[test]
fn a_surplus_worker_takes_nothing() {
    check(1, || {
        let pool = build(builder(2, 2, 1));
        let releases = [occupy(&pool), occupy(&pool)];
        pool.resize(1, 1).unwrap();
        let mut feed = pool.feed(2).unwrap();
        let (second, later) = task_after(&send(&mut feed));
        feed.try_submit(second).unwrap();
        begin();
        releases.iter().for_each(|release| release.set());
        assert_eq!(later.wait(), End::Ran);
        finish(pool);
    });
}

#[test]
fn flush_against_a_feed() {
    check(2, || {
        let pool = build(builder(1, 1, 1));
        let mut feed = pool.feed(2).unwrap();
        let traces = [(); 2].map(|()| send(&mut feed));
        begin();
        assert!(pool.flush(FOREVER));
        assert_eq!(traces.map(|trace| trace.end()), [End::Ran; 2]);
        finish(pool);
    });
}

#[test]
fn a_hand_off_after_a_flush_of_a_feed_is_not_refused() {
    check(2, || {
        let pool = build(builder(1, 1, 0));
        let (mut feed, release) = (pool.feed(1).unwrap(), occupy(&pool));
        send(&mut feed);
        begin();
        release.set();
        assert!(pool.flush(FOREVER));
        pool.submit(task().0).unwrap();
        finish(pool);
    });
}

/// Either thread may queue its task for the worker that the other is failing to start.
fn send_as_a_start_fails(refusals: usize, sends_first: bool) -> End {
    let pool = build(builder(1, 1, 1).lazy_start(true));
    let (mut feed, (ours, trace)) = (pool.feed(1).unwrap(), task());
    let (theirs, other) = task();
    refuse_threads(refusals);
    begin();
    let submit = submit_aside(&pool, theirs);
    if !sends_first {
        let_settle();
    }
    settle(feed.try_submit(ours));
    other.wait();
    let ending = trace.wait();
    end();
    submit.join().unwrap();
    finish(pool);
    ending
}

#[test]
fn send_against_a_failed_start() {
    const REFUSED: End = End::Refused(Reason::SpawnFailed);
    check(1, || {
        assert!(matches!(send_as_a_start_fails(1, true), End::Ran | REFUSED))
    });
    check(1, || {
        let ending = send_as_a_start_fails(usize::MAX, false);
        assert!(matches!(ending, End::Lost(Loss::NoWorker) | REFUSED));
    });
}

/// An idle worker takes the first task straight from its poll.
#[test]
fn a_polling_worker_against_shutdown_now() {
    check(2, || {
        let pool = build(builder(1, 1, 1));
        let mut feed = pool.feed(1).unwrap();
        // The worker learns of the feed.
        run_unseen(&pool);
        let trace = send(&mut feed);
        begin();
        drain(&pool);
        assert!(matches!(trace.wait(), End::Ran | End::Drained));
        finish(pool);
    });
}

/// The first is counted as the second is taken, and the second as the streak ends.
#[test]
fn a_counted_task_has_ended() {
    check(1, || {
        let (pool, mut feed, release) = busy(2);
        let traces = [(); 2].map(|()| send(&mut feed));
        begin();
        release.set();
        for (earlier, trace) in (1..).zip(traces) {
            while pool.stats().completed <= earlier {
                let_settle();
            }
            assert_eq!(trace.end(), End::Ran);
        }
        finish(pool);
    });
}

#[test]
fn an_unfenced_send_against_close_level() {
    check(2, || {
        let ((pool, feed, release), (task, trace)) = (unfenced(3), task());
        begin();
        let send = send_aside(feed, task);
        close_level(&pool);
        let _feed = send.join().unwrap();
        assert!(matches!(
            trace.end(),
            End::Drained | End::Refused(Reason::LevelClosed)
        ));
        end();
        release.set();
        finish(pool);
    });
}

/// With a second feed, an idle one goes dormant as the worker parks.
#[test]
fn send_against_going_dormant() {
    check(2, || {
        let (pool, feed, release) = busy(1);
        let _other = pool.feed(1).unwrap();
        send_as_the_worker_parks((pool, feed, release));
    });
}

#[test]
fn a_bell_against_parking() {
    check(2, || {
        let pool = build(builder(1, 1, 1));
        let [feed, _other] = [(); 2].map(|()| pool.feed(1).unwrap());
        run_unseen(&pool);
        let_settle();
        let release = occupy(&pool);
        send_as_the_worker_parks((pool, feed, release));
    });
}
