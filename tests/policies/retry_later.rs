use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ringpool::policy::{Backoff, DiscardOldest, RetryLater, Route};
use ringpool::{Admission, JoinError, Loss, Options, Pool, Reason, State};

use crate::common::{Latch, PATIENCE, wait_until};
use crate::rig::{MS, Rig};

#[test]
fn it_holds_exactly_its_capacity_and_that_gets_in_at_shutdown() {
    let rig = Rig::full(RetryLater::new(1, Backoff::fixed(Duration::MAX), 3));
    for task in 2..5 {
        assert_eq!(rig.submit(task), Ok(Admission::Deferred));
    }
    assert_eq!(rig.submit(5), Err((5, Reason::Saturated)));
    assert_eq!(rig.figure("retry_later", "overflowed"), 1);
    rig.finish();
    assert_eq!((rig.ran.items(), rig.lost.len()), (vec![0, 1, 2, 3, 4], 0));
}

#[test]
fn a_replayed_task_keeps_its_priority() {
    let policy = RetryLater::new(u32::MAX, Backoff::fixed(MS), 1);
    let policy = Route::when(|task| *task == 2, policy).otherwise(DiscardOldest);
    let rig = Rig::of(Pool::single("rig", 1).priorities(2).policy(policy)).filled();
    let admission = rig.pool.submit_with(2, Options::new().priority(1));
    assert_eq!(admission.unwrap(), Admission::Deferred);
    // A second worker takes the queued task, which makes room.
    rig.pool.resize(2, 2).unwrap();
    wait_until("it is queued", || rig.pool.stats().replayed == 1);
    assert_eq!(rig.submit(3), Ok(Admission::Discarded));
}

#[test]
fn a_lost_job_may_own_the_pool() {
    let (busy, losing) = (Latch::default(), Latch::default());
    let (held, hook) = (busy.clone(), losing.clone());
    let pool = Pool::cached("jobs", 1).policy(RetryLater::new(1, Backoff::fixed(MS), 4));
    let pool = Arc::new(pool.on_loss(move |_, _| hook.wait()).build().unwrap());
    let (own, remote) = (Arc::clone(&pool), pool.remote());
    pool.execute(move || held.wait()).unwrap();
    pool.execute(move || drop(own)).unwrap();
    drop(pool);
    losing.open();
    wait_until("it closes", || remote.state() > State::Running);
    busy.open();
    wait_until("it terminates", || remote.state() == State::Terminated);
}

#[test]
fn handles_resolve_and_the_timer_outlives_a_panicking_hook() {
    let pool = Pool::cached("jobs", 1).policy(RetryLater::new(1, Backoff::fixed(MS), 4));
    let pool = pool.on_loss(|_, _| panic!("hook")).build().unwrap();
    let latch = Latch::default();
    let held = latch.clone();
    pool.execute(move || held.wait()).unwrap();
    for _ in 0..2 {
        let result = pool.spawn(|| 7).unwrap().join_timeout(PATIENCE).unwrap();
        assert_eq!(result, Err(JoinError::Lost(Loss::RetriesExhausted)));
    }
    latch.open();
}

#[test]
fn each_task_has_one_ending_when_shutdown_races_the_submitters() {
    for round in 0..40 {
        let rig = Rig::empty(RetryLater::new(2, Backoff::fixed(MS / 20), 8));
        rig.latch.open();
        let mut ended = thread::scope(|scope| {
            let rig = &rig;
            let submitters = [0..300, 300..600].map(|tasks| {
                let refused = tasks.filter_map(|task| Some(rig.submit(task).err()?.0));
                scope.spawn(move || refused.collect::<Vec<_>>())
            });
            wait_until("some are in", || rig.pool.stats().submitted >= round * 10);
            let drained = if round % 2 == 0 {
                rig.pool.shutdown_now()
            } else {
                Vec::new()
            };
            rig.pool.shutdown();
            [
                drained,
                submitters.map(|thread| thread.join().unwrap()).concat(),
            ]
            .concat()
        });
        rig.finish();
        ended.extend(rig.ran.items());
        ended.extend(rig.lost.items().iter().map(|(task, _)| task));
        ended.sort_unstable();
        assert_eq!(ended, Vec::from_iter(0..600));
    }
}
