//! The newest task of each key. Here a task's key is its hundreds, and one below 100 has none.

use std::thread;

use ringpool::policy::{DiscardOldest, Inline};
use ringpool::{Admission, Builder, Driver, Lanes, Loss, Reason};

use crate::common::PATIENCE;
use crate::recorder::*;

fn key(task: &u32) -> Option<usize> {
    (*task >= 100).then_some(*task as usize / 100)
}

fn keyed(capacity: usize) -> Builder<u32> {
    single(capacity).conflate(5, key)
}

#[test]
fn the_newest_task_of_a_key_takes_the_first_ones_place_but_passes_no_keyless_task() {
    for builder in [keyed(8), keyed(8).unbounded(), keyed(8).sample_latency(2)] {
        let rig = Rig::busy(builder);
        rig.fill([100, 1, 200, 101, 201, 2, 300, 102, 301]);
        assert_eq!(
            rig.lost.items(),
            lost_as(Loss::Superseded, [100, 200, 101, 300])
        );
        let s = rig.stats();
        assert_eq!((s.queued, s.evicted, s.superseded), (5, 4, 4));
        assert!(rig.flush(HOUR));
        assert_eq!(rig.finish(), [0, 1, 201, 2, 301, 102]);
    }
}

#[test]
fn a_screen_does_not_pass_a_task_with_a_bad_key_to_the_policy() {
    let rig = Rig::busy(keyed(8).policy(EvenOnly));
    assert_eq!(rig.offer(501), Err(Reason::KeyOutOfRange));
    assert_eq!(rig.finish(), [0]);
}

#[test]
fn a_replacement_succeeds_in_a_full_pool_by_every_kind_of_submit() {
    let rig = Rig::busy(keyed(2));
    rig.fill([100, 1]);
    assert_eq!(rig.offer(200), Err(Reason::Saturated));
    let _waiter = rig.waiter(2, level(0));
    rig.fill([101]);
    assert_eq!(rig.wait(102, HOUR), Ok(()));
    let batch = rig.counted_from([103, 104, 3], |tasks| rig.submit_from(tasks));
    assert_eq!(batch, (Err(Reason::Saturated), vec![3]));
    assert_eq!(rig.took(rig.drain()), [1, 104]);
}

#[test]
fn a_task_that_has_begun_or_was_drained_is_not_replaced() {
    let rig = Rig::busy(keyed(4));
    rig.fill([100]);
    rig.driver.advance(SECOND);
    rig.fill([101]);
    assert_eq!(rig.took(rig.drain()), [101]);
    rig.fill([102]);
    assert_eq!(rig.finish(), [0, 100, 102]);
}

#[test]
fn a_paused_pool_queues_one_task_for_a_key() {
    let rig = Rig::driven(keyed(4));
    rig.pause();
    rig.fill([100, 101, 102]);
    rig.resume();
    assert_eq!(rig.finish(), [102]);
}

#[test]
fn a_task_with_a_key_does_not_run_on_its_caller_where_it_could_pass_an_older_one() {
    let rig = Rig::driven(keyed(1).policy(Inline(drop)));
    rig.fill([100, 200]);
    assert_eq!(rig.offer(101), Err(Reason::Saturated));
    assert_eq!(rig.offer(1), Ok(Admission::RanInCaller));
}

#[test]
fn a_key_out_of_range_or_a_panic_comes_back_with_its_reason() {
    let rig = Rig::driven(keyed(4).policy(DiscardOldest));
    rig.fill([499]);
    assert_eq!(rig.offer(500), Err(Reason::KeyOutOfRange));
    assert_eq!(rig.wait(500, HOUR), Err(Reason::KeyOutOfRange));
    assert_eq!(rig.finish(), [499]);

    let rig = Rig::driven(single(4).conflate(5, |&task| Some(usize::MAX / task as usize)));
    assert_eq!(rig.offer(1), Err(Reason::KeyOutOfRange));
    assert_eq!(rig.offer(0), Err(Reason::HookPanicked));
}

#[test]
fn an_evicted_key_starts_again_at_the_back() {
    let rig = Rig::busy(keyed(2).policy(DiscardOldest));
    rig.fill([100, 200, 101, 300, 102]);
    let evicted = [(101, Loss::Evicted), (200, Loss::Evicted)];
    assert_eq!(rig.lost.items()[1..], evicted);
    assert_eq!(rig.finish(), [0, 300, 102]);
}

#[test]
fn a_replacement_ages_from_its_own_submit() {
    let rig = Rig::busy(keyed(4).max_wait(600 * MS));
    rig.fill([100, 200]);
    rig.driver.advance(500 * MS);
    rig.fill([101]);
    assert_eq!(rig.finish(), [0, 101]);
}

#[test]
fn lanes_conflate_each_by_itself() {
    let builder = Lanes::builder("test", 2).capacity(4).conflate(5, key);
    let builder = builder.driver(&Driver::new());
    let lanes = builder.build_with(Recorder::new().factory()).unwrap();
    lanes.pause();
    for (lane, task) in [(0, 100), (1, 101), (0, 102)] {
        lanes.lane_at(lane).submit(task).unwrap();
    }
    assert_eq!(lanes.drain(), [102, 101]);
}

#[test]
fn hot_keys_leave_no_key_on_a_stale_value() {
    const KEYS: u32 = 500;
    let key = |task: &u32| Some((task % KEYS) as usize);
    let rig = Rig::threaded(single(500).conflate(500, key), Recorder::new());
    thread::scope(|scope| {
        scope.spawn(|| rig.fill((0..4000).flat_map(|round| (0..5).map(move |k| round * KEYS + k))));
        rig.fill((0..10).flat_map(|round| (5..KEYS).map(move |key| round * KEYS + key)));
    });
    assert!(rig.flush(PATIENCE));
    let mut latest = [None; KEYS as usize];
    for task in rig.finish() {
        let round = Some(task / KEYS);
        assert!(std::mem::replace(&mut latest[(task % KEYS) as usize], round) < round);
    }
    assert!(latest[..5] == [Some(3999); 5] && latest[5..] == [Some(9); 495]);
}
