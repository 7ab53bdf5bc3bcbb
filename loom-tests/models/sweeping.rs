//! A submitter that looks for dead tasks at the head of a full queue.

use std::sync::{Arc, Mutex};

use loom_shim::model::{begin, check, end};
use loom_shim::{now, thread, time};
use ringpool::{Loss, Options, Pool};

use crate::rig::*;

fn with_deadlines(capacity: usize) -> (Pool<Task>, Arc<Signal>) {
    time::will_advance();
    let pool = build(builder(1, 1, capacity).deadlines(true));
    let release = occupy(&pool);
    (pool, release)
}

fn queue_dead(pool: &Pool<Task>) -> Arc<Trace> {
    let (task, trace) = task();
    let options = Options::new().deadline(now());
    pool.submit_with(task, options).unwrap();
    time::advance(SECOND);
    trace
}

/// The first task is live, so it goes to `front`. The worker must not take the second meanwhile.
#[test]
fn a_look_at_the_head_keeps_order() {
    check(2, || {
        let (pool, release) = with_deadlines(2);
        let (second, later) = task_after(&queue(&pool));
        pool.submit(second).unwrap();
        begin();
        release.set();
        settle(pool.submit(task().0));
        assert_eq!(later.wait(), End::Ran);
        finish(pool);
    });
}

/// The ring is empty while its one task is on the way to `front`.
#[test]
fn a_look_at_the_head_against_parking() {
    check(2, || {
        let (pool, release) = with_deadlines(1);
        let trace = queue(&pool);
        begin();
        release.set();
        settle(pool.submit(task().0));
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}

#[test]
fn sweep_against_pop_and_flush() {
    check(2, || {
        let (pool, release) = with_deadlines(1);
        let (dead, (task, trace)) = (queue_dead(&pool), task());
        begin();
        release.set();
        settle(pool.submit(task));
        end();
        assert!(pool.flush(FOREVER));
        trace.end();
        assert_eq!(dead.end(), End::Lost(Loss::Expired));
        assert_eq!(finish(pool).expired, 1);
    });
}

/// The submitter goes on sweeping after the first task, outside the gate.
#[test]
fn sweep_against_shutdown_now() {
    check(2, || {
        let (pool, release) = with_deadlines(2);
        let (dead, live) = (queue_dead(&pool), queue(&pool));
        begin();
        let submit = submit_aside(&pool, task().0);
        drain(&pool);
        assert_eq!(live.end(), End::Drained);
        submit.join().unwrap();
        assert!(matches!(
            dead.end(),
            End::Drained | End::Lost(Loss::Expired)
        ));
        end();
        release.set();
        finish(pool);
    });
}

/// The worker stays busy, and one sweep makes room for both.
#[test]
fn sweep_against_a_blocked_submitter() {
    check(1, || {
        let (pool, release) = with_deadlines(2);
        let soon = Options::new().deadline(now());
        (0..2).for_each(|_| _ = pool.submit_with(task().0, soon).unwrap());
        let waiter = wait_aside(&pool, task().0);
        let_settle();
        time::advance(SECOND);
        begin();
        settle(pool.submit(task().0));
        assert!(waiter.join().unwrap());
        end();
        release.set();
        finish(pool);
    });
}

#[test]
fn a_shorter_max_wait_against_a_blocked_submitter() {
    check(2, || {
        time::will_advance();
        let pool = build(builder(1, 1, 1).max_wait(9 * SECOND));
        let (release, trace) = (occupy(&pool), queue(&pool));
        time::advance(2 * SECOND);
        begin();
        let waiter = wait_aside(&pool, task().0);
        let_settle();
        pool.set_max_wait(SECOND).unwrap();
        assert!(waiter.join().unwrap());
        assert_eq!(trace.end(), End::Lost(Loss::Expired));
        end();
        release.set();
        finish(pool);
    });
}

/// The sweeper may find the line locked, and must then leave its wake-ups to the holder.
#[test]
fn sweep_against_the_lines_lock() {
    check(2, || {
        let (pool, release) = with_deadlines(2);
        let soon = Options::new().deadline(now());
        (0..2).for_each(|_| _ = pool.submit_with(task().0, soon).unwrap());
        let [mut first, mut second] = [(); 2].map(|()| pool.submit_async(task().0));
        let woken = Signal::shared();
        assert!(poll_with(&mut first, &woken).is_pending() && poll(&mut second).is_pending());
        time::advance(SECOND);
        begin();
        let submit = submit_aside(&pool, task().0);
        drop(second);
        woken.wait();
        end();
        submit.join().unwrap();
        drop(first);
        release.set();
        finish(pool);
    });
}

/// The waiter is in the line when its `on_loss` parks, and so uses up the token of its wake-up.
#[test]
fn a_hook_that_parks_against_a_wake_up() {
    check(1, || {
        time::will_advance();
        type Step = Box<dyn FnOnce() + Send>;
        let steps = Arc::new(Mutex::new(Vec::<Step>::new()));
        let left = Arc::clone(&steps);
        let on_loss = move |task: Task, why| {
            task.finish(End::Lost(why));
            let step = left.lock().unwrap().pop().expect("two tasks expire");
            step();
        };
        let pool = build(builder(1, 1, 1).deadlines(true).on_loss(on_loss));
        let (release, past) = (occupy(&pool), Options::new().deadline(now()));
        queue_dead(&pool);
        // Each step takes the room that the sweep has made. The first is before the waiter joins.
        let (first, second, parking) = (pool.submitter(), pool.submitter(), Signal::shared());
        let parks = Arc::clone(&parking);
        steps.lock().unwrap().extend([
            Box::new(move || {
                second.try_submit(task().0).unwrap();
                parks.set();
                thread::park();
            }) as Step,
            Box::new(move || first.try_submit_with(task().0, past).unwrap()),
        ]);
        let waiter = wait_aside(&pool, task().0);
        parking.wait();
        begin();
        pool.resize(1, 1).unwrap();
        release.set();
        assert!(waiter.join().unwrap());
        finish(pool);
    });
}
