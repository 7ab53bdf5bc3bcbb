//! Shutdown and termination.

use std::sync::{Arc, Mutex};

use loom_shim::model::{begin, check, end, threads_started};
use loom_shim::thread;
use ringpool::policy::{Link, Pending, Policy, Verdict};
use ringpool::{BuildError, Handler, Loss, Pool, Reason, State};

use crate::rig::*;

/// Races one submit with `close`. At termination the task has ended, or will be refused.
fn submit_against(pool: Pool<Task>, close: fn(&Pool<Task>)) {
    let (task, trace) = task();
    begin();
    let submit = submit_aside(&pool, task);
    close(&pool);
    assert!(pool.await_termination(FOREVER));
    let (stats, ended) = (pool.stats(), trace.peek());
    end();
    assert_ledger(&stats);
    if submit.join().unwrap() {
        assert!(matches!(ended, Some(End::Ran | End::Drained)), "{ended:?}");
        assert_eq!(stats.accepted, 1);
    } else {
        assert_eq!(trace.end(), End::Refused(Reason::Closing));
    }
    assert!(threads_started() <= 1, "a closing pool replaced its worker");
    finish(pool);
}

#[test]
fn hand_off_against_shutdown() {
    check(2, || {
        submit_against(build(builder(1, 1, 1)), Pool::shutdown)
    });
}

#[test]
fn hand_off_against_shutdown_now() {
    check(2, || submit_against(build(builder(1, 1, 0)), drain));
}

#[test]
fn first_worker_against_shutdown() {
    check(3, || {
        submit_against(build(builder(0, 1, 1)), Pool::shutdown)
    });
}

#[test]
fn first_worker_against_shutdown_now() {
    check(2, || submit_against(build(builder(0, 1, 1)), drain));
}

/// The worker is busy at first, so the task goes through the ring.
fn push_against(pool: Pool<Task>, close: fn(&Pool<Task>)) {
    let release = occupy(&pool);
    let (task, trace) = task();
    begin();
    let submit = submit_aside(&pool, task);
    close(&pool);
    release.set();
    assert!(pool.await_termination(FOREVER));
    let (stats, ended) = (pool.stats(), trace.peek());
    end();
    assert_ledger(&stats);
    if submit.join().unwrap() {
        assert!(matches!(ended, Some(End::Ran | End::Drained)), "{ended:?}");
    }
    // Only a submit could have started a second thread, or the rescue of a task left behind.
    assert_eq!(threads_started(), 1);
    finish(pool);
}

#[test]
fn push_against_shutdown() {
    check(2, || push_against(build(builder(1, 1, 1)), Pool::shutdown));
}

#[test]
fn push_against_shutdown_now() {
    check(2, || push_against(build(builder(1, 1, 1)), drain));
}

#[test]
fn unbounded_push_against_shutdown() {
    check(2, || {
        push_against(build(builder(1, 1, 1).unbounded()), Pool::shutdown)
    });
}

#[test]
fn parking_against_shutdown() {
    check(3, || {
        let pool = build(builder(1, 1, 1));
        let (task, trace) = task();
        begin();
        pool.submit(task).unwrap();
        drop(pool);
        assert_eq!(trace.end(), End::Ran);
    });
}

#[test]
fn new_slot_against_shutdown() {
    check(1, || {
        let pool = build(builder(1, 1, 1));
        let remote = pool.remote();
        begin();
        let resize = thread::spawn(move || remote.resize(2, 2).unwrap());
        pool.shutdown();
        assert!(pool.await_termination(FOREVER));
        end();
        resize.join().unwrap();
        finish(pool);
    });
}

#[test]
fn the_drain_is_a_suffix() {
    check(3, || {
        let pool = build(builder(1, 1, 2));
        let release = occupy(&pool);
        let traces = [task(), task()].map(|(task, trace)| {
            pool.submit(task).unwrap();
            trace
        });
        begin();
        release.set();
        drain(&pool);
        finish(pool);
        assert_ne!(traces.map(|trace| trace.end()), [End::Drained, End::Ran]);
    });
}

#[test]
fn shutdown_against_shutdown_now() {
    check(1, || {
        let pool = Arc::new(build(builder(1, 1, 1)));
        let release = occupy(&pool);
        let (task, trace) = task();
        pool.submit(task).unwrap();
        let other = Arc::clone(&pool);
        begin();
        let stop = thread::spawn(move || drain(&other));
        release.set();
        pool.shutdown();
        assert!(pool.await_termination(FOREVER));
        let stats = pool.stats();
        end();
        assert_ledger(&stats);
        stop.join().unwrap();
        assert!(matches!(trace.end(), End::Ran | End::Drained));
    });
}

/// A handler that runs a task of its own when it is dropped.
struct LastWord(Option<Task>);

impl Handler<Task> for LastWord {
    fn handle(&mut self, task: Task) {
        task.run();
    }
}

impl Drop for LastWord {
    fn drop(&mut self) {
        self.0.take().expect("it is dropped once").run();
    }
}

#[test]
fn termination_follows_every_handlers_drop() {
    check(2, || {
        let [(first, one), (second, other)] = [task(), task()];
        let (tasks, traces) = (Mutex::new(vec![first, second]), [one, other]);
        let factory = move |_: &_| LastWord(tasks.lock().unwrap().pop());
        let pool = builder(2, 2, 0).build_with(factory).unwrap();
        begin();
        pool.shutdown();
        while pool.state() != State::Terminated {
            let_settle();
        }
        assert_eq!(traces.map(|trace| trace.end()), [End::Ran; 2]);
        finish(pool);
    });
}

/// Defers every task, and reports those that it holds when the pool closes.
#[derive(Default)]
struct Shelf {
    tasks: Mutex<Vec<Task>>,
    memory: Plain,
    link: Mutex<Option<Link<Task>>>,
}

impl Policy<Task> for Shelf {
    fn screen(&self, _: &Task) -> Result<(), Reason> {
        Err(Reason::Backlog)
    }

    fn on_full<'a>(&self, task: Pending<'a, Task>) -> Verdict<'a, Task> {
        task.defer(|task| {
            self.memory.touch();
            self.tasks.lock().unwrap().push(task);
            Ok(())
        })
    }

    fn attach(&mut self, link: &Link<Task>) -> Result<(), BuildError> {
        self.link = Mutex::new(Some(link.clone()));
        Ok(())
    }

    fn on_close(&self) {
        self.memory.touch();
        let link = self.link.lock().unwrap().take().expect("it closes once");
        let tasks = std::mem::take(&mut *self.tasks.lock().unwrap());
        for task in tasks {
            link.lose(task, Loss::Closing);
        }
    }
}

#[test]
fn defer_against_close() {
    check(3, || {
        let pool = build(builder(0, 1, 1).policy(Shelf::default()));
        let (task, trace) = task();
        begin();
        let submit = submit_aside(&pool, task);
        pool.shutdown();
        assert_eq!(pool.state(), State::Terminated);
        let expected = match submit.join().unwrap() {
            true => End::Lost(Loss::Closing),
            false => End::Refused(Reason::Closing),
        };
        assert_eq!(trace.end(), expected);
        let stats = finish(pool);
        assert_eq!(stats.deferred, stats.deferred_lost);
    });
}

#[test]
fn a_future_against_termination() {
    check(3, || {
        let pool = build(builder(1, 1, 1));
        let trace = queue(&pool);
        pool.shutdown();
        begin();
        block_on(pool.terminated());
        assert_eq!(trace.end(), End::Ran);
        finish(pool);
    });
}

/// The worker is awake, so it may retire while the submitter is still inside the gate.
#[test]
fn growth_against_shutdown_now() {
    check(2, || {
        let pool = build(builder(1, 1, 0));
        let release = occupy(&pool);
        begin();
        let submit = submit_aside(&pool, task().0);
        let_settle();
        release.set();
        drain(&pool);
        end();
        submit.join().unwrap();
        assert_eq!(threads_started(), 1, "a closing pool replaced its worker");
        finish(pool);
    });
}
