//! User code may park wherever it runs, and so use up its thread's token. No wait depends on that.

use std::sync::mpsc::sync_channel;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use ringpool::policy::Block;
use ringpool::{Builder, Idle, Pool, Wait};

use crate::common::{PATIENCE, assert_ledger, wait_until};
use crate::recorder::{HOUR, MS, Recorder, single};

/// Uses up the token, if there is one or one comes soon.
fn park_briefly() {
    thread::park_timeout(Duration::from_micros(20));
}

/// Has four threads submit, and fails if one of them does not come back.
fn flood(builder: Builder<u32>, handler: &Recorder, tasks: u32) -> Pool<u32, Block> {
    let builder = builder.policy(Block::up_to(HOUR));
    let pool = builder.build_with(handler.factory()).unwrap();
    let producers = [(); 4].map(|()| {
        let pool = pool.submitter();
        thread::spawn(move || (0..tasks).for_each(|task| _ = pool.submit(task).unwrap()))
    });
    wait_until("every submit returns", || {
        producers.iter().all(|p| p.is_finished())
    });
    assert!(pool.flush(PATIENCE));
    pool.shutdown();
    assert!(pool.await_termination(PATIENCE));
    assert_eq!(pool.stats().accepted, 4 * u64::from(tasks));
    assert_ledger(&pool.stats());
    pool
}

#[test]
fn a_blocked_submit_wakes_though_its_on_loss_waits_for_a_channel() {
    let (sender, losses) = sync_channel(0);
    let reader = thread::spawn(move || losses.iter().inspect(|_| park_briefly()).count());
    let builder = single(2).max_wait(Duration::from_micros(20));
    let builder = builder.on_loss(move |task, _| sender.send(task).unwrap());
    let pool = flood(builder, &Recorder::new().doing(|_| park_briefly()), 200);
    let expired = pool.stats().expired;
    drop(pool);
    assert!(expired > 0);
    assert_eq!(reader.join().unwrap() as u64, expired);
}

#[test]
fn workers_wake_though_every_call_of_their_handler_parks() {
    let handler = Recorder::new().doing(|_| park_briefly());
    let handler = handler.idling(|| Idle::MaySleep);
    let kinds = [
        single(0),
        single(1).tick_every(MS),
        single(1).rate_limit(20, MS),
        Pool::builder("test")
            .core(0)
            .max(3)
            .capacity(1)
            .keep_alive(Duration::ZERO),
    ];
    for builder in kinds {
        let pool = flood(builder.wait(Wait::Park), &handler, 40);
        assert_eq!(pool.stats().completed, 160);
    }
}

#[test]
fn a_blocked_submit_wakes_though_the_hooks_that_look_at_its_task_park() {
    let weighed = single(2).max_bytes(2, |_| {
        park_briefly();
        1
    });
    let keyed = single(1).conflate(2, |_| {
        park_briefly();
        None
    });
    for builder in [weighed, keyed] {
        assert_eq!(flood(builder, &Recorder::new(), 50).stats().completed, 200);
    }
}

#[test]
fn a_stray_token_ends_no_wait_early() {
    let worker = Arc::new(OnceLock::new());
    let seen = Arc::clone(&worker);
    let handler = Recorder::new().doing(move |_| _ = seen.set(thread::current()));
    let pool = single(1).start_paused(true).build_with(handler.factory());
    let pool = pool.unwrap();
    pool.submit(1).unwrap();
    let waits: [&dyn Fn() -> bool; 3] = [
        &|| pool.submit_timeout(2, 5 * MS).is_ok(),
        &|| pool.flush(5 * MS),
        &|| pool.await_termination(5 * MS),
    ];
    for wait in waits {
        let start = pool.now();
        thread::current().unpark();
        worker.get().expect("the factory has run").unpark();
        assert!(!wait() && pool.now() >= start + 5 * MS);
    }
    assert_eq!(handler.ran(), []);
}
