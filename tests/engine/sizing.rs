//! Workers coming and going: keep-alive, resizing, and threads that do not start.

use ringpool::{Admission, Reason};

use crate::common::{PATIENCE, wait_until};
use crate::rig::*;

#[test]
fn spare_workers_retire_down_to_core_under_every_wait() {
    for wait in WAITS {
        for core in [0, 1] {
            let rig = Rig::holding(sized(core, 3, 1).keep_alive(MS).wait(wait), 0..4);
            rig.release(4);
            wait_until("the spares retire", || rig.stats().workers == core);
            assert_eq!(
                (rig.stats().workers, rig.stats().largest_workers),
                (core, 3)
            );
            rig.fill(4..8);
            assert_eq!(rig.finish().stats.completed, 8);
        }
    }
}

#[test]
fn a_worker_above_max_retires_after_its_task_with_work_queued() {
    for builder in kinds(3, 3, 4) {
        let rig = Rig::holding(builder, 0..7);
        rig.resize(1, 1).unwrap();
        assert_eq!(rig.stats().workers, 3);
        rig.release(2);
        wait_until("two have retired", || rig.stats().workers == 1);
        assert_eq!(rig.stats().queued, 4);
        assert_eq!(rig.finish().ran[3..], [3, 4, 5, 6]);
    }
}

#[test]
fn lowering_the_sizes_reaches_idle_workers() {
    for wait in WAITS {
        let pool = sized(3, 3, 1).wait(wait).build().unwrap();
        pool.resize(2, 2).unwrap();
        wait_until("one is over max", || pool.stats().workers == 2);
        pool.set_keep_alive(MS);
        pool.remote().resize(1, 2).unwrap();
        wait_until("one is over core", || pool.stats().workers == 1);
    }
}

#[test]
fn raising_core_starts_the_missing_workers() {
    for (lazy, workers) in [(false, 6), (true, 3)] {
        let rig = Rig::holding(sized(1, 1, 4).lazy_start(lazy), 0..3);
        rig.resize(6, 6).unwrap();
        assert_eq!(rig.stats().workers, workers);
        wait_until("they take the queue", || rig.started.len() == 3);
    }
}

#[test]
fn raising_max_lets_the_next_submit_grow() {
    let rig = Rig::holding(sized(1, 1, 1), 0..2);
    rig.resize(1, 2).unwrap();
    assert_eq!(rig.stats().workers, 1);
    assert_eq!(rig.offer(2), Ok(Admission::Accepted));
    assert_eq!(rig.offer(3), Err((3, Reason::Saturated)));
}

#[test]
fn a_bad_resize_changes_nothing() {
    let pool = sized(1, 2, 1).build().unwrap();
    for (core, max, name) in [
        (0, 0, "max"),
        (3, 2, "max"),
        (1, 4097, "max"),
        (4097, 4097, "core"),
    ] {
        assert_eq!(pool.resize(core, max).unwrap_err().setting(), name);
        let s = pool.stats();
        assert_eq!((s.core, s.max, s.workers), (1, 2, 1));
    }
}

#[test]
fn a_task_comes_back_if_no_thread_can_start() {
    for capacity in [0, 4] {
        for policy in four_policies() {
            let builder = sized(2, 4, capacity).lazy_start(true).stack_size(1 << 60);
            let rig = Rig::new(builder.policy(policy));
            assert_eq!(rig.offer(0), Err((0, Reason::SpawnFailed)));
            let waited = without_waiting(|| rig.submit_timeout(rig.task(1), PATIENCE));
            assert_eq!(waited.map_err(refusal), Err((1, Reason::SpawnFailed)));
            assert_eq!(rig.stats().workers, 0);
            let s = rig.finish().stats;
            assert_eq!((s.largest_workers, s.rejected, s.saturated), (0, 2, 0));
        }
    }
}
