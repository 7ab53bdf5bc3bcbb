//! Sinks that write part of a batch.

use ringpool::policy::Backoff;
use ringpool::{Batch, Failure, Loss};

use crate::rig::{HOUR, Rig, counts, ms};

fn steady(most: usize) -> Batch {
    Batch::new(most).backoff(Backoff::fixed(ms(400)))
}

#[test]
fn only_the_tasks_to_retry_are_sent_again_and_they_keep_their_place() {
    let rig = Rig::new();
    let pool = rig.pool(steady(5));
    rig.answer(|_| Err(Failure::partial([3, 1], [2], "mixed")));
    rig.submit(&pool, 0..7);
    assert_eq!(counts(&pool.stats()), (2, 2, 3, 2));
    assert_eq!(rig.lost.items(), [(2, Loss::Undeliverable)]);
    assert_eq!(pool.stats().sinks_down, 1);
    rig.come_up();
    assert!(pool.flush(HOUR));
    assert_eq!(rig.batches()[1..].concat(), [1, 3, 5, 6]);
    assert_eq!(rig.times()[..2], [0, 400]);
    assert_eq!(counts(&pool.stats()), (0, 6, 3, 2));
    assert_eq!(
        (rig.errors.items(), rig.panics.len()),
        (vec!["mixed".to_owned()], 0)
    );
    assert_eq!(pool.stats().sinks_down, 0);
}

#[test]
fn bad_tasks_alone_cost_no_split_and_no_back_off() {
    let rig = Rig::new();
    let pool = rig.pool(steady(3));
    rig.answer(|_| Err(Failure::partial([], [1], "bad")));
    rig.submit(&pool, 0..6);
    assert_eq!(rig.calls.items(), [(0, vec![0, 1, 2]), (0, vec![3, 4, 5])]);
    assert_eq!(
        rig.lost.items(),
        [1, 4].map(|task| (task, Loss::Undeliverable))
    );
    assert_eq!(counts(&pool.stats()), (0, 4, 2, 0));
}

#[test]
fn empty_lists_mean_that_all_were_written() {
    let rig = Rig::new();
    let pool = rig.pool(steady(3));
    rig.answer(|_| Err(Failure::partial([], [], "a warning")));
    rig.submit(&pool, 0..3);
    assert_eq!((counts(&pool.stats()), rig.calls.len()), ((0, 3, 0, 0), 1));
}

#[test]
fn an_index_counts_once_and_one_in_both_lists_is_retried() {
    let rig = Rig::new();
    let pool = rig.pool(steady(3));
    rig.answer(|_| Err(Failure::partial([1, 1], [2, 1, 2], "twice")));
    rig.submit(&pool, 0..3);
    rig.come_up();
    assert!(pool.flush(HOUR));
    assert_eq!(rig.batches(), [vec![0, 1, 2], vec![1]]);
    assert_eq!(rig.lost.items(), [(2, Loss::Undeliverable)]);
    assert_eq!(counts(&pool.stats()), (0, 2, 2, 1));
}

#[test]
fn an_index_out_of_range_is_reported_and_nothing_is_lost() {
    let faults: [(fn() -> Failure, _); 3] = [
        (|| Failure::partial([3], [0], "off by one"), "index 3"),
        (
            || Failure::partial([], [0, usize::MAX], "far off"),
            "batch of 3",
        ),
        (|| Failure::partial(1.., [], "endless"), "index 3"),
    ];
    for (fault, words) in faults {
        let rig = Rig::new();
        let pool = rig.pool(steady(3));
        rig.answer(move |_| Err(fault()));
        rig.submit(&pool, 0..3);
        rig.come_up();
        assert!(pool.flush(HOUR));
        assert_eq!(
            rig.calls.items(),
            [(0, vec![0, 1, 2]), (400, vec![0, 1, 2])]
        );
        let panics = rig.panics.items();
        assert!(panics.len() == 1 && panics[0].contains(words), "{panics:?}");
        assert_eq!((rig.lost.len(), pool.stats().hook_panics), (0, 1));
        assert_eq!(counts(&pool.stats()), (0, 3, 3, 3));
    }
}

#[test]
fn a_sink_that_makes_progress_is_not_backed_off_from_ever_longer() {
    let rig = Rig::new();
    let backoff = Backoff::exponential(ms(100), HOUR);
    let pool = rig.pool(Batch::new(20).backoff(backoff).retry_for(ms(500)));
    rig.answer(|batch| Err(Failure::partial(1..batch.len(), [], "one at a time")));
    rig.submit(&pool, 0..20);
    assert!(pool.flush(ms(2000)));
    assert_eq!((pool.stats().completed, rig.lost.len()), (20, 0));
}

#[test]
fn a_task_that_is_always_to_be_retried_is_given_up_after_retry_for() {
    let rig = Rig::new();
    let pool = rig.pool(steady(3).retry_for(ms(1000)));
    rig.answer(|batch| {
        Err(Failure::partial(
            batch.iter().position(|&task| task == 1),
            [],
            "no",
        ))
    });
    rig.submit(&pool, 0..3);
    assert!(pool.flush(HOUR));
    assert_eq!(rig.times(), [0, 400, 800, 1000]);
    assert_eq!(rig.lost.items(), [(1, Loss::SinkDown)]);
    assert_eq!(counts(&pool.stats()), (0, 2, 4, 3));
}
