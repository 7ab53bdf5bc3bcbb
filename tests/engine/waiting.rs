//! Threads that block until there is room.

use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Instant;

use ringpool::{Job, Reason};

use crate::common::{PATIENCE, wait_until};
use crate::rig::*;

/// Blocks `count` submitters on a full rig, calls `then`, and returns what each of them got.
fn blocked(rig: &Rig, count: u32, then: impl FnOnce()) -> Vec<Result<(), (u32, Reason)>> {
    let submit = |id| without_waiting(|| rig.submit_timeout(rig.task(id), PATIENCE));
    thread::scope(|scope| {
        let threads = Vec::from_iter((10..10 + count).map(|id| scope.spawn(move || submit(id))));
        wait_until("all wait", || rig.stats().saturated == count.into());
        then();
        let outcomes = threads.into_iter().map(|thread| thread.join().unwrap());
        outcomes.map(|outcome| outcome.map_err(refusal)).collect()
    })
}

fn full_rigs() -> impl Iterator<Item = Rig> {
    let direct = kinds(1, 1, 0).map(|builder| Rig::holding(builder, 0..1));
    direct.chain(kinds(1, 1, 1).map(|builder| Rig::holding(builder, 0..2)))
}

#[test]
fn every_blocked_submitter_gets_room() {
    for rig in full_rigs() {
        assert_eq!(blocked(&rig, 4, || rig.open()), [Ok(()); 4]);
        let end = rig.finish();
        assert!(sorted(end.ran).ends_with(&[10, 11, 12, 13]));
        assert_eq!((end.stats.saturated, end.stats.rejected), (4, 0));
    }
}

#[test]
fn a_timeout_is_waited_out_and_returns_the_task() {
    for rig in full_rigs() {
        let start = Instant::now();
        // A stray wake-up must not end the wait.
        thread::current().unpark();
        let outcome = rig.submit_timeout(rig.task(9), 10 * MS);
        assert!(start.elapsed() >= 10 * MS);
        assert_eq!(outcome.map_err(refusal), Err((9, Reason::Saturated)));
        assert_eq!(rig.finish().stats.saturated, 1);
    }
}

#[test]
fn either_shutdown_wakes_blocked_submitters_with_their_tasks() {
    let shutdowns: [fn(&Rig); 2] = [|rig| rig.shutdown(), |rig| drop(rig.shutdown_now())];
    for shutdown in shutdowns {
        for rig in full_rigs() {
            let expected = [10, 11, 12].map(|id| Err((id, Reason::Closing)));
            assert_eq!(blocked(&rig, 3, || shutdown(&rig)), expected);
            assert_eq!(rig.finish().stats.rejected, 3);
        }
    }
}

#[test]
fn a_resize_makes_room_for_blocked_submitters() {
    for core in [1, 3] {
        for rig in full_rigs() {
            let outcomes = blocked(&rig, 2, || rig.resize(core, 3).unwrap());
            assert_eq!(outcomes, [Ok(()); 2]);
        }
    }
}

#[test]
fn a_lone_worker_is_refused_at_once_by_its_own_full_pool() {
    for builder in kinds(1, 1, 0).chain(kinds(1, 1, 1)) {
        let pool = builder.build().unwrap();
        let own = pool.submitter();
        let reason = pool.spawn(move || {
            _ = own.submit_batch(&mut std::iter::repeat_with(|| Job::new(|| {})));
            let outcome = without_waiting(|| own.submit_timeout(Job::new(|| {}), PATIENCE));
            outcome.unwrap_err().reason()
        });
        assert_eq!(reason.unwrap().join(), Ok(Reason::Saturated));
    }
}

#[test]
fn workers_that_all_block_on_their_own_pool_do_not_deadlock() {
    for _ in 0..20 {
        let pool = sized(3, 3, 0).build().unwrap();
        let together = Arc::new(Barrier::new(3));
        let handles = [(); 3].map(|()| {
            let (own, together) = (pool.submitter(), together.clone());
            let block = move || {
                together.wait();
                without_waiting(|| own.submit_timeout(Job::new(|| {}), PATIENCE).is_err())
            };
            pool.spawn(block).unwrap()
        });
        assert!(
            handles
                .map(|refused| refused.join().unwrap())
                .contains(&true)
        );
    }
}

#[test]
fn a_worker_waits_while_another_can_make_room() {
    let pool = sized(2, 2, 0).build().unwrap();
    let (own, latch) = (pool.submitter(), occupy(&pool));
    let waiter = pool.spawn(move || own.submit_timeout(Job::new(|| {}), PATIENCE).is_ok());
    wait_until("it waits", || pool.stats().saturated == 1);
    latch.open();
    assert_eq!(waiter.unwrap().join(), Ok(true));
}

#[test]
fn a_waiting_worker_is_refused_once_the_other_retires() {
    let pool = sized(2, 2, 0).build().unwrap();
    let (own, latch) = (pool.submitter(), occupy(&pool));
    let block = move || without_waiting(|| own.submit_timeout(Job::new(|| {}), PATIENCE));
    let waiter = pool.spawn(block).unwrap();
    wait_until("it waits", || pool.stats().saturated == 1);
    pool.resize(1, 1).unwrap();
    latch.open();
    assert_eq!(
        waiter.join().unwrap().unwrap_err().reason(),
        Reason::Saturated
    );
}

#[test]
fn a_worker_of_another_pool_does_wait() {
    let rig = Rig::holding(sized(1, 1, 0), 0..1);
    let (target, task) = (rig.submitter(), rig.task(1));
    let other = sized(1, 1, 1).build().unwrap();
    let waiter = other.spawn(move || target.submit_timeout(task, PATIENCE).is_ok());
    wait_until("it waits", || rig.stats().saturated == 1);
    rig.open();
    assert_eq!(waiter.unwrap().join(), Ok(true));
}
