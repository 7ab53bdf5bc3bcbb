use std::thread;

use ringpool::policy::{Abort, Sample};
use ringpool::{Admission, Loss, Pool, Reason};

use crate::common::PATIENCE;
use crate::rig::Rig;

#[test]
fn every_nth_task_takes_the_place_of_the_oldest() {
    let rig = Rig::full(Sample::one_in(3));
    let kept = (2..9).filter(|&task| rig.submit(task) == Ok(Admission::Accepted));
    assert_eq!(Vec::from_iter(kept), [2, 5, 8]);
    assert_eq!(
        (
            rig.figure("sample", "kept"),
            rig.figure("sample", "dropped")
        ),
        (3, 4)
    );
    let stats = rig.finish();
    assert_eq!((stats.evicted, stats.discarded), (3, 4));
    assert_eq!(rig.ran.items(), [0, 8]);
}

#[test]
fn nothing_is_dropped_without_pressure() {
    let rig = Rig::empty(Sample::one_in(u64::MAX));
    rig.latch.open();
    for task in 0..10 {
        assert_eq!(rig.submit(task), Ok(Admission::Accepted));
        assert!(rig.pool.flush(PATIENCE));
    }
    assert_eq!(rig.finish().completed, 10);
}

#[test]
fn the_chosen_task_goes_to_the_keeper() {
    let rig = Rig::full(Sample::one_in(2).keep_by(Abort));
    assert_eq!(rig.submit(2), Err((2, Reason::Saturated)));
    assert_eq!(rig.submit(3), Ok(Admission::Discarded));
    assert_eq!(rig.lost.items(), [(3, Loss::Discarded)]);
    assert_eq!(rig.figure("sample", "kept"), 0);
}

#[test]
fn with_no_queue_nothing_counts_as_kept() {
    let rig = Rig::of(Pool::cached("rig", 1).policy(Sample::one_in(1)));
    rig.submit(0).unwrap();
    assert_eq!(rig.submit(1), Ok(Admission::Discarded));
    assert_eq!(
        (
            rig.figure("sample", "kept"),
            rig.figure("sample", "dropped")
        ),
        (0, 1)
    );
}

#[test]
fn the_ratio_is_exact_across_threads() {
    let rig = Rig::full(Sample::one_in(10).keep_by(Abort));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..1000).for_each(|task| _ = rig.submit(task)));
        }
    });
    let stats = rig.finish();
    assert_eq!((stats.rejected, stats.discarded), (400, 3600));
}
