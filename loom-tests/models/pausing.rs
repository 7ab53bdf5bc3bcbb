//! Pausing, draining, and stopping after a panic.

use std::panic::resume_unwind;
use std::sync::Arc;

use loom_shim::model::{begin, check, end};
use loom_shim::{thread, time};
use ringpool::{AfterPanic, Handler, Loss, Pool, Reason, State};

use crate::rig::*;

#[test]
fn pause_against_pop() {
    check(3, || {
        let pool = build(builder(1, 1, 1));
        let (release, trace) = (occupy(&pool), queue(&pool));
        begin();
        release.set();
        pause_and_watch(&pool);
        pool.resume();
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}

#[test]
fn pause_against_a_hand_off() {
    check(1, || {
        let pool = build(builder(1, 1, 1));
        let (task, trace) = task();
        begin();
        let submit = submit_aside(&pool, task);
        pause_and_watch(&pool);
        assert!(submit.join().unwrap());
        pool.resume();
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}

/// With no queue, a paused pool accepts nothing.
#[test]
fn pause_against_a_late_hand_off() {
    check(1, || {
        let pool = build(builder(1, 1, 0));
        begin();
        let submit = submit_aside(&pool, task().0);
        let_settle();
        pool.pause();
        end();
        let accepted = pool.stats().accepted;
        assert_eq!(u64::from(submit.join().unwrap()), accepted);
        finish(pool);
    });
}

#[test]
fn a_lower_max_against_a_paused_worker() {
    check(1, || {
        let pool = build(builder(2, 2, 1));
        pool.pause();
        begin();
        pool.resize(1, 1).unwrap();
        await_workers(&pool, 1);
        finish(pool);
    });
}

#[test]
fn resume_against_parking() {
    check(3, || {
        let pool = build(builder(1, 1, 1));
        let release = occupy(&pool);
        pool.pause();
        let trace = queue(&pool);
        begin();
        release.set();
        pool.resume();
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}

#[test]
fn resume_against_a_blocked_submitter() {
    check(1, || {
        let pool = build(builder(1, 1, 0));
        let (task, trace) = task();
        pool.pause();
        let_settle();
        begin();
        let waiter = wait_aside(&pool, task);
        pool.resume();
        assert_eq!(trace.wait(), End::Ran);
        end();
        waiter.join().unwrap();
        finish(pool);
    });
}

/// Either the worker or the drain gets the task in the mailbox, which then works as before.
#[test]
fn a_steal_against_the_worker() {
    check(2, || {
        let pool = build(builder(1, 1, 0));
        let trace = queue(&pool);
        begin();
        pool.pause();
        take_out(&pool);
        pool.resume();
        assert!(matches!(trace.wait(), End::Ran | End::Drained));
        end();
        let (next, trace) = task();
        pool.submit_timeout(next, FOREVER).unwrap();
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}

#[test]
fn drain_against_pop() {
    check(3, || {
        let pool = build(builder(1, 1, 2));
        let release = occupy(&pool);
        let traces = [queue(&pool), queue(&pool)];
        begin();
        release.set();
        take_out(&pool);
        finish(pool);
        assert_ne!(traces.map(|trace| trace.end()), [End::Drained, End::Ran]);
    });
}

/// A worker that waits out the drain is not a sleeper, so the submit does not wake it.
#[test]
fn drain_against_submit() {
    check(1, || {
        let pool = build(builder(1, 1, 1));
        let (release, (task, trace)) = (occupy(&pool), task());
        begin();
        let submit = submit_aside(&pool, task);
        release.set();
        take_out(&pool);
        assert!(matches!(trace.wait(), End::Ran | End::Drained));
        end();
        submit.join().unwrap();
        finish(pool);
    });
}

#[test]
fn drain_against_a_blocked_submitter() {
    check(2, || {
        let pool = build(builder(1, 1, 1));
        let (release, trace) = (occupy(&pool), queue(&pool));
        begin();
        let waiter = wait_aside(&pool, task().0);
        take_out(&pool);
        assert!(waiter.join().unwrap());
        assert_eq!(trace.end(), End::Drained);
        end();
        release.set();
        finish(pool);
    });
}

#[test]
fn drain_against_a_due_timer() {
    check(2, || {
        time::will_advance();
        let pool = build(builder(1, 1, 1).delays(true));
        let (task, trace) = task();
        pool.submit_after(task, SECOND).unwrap();
        let_settle();
        time::advance(SECOND);
        begin();
        pause_and_watch(&pool);
        take_out(&pool);
        assert!(matches!(trace.wait(), End::Ran | End::Drained));
        finish(pool);
    });
}

#[test]
fn drain_against_shutdown() {
    check(1, || {
        let pool = build(builder(1, 1, 1));
        let (remote, release, trace) = (pool.remote(), occupy(&pool), queue(&pool));
        begin();
        let drain = thread::spawn(move || remote.drain());
        release.set();
        pool.shutdown();
        assert!(pool.await_termination(FOREVER));
        assert!(matches!(trace.end(), End::Ran | End::Lost(Loss::Drained)));
        end();
        drain.join().unwrap();
        finish(pool);
    });
}

#[test]
fn pause_against_shutdown() {
    check(1, || {
        let pool = build(builder(1, 1, 1));
        let (remote, trace) = (pool.remote(), queue(&pool));
        begin();
        let pause = thread::spawn(move || remote.pause());
        pool.shutdown();
        assert!(pool.await_termination(FOREVER));
        assert!(matches!(trace.end(), End::Ran | End::Lost(Loss::Closing)));
        end();
        pause.join().unwrap();
        finish(pool);
    });
}

/// The task may reach its new worker's mailbox after the pool has been emptied.
#[test]
fn a_first_task_against_a_paused_shutdown() {
    check(1, || {
        let pool = build(builder(0, 1, 1));
        let (task, trace) = task();
        begin();
        let submit = submit_aside(&pool, task);
        pool.pause();
        pool.shutdown();
        assert!(pool.await_termination(FOREVER));
        let ended = trace.peek();
        end();
        assert!(!submit.join().unwrap() || ended.is_some());
        finish(pool);
    });
}

/// A worker that may not take the task in its mailbox must not answer the flush.
#[test]
fn flush_against_a_pause() {
    check(1, || {
        let pool = build(builder(1, 1, 1));
        let (remote, trace) = (pool.remote(), queue(&pool));
        pool.pause();
        begin();
        let resume = thread::spawn(move || {
            (0..2).for_each(|_| let_settle());
            remote.resume();
        });
        assert!(pool.flush(FOREVER));
        assert_eq!(trace.end(), End::Ran);
        end();
        resume.join().unwrap();
        finish(pool);
    });
}

/// Panics after each task whose tag is 1.
struct Fragile;

impl Handler<Task> for Fragile {
    fn handle(&mut self, task: Task) {
        let panics = task.tag == 1;
        task.run();
        if panics {
            // Unlike `panic!`, this does not call the hook that fails the model.
            resume_unwind(Box::new("broken"));
        }
    }
}

/// A pool with a worker that panics when the signal is set.
fn doomed(workers: usize) -> (Pool<Task>, Arc<Signal>) {
    let builder = builder(workers, workers, 1).after_panic(AfterPanic::Stop);
    let pool = builder.build_with(|_| Fragile).unwrap();
    let release = Arc::new(Signal::default());
    let released = Arc::clone(&release);
    let (mut task, _) = task_that(move || released.wait());
    task.tag = 1;
    pool.submit(task).unwrap();
    let_settle();
    (pool, release)
}

#[test]
fn a_panic_against_submit() {
    check(2, || {
        let ((pool, release), (task, trace)) = (doomed(1), task());
        begin();
        release.set();
        settle(pool.submit(task));
        assert!(pool.await_termination(FOREVER));
        assert!(matches!(
            trace.end(),
            End::Lost(Loss::Closing) | End::Refused(Reason::Closing)
        ));
        assert_eq!(pool.stop_cause(), Some("broken"));
        assert_eq!(finish(pool).panicked, 1);
    });
}

#[test]
fn a_panic_against_another_workers_pop() {
    check(1, || {
        let (pool, release) = doomed(2);
        let (other, trace) = (occupy(&pool), queue(&pool));
        begin();
        release.set();
        other.set();
        assert!(pool.await_termination(FOREVER));
        assert!(matches!(trace.end(), End::Ran | End::Lost(Loss::Closing)));
        finish(pool);
    });
}

#[test]
fn a_panic_against_shutdown() {
    check(2, || {
        let (pool, release) = doomed(1);
        let trace = queue(&pool);
        begin();
        release.set();
        pool.shutdown();
        assert!(pool.await_termination(FOREVER));
        assert_eq!(trace.end(), End::Lost(Loss::Closing));
        assert_eq!(pool.state(), State::Terminated);
        finish(pool);
    });
}

/// The pool stays open, so the next task may reach the mailbox as soon as the drain has emptied it.
#[test]
fn a_steal_against_a_hand_off() {
    check(1, || {
        // A timestamp travels in a cell of its own.
        let pool = build(builder(1, 1, 0).max_wait(SECOND));
        let (first, (task, second)) = (queue(&pool), task());
        begin();
        let submit = submit_aside(&pool, task);
        take_out(&pool);
        assert!(matches!(first.wait(), End::Ran | End::Drained));
        second.wait();
        end();
        submit.join().unwrap();
        finish(pool);
    });
}
