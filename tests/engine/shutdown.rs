//! Both shutdowns, termination, and dropping the pool.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use futures_executor::block_on;
use ringpool::policy::CallerRuns;
use ringpool::{Executor, Options, Reason, State};

use crate::common::{Latch, Log, PATIENCE, wait_until};
use crate::rig::*;

#[test]
fn every_submit_says_closing_whatever_the_policy_and_however_full() {
    for (held, now) in [(0, false), (0, true), (2, false), (2, true)] {
        for policy in four_policies() {
            let rig = Rig::holding(sized(1, 1, 1).policy(policy), 0..held);
            if now {
                _ = rig.shutdown_now();
            } else {
                rig.shutdown();
            }
            let (submitter, task) = (rig.submitter(), || rig.task(9));
            let refused = [
                rig.submit(task()).unwrap_err(),
                rig.try_submit(task()).unwrap_err(),
                rig.submit_with(task(), Options::new().priority(9))
                    .unwrap_err(),
                submitter.submit_after(task(), HOUR).unwrap_err(),
                submitter.submit_timeout(task(), PATIENCE).unwrap_err(),
                submitter
                    .submit_batch(&mut std::iter::repeat_with(task))
                    .1
                    .unwrap(),
                block_on(submitter.submit_async(task())).unwrap_err(),
            ];
            assert_eq!(refused.map(refusal), [(9, Reason::Closing); 7]);
            let end = rig.finish();
            assert_eq!((end.stats.rejected, end.stats.saturated), (7, 0));
            assert_eq!(end.lost, []);
        }
    }
}

#[test]
fn caller_runs_does_not_run_a_job_after_shutdown() {
    let pool = sized(1, 1, 1).policy(CallerRuns).build().unwrap();
    pool.shutdown();
    let refused = pool.execute(|| panic!("it ran")).unwrap_err();
    assert!(refused.to_string().contains("executor-closing"));
    let refused = pool.spawn(|| panic!("it ran")).unwrap_err();
    assert_eq!(refused.reason(), Reason::Closing);
}

#[test]
fn shutdown_returns_at_once_and_the_queue_still_runs() {
    for builder in kinds(1, 1, 4) {
        let rig = Rig::holding(builder, 0..5);
        rig.shutdown();
        assert_eq!((rig.state(), rig.stats().queued), (State::Shutdown, 4));
        assert!(!rig.await_termination(MS));
        assert_eq!(rig.finish().ran, [0, 1, 2, 3, 4]);
    }
}

#[test]
fn shutdown_now_returns_the_queue_in_order_and_running_tasks_finish() {
    for builder in kinds(2, 2, 4).chain([sized(2, 2, 0).unbounded()]) {
        let rig = Rig::holding(builder, 0..6);
        assert_eq!(ids(rig.shutdown_now()), [2, 3, 4, 5]);
        assert_eq!(rig.state(), State::Stop);
        assert!(!rig.await_termination(MS));
        let end = rig.finish();
        assert_eq!((end.ran, end.lost), (vec![0, 1], vec![]));
        assert_eq!((end.stats.completed, end.stats.drained), (2, 4));
    }
}

#[test]
fn shutdowns_can_be_repeated_and_the_state_never_goes_back() {
    let rig = Rig::holding(sized(1, 1, 2), 0..3);
    assert!(!rig.await_termination(MS));
    rig.shutdown();
    rig.shutdown();
    assert_eq!(ids(rig.shutdown_now()), [1, 2]);
    rig.shutdown();
    assert_eq!((rig.shutdown_now().len(), rig.state()), (0, State::Stop));
    rig.open();
    assert!(rig.await_termination(PATIENCE));
    assert_eq!(rig.shutdown_now().len(), 0);
    rig.resize(4, 4).unwrap();
    assert!(rig.flush(Duration::ZERO));
    assert_eq!(rig.finish().stats.largest_workers, 1);
}

#[test]
fn idle_workers_leave_under_every_wait() {
    for wait in WAITS {
        for capacity in [0, 4] {
            let pool = sized(3, 3, capacity).wait(wait).build().unwrap();
            assert_eq!(pool.spawn(|| 1).unwrap().join(), Ok(1));
            assert_eq!(terminate(&pool).completed, 1);
        }
    }
}

#[test]
fn every_thread_that_awaits_termination_is_woken() {
    let pool = sized(1, 1, 1).build().unwrap();
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert!(without_waiting(|| pool.await_termination(PATIENCE))));
        }
        pool.shutdown();
    });
}

#[test]
fn dropping_the_pool_waits_for_queued_work_and_closes_its_submitters() {
    let pool = sized(1, 1, 100).build().unwrap();
    let (submitter, remote) = (pool.submitter(), pool.remote());
    let closing = remote.clone();
    let wait = move || wait_until("it is dropped", || closing.state() != State::Running);
    pool.execute(wait).unwrap();
    for _ in 0..99 {
        pool.execute(|| {}).unwrap();
    }
    drop(pool);
    assert_eq!(remote.state(), State::Terminated);
    assert_eq!(submitter.stats().completed, 100);
    assert_eq!(
        submitter.execute(|| {}).unwrap_err().reason(),
        Reason::Closing
    );
}

#[test]
fn a_pool_dropped_by_its_own_worker_finishes_its_queue() {
    let pool = sized(1, 1, 2).build().unwrap();
    let remote = pool.remote();
    let (send, receive) = mpsc::channel::<Executor>();
    pool.execute(move || drop(receive.recv())).unwrap();
    let behind = pool.spawn(|| 7).unwrap();
    send.send(pool).unwrap();
    assert_eq!(behind.join_timeout(PATIENCE).unwrap(), Ok(7));
    wait_until("it terminates", || remote.state() == State::Terminated);
}

#[test]
fn a_pool_dropped_by_another_pools_worker_is_waited_for() {
    let (outer, inner) = (
        sized(1, 1, 1).build().unwrap(),
        sized(1, 1, 1).build().unwrap(),
    );
    let remote = inner.remote();
    let own = inner.remote();
    let outlast_the_drop = move || wait_until("it is dropped", || own.state() != State::Running);
    inner.execute(outlast_the_drop).unwrap();
    let state = outer.spawn(move || {
        drop(inner);
        remote.state()
    });
    assert_eq!(state.unwrap().join(), Ok(State::Terminated));
}

#[test]
fn a_pool_dropped_in_a_panic_does_not_wait() {
    let pool = sized(1, 1, 1).build().unwrap();
    let (remote, latch) = (pool.remote(), occupy(&pool));
    let owner = thread::spawn(move || {
        let _pool = pool;
        panic!("the owner fails");
    });
    owner.join().unwrap_err();
    assert_eq!(remote.state(), State::Shutdown);
    latch.open();
    wait_until("it terminates", || remote.state() == State::Terminated);
}

#[test]
fn a_task_can_stop_its_own_pool_but_not_wait_for_it() {
    let pool = std::sync::Arc::new(sized(1, 1, 2).build().unwrap());
    let (own, latch, seen) = (pool.clone(), Latch::default(), Log::new());
    let (queued, log) = (latch.clone(), seen.clone());
    let stop = move || {
        queued.wait();
        let flushed = own.flush(PATIENCE);
        log.push((
            flushed,
            own.shutdown_now().len(),
            own.await_termination(PATIENCE),
        ));
    };
    pool.execute(stop).unwrap();
    pool.execute(|| {}).unwrap();
    latch.open();
    assert!(pool.await_termination(PATIENCE));
    assert_eq!(seen.items(), [(false, 1, false)]);
}

#[test]
fn the_factory_and_hooks_are_not_leaked() {
    let census = Census::default();
    let [a, b, c] = [(); 3].map(|()| census.token());
    let builder = sized(2, 2, 1)
        .on_loss(move |(), _| _ = &a)
        .on_panic(move |_| _ = &b);
    let pool = builder.build_with(move |_| {
        let _ = &c;
        |()| {}
    });
    assert_eq!(census.alive(), 3);
    drop(pool);
    assert_eq!(census.alive(), 0);
}
