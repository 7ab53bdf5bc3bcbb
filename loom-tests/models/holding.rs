//! Tasks that a policy holds, and the link that keeps a closing pool's workers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use loom_shim::model::{begin, check, end, refuse_threads};
use loom_shim::thread;
use ringpool::policy::{Holder, Link, Pending, Policy, Removal, Verdict};
use ringpool::{BuildError, Options, Pool, Reason};

use crate::rig::*;

/// It holds one task, and counts it as held until its replay has returned.
#[derive(Default)]
struct Shelf {
    task: loom_shim::Mutex<Option<Task>>,
    link: Mutex<Option<Link<Task>>>,
}

impl Shelf {
    fn take_link(&self) -> Link<Task> {
        self.link.lock().unwrap().take().expect("it is attached")
    }

    /// Replays the task, and drops the link.
    fn replay(&self) {
        let (link, mut task) = (self.take_link(), self.task.lock());
        let task = task.take().expect("it holds one");
        link.replay(task, Options::new(), None, Duration::ZERO)
            .unwrap();
    }
}

impl Holder<Task> for Shelf {
    fn mark(&self) -> u64 {
        0
    }

    fn has_released(&self, _: u64) -> bool {
        self.task.lock().is_none()
    }

    fn take(&self, _: Removal) -> Vec<Task> {
        Vec::from_iter(self.task.lock().take())
    }
}

/// Defers the tasks whose tag is 1.
struct Shelving(Arc<Shelf>);

impl Policy<Task> for Shelving {
    fn screen(&self, task: &Task) -> Result<(), Reason> {
        (task.tag != 1).then_some(()).ok_or(Reason::Backlog)
    }

    fn on_full<'a>(&self, task: Pending<'a, Task>) -> Verdict<'a, Task> {
        task.defer(|task| {
            *self.0.task.lock() = Some(task);
            Ok(())
        })
    }

    fn attach(&mut self, link: &Link<Task>) -> Result<(), BuildError> {
        *self.0.link.lock().unwrap() = Some(link.hold(&self.0));
        Ok(())
    }
}

fn shelving() -> (Pool<Task, Shelving>, Arc<Shelf>) {
    let shelf = Arc::new(Shelf::default());
    let policy = Shelving(Arc::clone(&shelf));
    (build(builder(1, 1, 1).policy(policy)), shelf)
}

fn shelve(pool: &Pool<Task, Shelving>) -> Arc<Trace> {
    let (task, trace) = tagged(1);
    pool.submit(task).unwrap();
    trace
}

#[test]
fn the_last_link_against_parking() {
    check(2, || {
        let (pool, shelf) = shelving();
        let release = occupy(&pool);
        pool.shutdown();
        begin();
        release.set();
        drop(shelf.take_link());
        assert!(pool.await_termination(FOREVER));
        finish(pool);
    });
}

#[test]
fn a_late_replay_against_the_workers_exit() {
    check(1, || {
        let (pool, shelf) = shelving();
        let (release, trace) = (occupy(&pool), shelve(&pool));
        pool.shutdown();
        refuse_threads(usize::MAX);
        begin();
        release.set();
        let_settle();
        shelf.replay();
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}

#[test]
fn flush_against_a_replay() {
    check(1, || {
        let (pool, shelf) = shelving();
        let trace = shelve(&pool);
        begin();
        let replay = thread::spawn(move || shelf.replay());
        assert!(pool.flush(FOREVER));
        assert_eq!(trace.end(), End::Ran);
        end();
        replay.join().unwrap();
        finish(pool);
    });
}

/// Nothing could replay a task that was deferred just before `close`.
fn defer_against(close: fn(&Pool<Task, Shelving>) -> Vec<Task>) {
    let (pool, shelf) = shelving();
    let (release, (task, trace)) = (occupy(&pool), tagged(1));
    begin();
    let submit = submit_aside(&pool, task);
    close(&pool)
        .into_iter()
        .for_each(|task| task.finish(End::Drained));
    assert_eq!(submit.join().unwrap(), trace.end() == End::Drained);
    end();
    drop(shelf.take_link());
    release.set();
    finish(pool);
}

#[test]
fn defer_against_shutdown_now() {
    check(2, || defer_against(|pool| pool.shutdown_now()));
}

#[test]
fn defer_against_close_level() {
    check(2, || defer_against(|pool| pool.close_level(0)));
}

/// The link keeps the worker, which must not sleep through a send that began before the shutdown.
#[test]
fn an_unfenced_send_against_a_closing_pools_sleep() {
    check(2, || {
        let (pool, shelf) = shelving();
        let mut feed = pool.feed(3).unwrap();
        let release = unfence(&mut feed, occupy(&pool));
        let (remote, (task, trace)) = (pool.remote(), task());
        begin();
        let shutdown = thread::spawn(move || {
            remote.shutdown();
            release.set();
        });
        settle(feed.try_submit(task));
        trace.wait();
        end();
        shutdown.join().unwrap();
        drop(shelf.take_link());
        finish(pool);
    });
}
