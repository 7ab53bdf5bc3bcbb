//! User code cannot break the pool.

use std::panic::{AssertUnwindSafe, catch_unwind, panic_any};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use ringpool::policy::{CallerRuns, Discard, DiscardOldest, Policy};
use ringpool::{Admission, Executor, Job, Options, Stats, Submitter};

use crate::common::{Log, PATIENCE};
use crate::rig::*;

/// Panics when dropped, with a payload that does the same, this many times over.
struct Bomb(u32);

impl Drop for Bomb {
    fn drop(&mut self) {
        match self.0 {
            0 => panic!("the destructor fails"),
            more => panic_any(Self(more - 1)),
        }
    }
}

fn bomb_job() -> Job {
    let bomb = Bomb(0);
    Job::new(move || drop(bomb))
}

/// Checks that the pool's one worker still runs tasks and that the pool terminates.
#[track_caller]
fn survives<P: Policy<Job>>(pool: &Executor<P>) -> Stats {
    assert!(pool.flush(PATIENCE));
    assert_eq!(pool.stats().workers, 1);
    let (job, handle) = Job::with_handle(|| 7);
    pool.try_submit(job).unwrap();
    assert_eq!(handle.join_timeout(PATIENCE).unwrap(), Ok(7));
    terminate(pool)
}

#[test]
fn on_panic_gets_each_tasks_payload() {
    let seen = Log::new();
    let log = seen.clone();
    let builder = sized(1, 1, 4).on_panic(move |panic| {
        let number = panic.payload().downcast_ref::<u32>().copied();
        log.push((
            number.ok_or_else(|| panic.message().to_owned()),
            panic.in_task(),
        ));
    });
    let pool = builder.build().unwrap();
    pool.execute(|| panic!("fixed")).unwrap();
    pool.execute(|| panic!("made {}", std::hint::black_box(1)))
        .unwrap();
    pool.spawn(|| panic_any(7_u32)).unwrap();
    let s = survives(&pool);
    assert_eq!((s.panicked, s.hook_panics), (3, 0));
    let expected = [Err("fixed".to_owned()), Err("made 1".to_owned()), Ok(7)];
    assert_eq!(seen.items(), expected.map(|payload| (payload, true)));
}

#[test]
fn a_payload_that_panics_when_dropped() {
    for depth in [0, 3, u32::MAX] {
        let pool = sized(1, 1, 2).build().unwrap();
        pool.execute(move || panic_any(Bomb(depth))).unwrap();
        pool.spawn(move || panic_any(Bomb(depth))).unwrap();
        let s = survives(&pool);
        assert!(s.panicked == 2 && s.hook_panics >= 2, "{s:?}");
    }
}

#[test]
fn an_on_panic_that_panics() {
    let pool = sized(1, 1, 1)
        .on_panic(|_| panic_any(Bomb(0)))
        .build()
        .unwrap();
    pool.execute(|| panic!("the task fails")).unwrap();
    let s = survives(&pool);
    assert_eq!((s.panicked, s.hook_panics), (1, 2));
}

#[test]
fn a_result_that_panics_when_nobody_takes_it() {
    let pool = sized(1, 1, 1).build().unwrap();
    let latch = occupy(&pool);
    drop(pool.spawn(|| Bomb(0)));
    latch.open();
    let s = survives(&pool);
    assert_eq!(s.panicked + s.hook_panics, 1);
}

#[test]
fn a_lost_tasks_destructor_or_on_loss_that_panics() {
    for hooked in [false, true] {
        let policies: [Box<dyn Policy<Job>>; 2] = [Box::new(Discard), Box::new(DiscardOldest)];
        for policy in policies {
            let in_task = Log::new();
            let log = in_task.clone();
            let mut builder = sized(1, 1, 1).delays(true).deadlines(true).policy(policy);
            builder = builder.on_panic(move |panic| log.push(panic.in_task()));
            if hooked {
                builder = builder.on_loss(|_, _| panic!("the hook fails"));
            }
            let job = || if hooked { Job::new(|| {}) } else { bomb_job() };
            let pool = builder.build().unwrap();
            let latch = occupy(&pool);
            // One is cleared away on this thread, and the other expires on the worker's.
            let stale = Options::new().deadline(Instant::now());
            pool.submit_with(job(), stale).unwrap();
            pool.submit_with(job(), stale).unwrap();
            drop(pool.submit_async(job()));
            latch.open();
            assert!(pool.flush(PATIENCE));
            assert_eq!(pool.spawn(|| 7).unwrap().join(), Ok(7));
            // The last is lost by the shutdown.
            pool.submit_after(job(), HOUR).unwrap();
            let s = terminate(&pool);
            assert_eq!((s.hook_panics, s.panicked, s.expired), (4, 0, 2));
            assert_eq!(in_task.items(), [false; 4]);
        }
    }
}

#[test]
fn a_factory_whose_destructor_panics() {
    let bomb = Bomb(0);
    let pool = sized(1, 1, 1).build_with(move |_| {
        let _ = &bomb;
        Job::run
    });
    assert_eq!(survives(&pool.unwrap()).hook_panics, 1);
}

#[test]
fn a_panic_under_caller_runs_reaches_the_caller() {
    let pool = sized(1, 1, 0).policy(CallerRuns).build().unwrap();
    let latch = occupy(&pool);
    let executed = catch_unwind(AssertUnwindSafe(|| pool.execute(|| panic_any(1_u32))));
    let spawned = catch_unwind(AssertUnwindSafe(|| pool.spawn(|| panic_any(2_u32))));
    assert_eq!(executed.unwrap_err().downcast_ref(), Some(&1_u32));
    assert_eq!(spawned.unwrap_err().downcast_ref(), Some(&2_u32));
    latch.open();
    let s = survives(&pool);
    assert_eq!((s.ran_in_caller, s.panicked, s.submitted), (2, 0, 4));
}

#[test]
fn a_job_run_by_the_caller_can_shut_the_pool_down() {
    let pool = Arc::new(sized(1, 1, 0).policy(CallerRuns).build().unwrap());
    let (own, latch) = (pool.clone(), occupy(&pool));
    let stop = move || {
        _ = own.shutdown_now();
        latch.open();
        assert!(own.await_termination(PATIENCE));
    };
    assert_eq!(pool.execute(stop).unwrap(), Admission::RanInCaller);
}

#[test]
fn on_loss_can_call_the_pool() {
    for builder in kinds(1, 1, 1) {
        let own = Arc::new(OnceLock::<Submitter<Job, DiscardOldest>>::new());
        let (hook, seen) = (Arc::downgrade(&own), Log::new());
        let log = seen.clone();
        let builder = builder.policy(DiscardOldest).on_loss(move |job, _| {
            let own = hook.upgrade().unwrap();
            let pool = own.get().unwrap();
            log.push((pool.stats().evicted, pool.try_submit(job).is_err()));
        });
        let pool = builder.build().unwrap();
        own.set(pool.submitter()).unwrap();
        let latch = occupy(&pool);
        pool.execute(|| {}).unwrap();
        pool.execute(|| {}).unwrap();
        assert_eq!(seen.items(), [(1, true)]);
        latch.open();
        survives(&pool);
    }
}
