//! A batched pool, whose worker sleeps with tasks in hand.

use std::sync::{Arc, Mutex};

use loom_shim::model::{begin, check, end};
use ringpool::{Batch, Pool};

use crate::rig::*;

/// The sink gets each task by reference, so it is in a cell.
type Lent = Mutex<Option<Task>>;

fn lend(pool: &Pool<Lent>) -> Arc<Trace> {
    let (task, trace) = task();
    pool.submit(Mutex::new(Some(task))).unwrap();
    trace
}

fn take(lent: &Lent) -> Task {
    lent.lock().unwrap().take().expect("a task ends once")
}

/// Its batches linger for ever, since the clock stands still.
fn batched(most: usize) -> Pool<Lent> {
    let sink = move |batch: &[Lent]| {
        batch.iter().map(take).for_each(Task::run);
        Ok(())
    };
    let builder = Pool::single("model", 2).wait(ringpool::Wait::Park);
    let builder = builder.on_loss(move |lent, why| take(&lent).finish(End::Lost(why)));
    let batch = Batch::new(most).linger(SECOND);
    builder.build_batched(batch, move |_| sink).unwrap()
}

#[test]
fn flush_against_lingering() {
    check(2, || {
        let pool = batched(2);
        let trace = lend(&pool);
        begin();
        assert!(pool.flush(FOREVER));
        assert_eq!(trace.end(), End::Ran);
        finish(pool);
    });
}

#[test]
fn the_last_task_of_a_batch_against_lingering() {
    check(2, || {
        let pool = batched(2);
        let first = lend(&pool);
        begin();
        assert_eq!([lend(&pool).wait(), first.end()], [End::Ran; 2]);
        finish(pool);
    });
}

#[test]
fn shutdown_against_lingering() {
    check(2, || {
        let pool = batched(2);
        let trace = lend(&pool);
        begin();
        pool.shutdown();
        assert!(pool.await_termination(FOREVER));
        assert_eq!(trace.end(), End::Ran);
        finish(pool);
    });
}

#[test]
fn pause_against_a_call_of_the_sink() {
    check(2, || {
        let pool = batched(1);
        let (remote, trace) = (pool.remote(), lend(&pool));
        begin();
        pool.pause();
        end();
        let before = remote.workers()[0].calls;
        (0..3).for_each(|_| let_settle());
        assert_eq!(remote.workers()[0].calls, before, "a call began in a pause");
        pool.resume();
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}

/// A task that the sink has not been lent goes to the caller, and never to `on_loss`.
fn removal_against_a_batch(most: usize, remove: fn(&Pool<Lent>) -> Vec<Lent>) -> End {
    let pool = batched(most);
    let trace = lend(&pool);
    begin();
    (remove(&pool).iter().map(take)).for_each(|task| task.finish(End::Drained));
    finish(pool);
    trace.end()
}

#[test]
fn drain_against_gathering() {
    check(2, || {
        let ending = removal_against_a_batch(2, |pool| pool.drain());
        assert_eq!(ending, End::Drained);
    });
}

#[test]
fn shutdown_now_against_lingering() {
    check(2, || {
        let ending = removal_against_a_batch(2, |pool| pool.shutdown_now());
        assert_eq!(ending, End::Drained);
    });
}

#[test]
fn close_level_against_a_call_of_the_sink() {
    check(2, || {
        let ending = removal_against_a_batch(1, |pool| pool.close_level(0));
        assert!(matches!(ending, End::Ran | End::Drained), "{ending:?}");
    });
}

#[test]
fn a_feeds_slot_is_reused_after_gathering() {
    check(1, || {
        let pool = batched(2);
        let (mut feed, [(first, _), (second, trace)]) = (pool.feed(1).unwrap(), [task(), task()]);
        feed.try_submit(Mutex::new(Some(first))).unwrap();
        begin();
        (feed.submit_timeout(Mutex::new(Some(second)), FOREVER)).unwrap();
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}
