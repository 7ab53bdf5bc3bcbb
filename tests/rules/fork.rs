//! A forked child has none of its parent's workers.

#![allow(unsafe_code, reason = "there is no safe `fork`")]

use std::panic::{AssertUnwindSafe, catch_unwind};

use ringpool::policy::{Abort, Backoff, Block, Policy, RetryLater};
use ringpool::{Options, Pipeline, Pool, Reason, Stage};

use crate::common::{PATIENCE, alone, wait_until};
use crate::recorder::{HOUR, MS, Recorder, single};

/// Runs `child` on `state` in a forked process, which must end well and in time. The parent gets
/// `state` back.
#[track_caller]
fn in_a_child<S>(state: S, child: impl FnOnce(S)) -> S {
    // SAFETY: the C library keeps its allocator whole across a fork, and the child never returns.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        // SAFETY: it takes no pointer. Its signal ends a child that hangs.
        unsafe { libc::alarm(PATIENCE.as_secs() as u32) };
        let failed = catch_unwind(AssertUnwindSafe(|| child(state))).is_err();
        // SAFETY: it ends the process, and runs none of the parent's clean-up.
        unsafe { libc::_exit(failed.into()) }
    }
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    assert_eq!(unsafe { libc::waitpid(pid, &mut status, 0) }, pid);
    assert_eq!(status, 0, "256 is a failed check, and 14 a hang");
    state
}

#[test]
fn a_child_is_refused_by_every_way_in_and_can_drop_the_pool() {
    alone(|| {
        let policies: [Box<dyn Policy<u32>>; 3] = [
            Box::new(Abort),
            Box::new(Block::up_to(HOUR)),
            Box::new(RetryLater::new(9, Backoff::fixed(MS), 8)),
        ];
        for policy in policies {
            let (handler, builder) = (Recorder::new(), single(8).delays(true).policy(policy));
            let pool = builder.build_with(handler.factory()).unwrap();
            let mut feed = pool.feed(8).unwrap();
            let periodic = pool.every(HOUR, Options::new(), || 0).unwrap();
            for task in 0..1000 {
                feed.submit_timeout(task, PATIENCE).unwrap();
            }
            assert!(pool.flush(PATIENCE));
            let (pool, mut feed, _) = in_a_child((pool, feed, periodic), |(pool, mut feed, _)| {
                let refusals = [
                    pool.submit(1).map(drop),
                    pool.submit_after(1, MS).map(drop),
                    pool.submit_timeout(1, HOUR),
                    futures_executor::block_on(pool.submit_async(1)),
                    feed.try_submit(1),
                    feed.submit_timeout(1, HOUR),
                ];
                assert_eq!(
                    refusals.map(|r| r.unwrap_err().reason()),
                    [Reason::Closing; 6]
                );
                assert!(pool.feed(8).is_err() && !pool.flush(HOUR));
            });
            pool.submit(1).unwrap();
            feed.try_submit(2).unwrap();
            wait_until("the parent's tasks run", || handler.ran().len() == 1002);
        }
    });
}

#[test]
fn a_child_neither_runs_nor_reports_the_tasks_of_its_parent() {
    alone(|| {
        let handler = Recorder::new();
        let builder = single(8)
            .start_paused(true)
            .on_loss(|_, _| std::process::abort());
        let pool = builder.build_with(handler.factory()).unwrap();
        pool.submit(1).unwrap();
        let pool = in_a_child(pool, |pool| {
            pool.resume();
            assert_eq!((pool.drain(), pool.shutdown_now()), (vec![], vec![]));
            pool.await_termination(HOUR);
        });
        pool.resume();
        drop(pool);
        assert_eq!(handler.ran(), [1]);
    });
}

#[test]
fn a_child_can_build_a_pool_of_its_own() {
    alone(|| {
        in_a_child(Pool::single("parent", 8).build().unwrap(), |_inherited| {
            let own = Pool::single("child", 8).build().unwrap();
            assert_eq!(own.spawn(|| 7).unwrap().join(), Ok(7));
        });
    });
}

#[test]
fn a_child_is_refused_by_a_pipeline_and_can_drop_it() {
    alone(|| {
        let builder = Pipeline::slots("md", 8, || 0).stage(Stage::new("book", |_: &u32| {}));
        let (pipeline, mut publisher) = builder.build().unwrap();
        assert_eq!(publisher.try_publish(|slot| *slot = 1), Ok(()));
        assert!(pipeline.flush(PATIENCE));
        let (pipeline, mut publisher) = in_a_child((pipeline, publisher), |(_, mut publisher)| {
            assert_eq!(
                publisher.try_publish(|slot| *slot = 2),
                Err(Reason::Closing)
            );
        });
        assert_eq!(publisher.try_publish(|slot| *slot = 3), Ok(()));
        assert!(pipeline.flush(PATIENCE));
    });
}
