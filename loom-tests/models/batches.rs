//! `submit_from`, which passes the gate and wakes workers once for many tasks.

use loom_shim::model::{begin, check, end};
use loom_shim::thread;

use crate::rig::*;

#[test]
fn a_batch_against_parking_and_flush() {
    check(1, || {
        let pool = build(builder(1, 1, 2));
        let (release, (first, earlier)) = (occupy(&pool), task());
        let (second, later) = task_after(&earlier);
        begin();
        release.set();
        pool.submit_from(&mut vec![first, second]).unwrap();
        assert!(pool.flush(FOREVER));
        assert_eq!(later.end(), End::Ran);
        finish(pool);
    });
}

/// The first task waits for the second.
#[test]
fn a_batch_wakes_two_workers() {
    check(1, || {
        let pool = build(builder(2, 2, 2));
        let (free, freed) = task();
        let (blocked, trace) = task_that(move || _ = freed.wait());
        begin();
        pool.submit_from(&mut vec![blocked, free]).unwrap();
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}

#[test]
fn a_batch_against_shutdown_now() {
    check(3, || {
        let pool = build(builder(1, 1, 2));
        let (submitter, release) = (pool.submitter(), occupy(&pool));
        let (mut tasks, traces): (Vec<_>, Vec<_>) = [task(), task()].into_iter().unzip();
        begin();
        let submit = thread::spawn(move || {
            if let Err(reason) = submitter.submit_from(&mut tasks) {
                tasks.drain(..).for_each(|t| t.finish(End::Refused(reason)));
            }
        });
        drain(&pool);
        submit.join().unwrap();
        // A batch may take several passes, so its tail may be refused.
        assert!(traces[0].end() == End::Drained || traces[1].end() != End::Drained);
        end();
        release.set();
        finish(pool);
    });
}
