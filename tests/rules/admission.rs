//! A task meets the same rules by every way in, and when the pool is full.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};
use std::task::Poll;

use ringpool::policy::{Backoff, Block, CallerRuns, DiscardOldest, Policy, Retry, RetryLater};
use ringpool::{
    Admission, Driver, Job, JoinError, JoinHandle, Loss, Options, Pool, Reason, Submitter,
};

use crate::common::{Latch, Log, PATIENCE, alone, assert_ledger};
use crate::recorder::{HOUR, MS, Recorder, Rig, SECOND, assert_names, level, lost_as, single};

type AnyPolicy = Box<dyn Policy<u32>>;

#[test]
fn a_caller_runs_nothing_that_a_worker_could_not_begin() {
    type Hold = fn(&Pool<Job, CallerRuns>);
    let holds: [(Hold, Reason); 3] = [
        (|pool| pool.pause(), Reason::Saturated),
        (
            |pool| pool.set_rate_limit(1, HOUR).unwrap(),
            Reason::Saturated,
        ),
        (|pool| _ = pool.close_level(0), Reason::LevelClosed),
    ];
    for (hold, reason) in holds {
        let builder = Pool::single("test", 1).priorities(2).rate_limit(9, HOUR);
        let pool = builder.driver(&Driver::new()).policy(CallerRuns).build();
        let pool = pool.unwrap();
        pool.submit_with(Job::new(|| {}), level(1)).unwrap();
        assert_eq!(pool.execute(|| {}).unwrap(), Admission::RanInCaller);
        hold(&pool);
        let refused = pool.execute(|| unreachable!("it began")).unwrap_err();
        assert_eq!((refused.reason(), pool.stats().ran_in_caller), (reason, 1));
    }
}

#[test]
fn tasks_that_their_callers_run_nest_64_deep_and_then_come_back() {
    fn submit_next(pool: Submitter<Job, CallerRuns>, depth: Arc<AtomicUsize>) {
        let next = pool.clone();
        drop(pool.execute(move || {
            if depth.fetch_add(1, SeqCst) < 200_000 {
                submit_next(next, depth);
            }
        }));
    }
    let builder = Pool::single("test", 1).driver(&Driver::new());
    let pool = builder.policy(CallerRuns).build().unwrap();
    while pool.try_submit(Job::new(|| {})).is_ok() {}
    for _ in 0..2 {
        let (depth, before) = (Arc::default(), pool.stats().rejected);
        submit_next(pool.submitter(), Arc::clone(&depth));
        assert_eq!(
            (depth.load(SeqCst), pool.stats().rejected),
            (64, before + 1)
        );
    }
}

#[test]
fn a_newer_value_takes_the_room_of_the_older_but_overtakes_no_keyless_task() {
    const HALT: u32 = 99;
    let rig = Rig::busy(single(3).conflate(2, |&task| (task != HALT).then_some(task as usize % 2)));
    rig.fill([1, 2, HALT]);
    // The queue is full. Each of these replaces a value, and only 3 has to move.
    rig.fill([3, 5]);
    assert_eq!(rig.finish(), [0, 2, HALT, 5]);
    assert_eq!(rig.lost.items(), lost_as(Loss::Superseded, [1, 3]));
}

#[test]
fn a_conflating_pool_refuses_retry_later() {
    let policy: AnyPolicy = Box::new(RetryLater::new(3, Backoff::fixed(MS), 8));
    let builder = single(8).conflate(2, |_| None).policy(policy);
    assert_names(
        builder.build_with(Recorder::new().factory()),
        &["conflate", "RetryLater"],
    );
}

type Way = fn(&Rig<AnyPolicy>);

/// The worker is busy for a second, and task 1 fills the queue.
fn full(policy: impl Policy<u32>) -> Rig<AnyPolicy> {
    let rig = Rig::busy(single(1).max_wait(250 * MS).policy(Box::new(policy) as _));
    rig.fill([1]);
    rig
}

#[test]
fn the_wait_for_room_counts_towards_max_wait_by_every_way_in() {
    let (block, backoff) = (|| Block::up_to(HOUR), Backoff::fixed(600 * MS));
    let ways: [(_, Way); 6] = [
        (full(block()), |rig| rig.wait(2, HOUR).unwrap()),
        (full(block()), |rig| _ = rig.offer(2).unwrap()),
        (full(Retry::new(9, backoff)), |rig| {
            _ = rig.offer(2).unwrap()
        }),
        (full(RetryLater::new(9, backoff, 8)), |rig| {
            _ = rig.offer(2).unwrap()
        }),
        (full(block()), |rig| {
            let mut waiter = rig.waiter(2, Options::new());
            rig.driver.advance(SECOND);
            assert_eq!(waiter.poll(), Poll::Ready(Ok(())));
        }),
        (full(block()), |rig| {
            let mut feed = rig.feed(1).unwrap();
            rig.fill_feed(&mut feed, [3]);
            rig.counted(2, |task| feed.submit_timeout(task, HOUR))
                .unwrap();
        }),
    ];
    for (way, (rig, submit)) in ways.into_iter().enumerate() {
        submit(&rig);
        // The worker is free as the task gets in, or 400 ms later.
        assert_eq!(rig.finish(), [0], "way {way}");
        assert!(rig.lost.items().contains(&(2, Loss::Expired)), "way {way}");
    }
}

#[test]
fn a_submit_gets_in_when_every_queued_job_has_been_cancelled() {
    // Cancellations are counted for the whole process.
    alone(|| {
        for capacity in [1, 8, 1000] {
            let pool = Pool::single("test", capacity).start_paused(true).build();
            let pool = pool.unwrap();
            let spawn = |_| pool.spawn(|| unreachable!("it was cancelled")).unwrap();
            let handles: Vec<JoinHandle<()>> = (0..capacity).map(spawn).collect();
            assert!(pool.execute(|| {}).is_err());
            assert!(handles.iter().all(|handle| handle.cancel()));
            (0..capacity).for_each(|_| _ = pool.execute(|| {}).unwrap());
            assert!(pool.execute(|| {}).is_err());
            pool.resume();
            assert!(pool.flush(PATIENCE));
            let stats = pool.stats();
            assert_eq!([stats.cancelled, stats.completed], [capacity as u64; 2]);
            assert_ledger(&stats);
        }
    });
}

#[test]
fn a_cancelled_job_behind_a_live_one_makes_room_and_the_rest_keep_their_order() {
    let pool = Pool::single("test", 3).driver(&Driver::new());
    let (pool, ran) = (pool.start_paused(true).build().unwrap(), Log::new());
    let spawn = |task| {
        let ran = ran.clone();
        pool.spawn(move || ran.push(task)).unwrap()
    };
    let handles = [1, 2, 3].map(spawn);
    assert!(handles[1].cancel());
    let last = spawn(4);
    pool.resume();
    assert_eq!((last.join(), ran.items()), (Ok(()), vec![1, 3, 4]));
}

#[test]
fn a_cancelled_job_that_is_evicted_is_no_loss() {
    // In so long a queue, one cancellation is too few to start a purge.
    alone(|| {
        let builder = Pool::single("test", 1000).driver(&Driver::new());
        let builder = builder.start_paused(true).policy(DiscardOldest);
        let pool = builder.build().unwrap();
        let oldest = pool.spawn(|| {}).unwrap();
        (1..1000).for_each(|_| _ = pool.execute(|| {}).unwrap());
        assert!(oldest.cancel());
        assert_eq!(pool.execute(|| {}).unwrap(), Admission::Accepted);
        let stats = pool.stats();
        assert_eq!((stats.cancelled, stats.evicted), (1, 0));
        assert!(stats.losses().all(|(_, count)| count == 0));
        assert_ledger(&stats);
    });
}

#[test]
fn a_submit_that_waits_behind_delayed_tasks_gets_the_worker_as_it_goes_idle() {
    let rig = Rig::busy(single(2).delays(true));
    rig.fill_with([1, 2], Options::new().at(rig.driver.now() + HOUR));
    rig.wait(3, 2 * HOUR).unwrap();
    assert_eq!(rig.driver.elapsed(), SECOND);
    assert_eq!(rig.offer(4), Err(Reason::Saturated));
    assert!(rig.flush(2 * HOUR));
    assert_eq!(rig.finish(), [0, 3, 1, 2]);
}

#[test]
fn periodic_tasks_that_find_the_pool_full_get_in_by_priority_and_then_by_age() {
    let (driver, handler) = (Driver::new(), Recorder::new());
    let builder = single(1).priorities(2).delays(true).start_paused(true);
    let pool = builder
        .driver(&driver)
        .build_with(handler.factory())
        .unwrap();
    pool.submit(0).unwrap();
    // The later that one is begun, the sooner it is due.
    let every = |task: u32| pool.every(HOUR + task * MS, level((task % 2) as u8), move || task);
    let mut all = Vec::from_iter((1..=2000).rev().map(|task| every(task).unwrap()));
    driver.advance(HOUR + 10 * SECOND);
    // These two are first in their lines.
    all.truncate(1998);
    driver.run_until_idle();
    pool.resume();
    driver.run_until_idle();
    let expected = [0]
        .into_iter()
        .chain((3..=2000).step_by(2))
        .chain((4..=2000).step_by(2));
    assert_eq!(handler.ran(), Vec::from_iter(expected));
    assert_eq!(pool.stats().discarded, 2);
}

fn holding_eight_of_ten() -> Rig<AnyPolicy> {
    let policy = RetryLater::new(1000, Backoff::fixed(HOUR), 8);
    let rig = Rig::busy(single(1).policy(Box::new(policy) as _));
    rig.fill([1]);
    (2..10).for_each(|task| assert_eq!(rig.offer(task), Ok(Admission::Deferred)));
    rig
}

#[test]
fn flush_waits_for_the_tasks_that_retry_later_holds() {
    let rig = holding_eight_of_ten();
    assert!(!rig.flush(HOUR / 2));
    assert!(rig.flush(100 * HOUR));
    assert_eq!(rig.stats().completed, 10);
}

#[test]
fn at_a_shutdown_those_tasks_get_in_without_their_back_offs() {
    let rig = holding_eight_of_ten();
    assert_eq!(rig.finish(), Vec::from_iter(0..10));
    assert_eq!(rig.driver.elapsed(), 10 * SECOND);
}

#[test]
fn the_only_worker_cannot_join_a_job_of_its_own_pool() {
    let pool = Pool::single("test", 8).build().unwrap();
    let (inner, ran) = (pool.submitter(), Latch::default());
    let opens = ran.clone();
    let outer = pool.spawn(move || inner.spawn(move || opens.open()).unwrap().join());
    let outcome = outer.unwrap().join_timeout(PATIENCE).expect("it hangs");
    assert_eq!(outcome, Ok(Err(JoinError::WouldDeadlock)));
    ran.wait();
    assert!(pool.flush(PATIENCE));
    assert_eq!(pool.stats().completed, 2);
}

#[test]
fn a_worker_can_join_a_job_that_another_is_free_to_run() {
    let pool = Pool::fixed("test", 2, 8).build().unwrap();
    for _ in 0..100 {
        let inner = pool.submitter();
        let outer = pool.spawn(move || inner.spawn(|| 7).unwrap().join());
        assert_eq!(outer.unwrap().join_timeout(PATIENCE).ok(), Some(Ok(Ok(7))));
    }
}

#[test]
fn of_workers_that_all_join_their_own_jobs_the_last_is_refused() {
    let pool = Pool::fixed("test", 3, 8).build().unwrap();
    let together = Arc::new(Barrier::new(3));
    let outers = [(); 3].map(|()| {
        let (inner, together) = (pool.submitter(), Arc::clone(&together));
        let join = move || {
            together.wait();
            inner.spawn(|| {}).unwrap().join()
        };
        pool.spawn(join).unwrap()
    });
    let outcomes = outers.map(|outer| outer.join_timeout(PATIENCE).expect("it hangs").unwrap());
    let refused = outcomes.iter().filter_map(|outcome| outcome.err());
    assert_eq!(Vec::from_iter(refused), [JoinError::WouldDeadlock]);
}
