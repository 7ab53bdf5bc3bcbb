//! Submitters that wait for room, threads and futures.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use loom_shim::model::{begin, check, end};
use loom_shim::{thread, time};
use ringpool::policy::{DiscardOldest, Pending, Policy, Verdict};
use ringpool::{Builder, Loss, Pool, Reason};

use crate::rig::*;

/// A pool with no room, and the signal that lets its one worker go on.
fn full(builder: Builder<Task>) -> (Pool<Task>, Arc<Signal>) {
    let pool = build(builder);
    let release = occupy(&pool);
    while settle(pool.try_submit(task().0)) {}
    (pool, release)
}

fn wait_as_room_is_made(builder: Builder<Task>) {
    let (pool, release) = full(builder);
    let (task, trace) = task();
    begin();
    release.set();
    pool.submit_timeout(task, FOREVER).unwrap();
    assert_eq!(trace.wait(), End::Ran);
    finish(pool);
}

#[test]
fn blocked_submitter_against_pop() {
    check(2, || wait_as_room_is_made(builder(1, 1, 1)));
}

#[test]
fn blocked_submitter_against_ranked_pop() {
    check(2, || wait_as_room_is_made(builder(1, 1, 1).priorities(2)));
}

#[test]
fn blocked_submitter_against_an_idle_worker() {
    check(3, || wait_as_room_is_made(builder(1, 1, 0)));
}

#[test]
fn blocked_submitter_against_retirement() {
    check(1, || {
        wait_as_room_is_made(builder(0, 1, 0).keep_alive(Duration::ZERO))
    });
}

/// Only `change` can end the wait, since the worker stays busy.
fn wait_against(change: fn(&Pool<Task>)) -> End {
    let (pool, release) = full(builder(1, 1, 0));
    let (task, trace) = task();
    begin();
    let waiter = wait_aside(&pool, task);
    change(&pool);
    let ending = trace.wait();
    end();
    waiter.join().unwrap();
    release.set();
    finish(pool);
    ending
}

#[test]
fn blocked_submitter_against_close() {
    let closing = End::Refused(Reason::Closing);
    check(3, move || assert_eq!(wait_against(Pool::shutdown), closing));
    check(3, move || assert_eq!(wait_against(drain), closing));
}

struct LongPause;

impl Policy<Task> for LongPause {
    fn on_full<'a>(&self, task: Pending<'a, Task>) -> Verdict<'a, Task> {
        task.offer_after(FOREVER)
    }
}

#[test]
fn a_pause_against_close() {
    check(3, || {
        let pool = build(builder(1, 1, 0).policy(LongPause));
        let release = occupy(&pool);
        let (task, trace) = task();
        begin();
        let submit = submit_aside(&pool, task);
        pool.shutdown();
        assert_eq!(trace.wait(), End::Refused(Reason::Closing));
        end();
        submit.join().unwrap();
        release.set();
        finish(pool);
    });
}

#[test]
fn blocked_submitter_against_resize() {
    check(2, || {
        assert_eq!(wait_against(|pool| pool.resize(1, 2).unwrap()), End::Ran)
    });
    check(2, || {
        assert_eq!(wait_against(|pool| pool.resize(2, 2).unwrap()), End::Ran)
    });
}

#[test]
fn blocked_submitter_against_a_new_slot() {
    check(2, || {
        let pool = build(builder(1, 2, 0));
        let release = occupy(&pool);
        let ((ours, own), (theirs, other)) = (task(), task());
        begin();
        let waiter = wait_aside(&pool, theirs);
        pool.submit_timeout(ours, FOREVER).unwrap();
        assert_eq!([own.wait(), other.wait()], [End::Ran; 2]);
        end();
        waiter.join().unwrap();
        release.set();
        finish(pool);
    });
}

#[test]
fn a_timeout_against_its_wake_up() {
    check(1, || {
        time::will_advance();
        let (pool, release) = full(builder(1, 1, 0));
        let submitter = pool.submitter();
        let impatient = thread::spawn(move || settle(submitter.submit_timeout(task().0, SECOND)));
        let_settle();
        let (task, trace) = task();
        let mut patient = pool.submit_async(task);
        assert!(poll(&mut patient).is_pending());
        begin();
        release.set();
        time::advance(SECOND);
        block_on(patient).unwrap();
        assert_eq!(trace.wait(), End::Ran);
        end();
        impatient.join().unwrap();
        finish(pool);
    });
}

/// Each worker submits to its own full pool. One must give up, or both would wait for ever.
#[test]
fn blocked_worker_against_blocked_worker() {
    check(1, || {
        let pool = build(builder(2, 2, 0));
        let traces = [(); 2].map(|()| {
            let (submitter, go) = (pool.submitter(), Arc::new(Signal::default()));
            let started = Arc::clone(&go);
            let (outer, trace) = task_that(move || {
                started.wait();
                settle(submitter.submit_timeout(task().0, FOREVER));
            });
            pool.submit(outer).unwrap();
            (trace, go)
        });
        begin();
        traces.iter().for_each(|(_, go)| go.set());
        assert_eq!(traces.map(|(trace, _)| trace.wait()), [End::Ran; 2]);
        finish(pool);
    });
}

#[test]
fn future_against_pop() {
    check(2, || {
        let (pool, release) = full(builder(1, 1, 1));
        let (task, trace) = task();
        begin();
        release.set();
        block_on(pool.submit_async(task)).unwrap();
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}

#[test]
fn future_against_close() {
    check(3, || {
        let (pool, release) = full(builder(1, 1, 1));
        let (submitter, (task, trace)) = (pool.submitter(), task());
        begin();
        let waiter = thread::spawn(move || settle(block_on(submitter.submit_async(task))));
        pool.shutdown();
        assert_eq!(trace.wait(), End::Refused(Reason::Closing));
        end();
        waiter.join().unwrap();
        release.set();
        finish(pool);
    });
}

#[test]
fn a_dropped_future_passes_its_wake_up_on() {
    check(3, || {
        let (pool, release) = full(builder(1, 1, 0));
        let ((first, dropped), (second, kept)) = (task(), task());
        let (mut first, mut second) = (pool.submit_async(first), pool.submit_async(second));
        assert!(poll(&mut first).is_pending());
        let woken = Arc::new(Signal::default());
        assert!(poll_with(&mut second, &woken).is_pending());
        begin();
        release.set();
        drop(first);
        woken.wait();
        block_on(second).unwrap();
        assert_eq!(
            [dropped.end(), kept.wait()],
            [End::Lost(Loss::Discarded), End::Ran]
        );
        finish(pool);
    });
}

/// The first waiter gets in without a wake-up, and is then woken by the pop of its own task. The
/// task before that one puts a second waiter in the line.
#[test]
fn a_needless_wake_up_is_passed_on() {
    check(2, || {
        let pool = build(builder(1, 1, 1));
        let (release, submitter, woken) = (occupy(&pool), pool.submitter(), Signal::shared());
        let second = async move { settle(submitter.submit_async(task().0).await) };
        let waiting = Arc::new(Mutex::new(None));
        let (line, waker) = (Arc::clone(&waiting), Arc::clone(&woken));
        let (before, trace) = task_that(move || {
            let_settle();
            let mut second = Box::pin(second);
            if poll_with(&mut second, &waker).is_pending() {
                *line.lock().unwrap() = Some(second);
            }
        });
        pool.submit(before).unwrap();
        begin();
        release.set();
        pool.submit_timeout(task().0, FOREVER).unwrap();
        end();
        trace.wait();
        let second = waiting.lock().unwrap().take();
        if let Some(second) = second {
            woken.wait();
            assert!(block_on(second));
        }
        finish(pool);
    });
}

/// The waiter that the pop wakes may take the mailbox, and leave the slot to the one behind it.
#[test]
fn a_waiter_that_takes_the_mailbox_leaves_room() {
    check(1, || {
        let (pool, release) = full(builder(1, 1, 1));
        let hold = Signal::shared();
        let waiters = [(); 2].map(|()| wait_aside(&pool, held(&hold)));
        let_settle();
        begin();
        release.set();
        assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [true; 2]);
        end();
        hold.set();
        finish(pool);
    });
}

/// A full pool with a busy worker, and a waiter that has been woken in vain and so has the claim.
fn with_a_claim(builder: Builder<Task>) -> (Pool<Task>, Arc<Signal>, thread::JoinHandle<bool>) {
    let (pool, release) = full(builder);
    let waiter = wait_aside(&pool, task().0);
    let_settle();
    pool.resize(1, 1).unwrap();
    (0..2).for_each(|_| let_settle());
    (pool, release, waiter)
}

fn nobody_passes_a_claim(builder: Builder<Task>) {
    let (pool, release, waiter) = with_a_claim(builder);
    begin();
    take_out(&pool);
    assert!(!settle(pool.try_submit(task().0)));
    assert!(waiter.join().unwrap());
    end();
    release.set();
    finish(pool);
}

#[test]
fn a_claim_against_a_running_submitter() {
    check(2, || nobody_passes_a_claim(builder(1, 1, 1)));
    check(2, || nobody_passes_a_claim(builder(1, 1, 1).priorities(2)));
}

/// The new task takes over its victim's share of the level, whatever is set aside.
#[test]
fn a_claim_against_an_eviction_in_its_level() {
    check(1, || {
        let pool = build(builder(1, 1, 1).capacity_for(0, 1).policy(DiscardOldest));
        let release = occupy(&pool);
        assert!(settle(pool.try_submit(task().0)));
        let waiter = wait_aside(&pool, task().0);
        let_settle();
        pool.resize(1, 1).unwrap();
        (0..2).for_each(|_| let_settle());
        let (task, trace) = task();
        begin();
        pool.submit(task).unwrap();
        assert_eq!(trace.peek(), None);
        release.set();
        assert!(waiter.join().unwrap());
        end();
        finish(pool);
    });
}

/// The submitter has its level's share for a moment, while the worker has yet to free the slot.
#[test]
fn a_waiter_against_a_submitter_that_is_refused() {
    check(2, || {
        let pool = build(builder(1, 1, 1).capacity_for(0, 1));
        let (first, second) = (occupy(&pool), Arc::new(Signal::default()));
        pool.submit(held(&second)).unwrap();
        let waiter = wait_aside(&pool, task().0);
        let_settle();
        let submit = submit_aside(&pool, task().0);
        first.set();
        begin();
        submit.join().unwrap();
        end();
        second.set();
        assert!(waiter.join().unwrap());
        finish(pool);
    });
}

/// The second waiter is kept out only by the claim, so the end of the claim must wake it.
#[test]
fn a_claim_against_a_new_waiter() {
    check(2, || {
        let (pool, release, waiter) = with_a_claim(builder(1, 1, 2));
        begin();
        take_out(&pool);
        pool.submit_timeout(task().0, FOREVER).unwrap();
        assert!(waiter.join().unwrap());
        end();
        release.set();
        finish(pool);
    });
}

/// Both futures that the pop wakes are kept and not polled, so the idle worker wakes the third.
#[test]
fn a_waiter_behind_forgotten_futures() {
    check(2, || {
        time::will_advance();
        let (pool, release) = full(builder(1, 1, 1));
        let mut futures = [(); 2].map(|()| pool.submit_async(task().0));
        assert!(futures.iter_mut().all(|future| poll(future).is_pending()));
        let (task, trace) = task();
        let waiter = wait_aside(&pool, task);
        let_settle();
        begin();
        release.set();
        while trace.peek().is_none() {
            time::advance(SECOND);
            let_settle();
        }
        end();
        assert!(waiter.join().unwrap());
        drop(futures);
        finish(pool);
    });
}

/// The clock stands still, so only the pop can wake the second waiter.
#[test]
fn a_waiter_behind_one_forgotten_future() {
    check(1, || {
        let (pool, release) = full(builder(1, 1, 1));
        let mut future = pool.submit_async(task().0);
        assert!(poll(&mut future).is_pending());
        begin();
        let waiter = wait_aside(&pool, task().0);
        let_settle();
        release.set();
        assert!(waiter.join().unwrap());
        end();
        drop(future);
        finish(pool);
    });
}

/// It is a waiter that times out, and not the worker, that wakes the two futures.
#[test]
fn forgotten_futures_against_parking() {
    check(2, || {
        time::will_advance();
        let (pool, release) = full(builder(1, 1, 1));
        let submitter = pool.submitter();
        let impatient = thread::spawn(move || settle(submitter.submit_timeout(task().0, SECOND)));
        let_settle();
        let mut futures = [(); 2].map(|()| pool.submit_async(task().0));
        assert!(futures.iter_mut().all(|future| poll(future).is_pending()));
        let (mut last, woken) = (pool.submit_async(task().0), Signal::shared());
        assert!(poll_with(&mut last, &woken).is_pending());
        time::advance(SECOND);
        begin();
        release.set();
        impatient.join().unwrap();
        end();
        (0..3).for_each(|_| let_settle());
        time::advance(SECOND);
        woken.wait();
        drop((futures, last));
        finish(pool);
    });
}
