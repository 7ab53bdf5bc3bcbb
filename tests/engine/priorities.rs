//! Levels, FIFO within each, under one capacity.

use std::thread;

use ringpool::policy::{DiscardOldest, Policy};
use ringpool::{Admission, Loss, Options, Reason};

use crate::rig::*;

/// A task's tens are its priority.
fn offer<P: Policy<Task>>(rig: &Rig<P>, id: u32) -> Result<Admission, (u32, Reason)> {
    rig.offer_with(id, Options::new().priority((id / 10) as u8))
}

fn queue<P: Policy<Task>>(rig: &Rig<P>, ids: &[u32]) {
    for &id in ids {
        assert_eq!(offer(rig, id), Ok(Admission::Accepted), "task {id}");
    }
}

#[test]
fn higher_levels_leave_first_and_each_in_order() {
    for builder in [sized(1, 1, 6), sized(1, 1, 0).unbounded()] {
        let rig = Rig::holding(builder.priorities(16), 0..1);
        queue(&rig, &[1, 150, 10, 2, 151, 11]);
        rig.release(2);
        rig.settle();
        assert_eq!(rig.started.items(), [0, 150, 151]);
        assert_eq!(ids(rig.shutdown_now()), [10, 11, 1, 2]);
        rig.finish();
    }
}

#[test]
fn the_levels_share_one_exact_capacity() {
    for ids in [[1, 2, 3], [20, 21, 22], [1, 10, 20]] {
        let rig = Rig::holding(sized(1, 1, 3).priorities(3), 0..1);
        queue(&rig, &ids);
        for id in [9, 19, 29] {
            assert_eq!(offer(&rig, id), Err((id, Reason::Saturated)));
        }
        assert_eq!(rig.stats().queued, 3);
    }
}

#[test]
fn a_level_that_the_pool_lacks_returns_the_task() {
    let rig = Rig::new(sized(1, 1, 3).priorities(3));
    for id in [30, 2550] {
        assert_eq!(offer(&rig, id), Err((id, Reason::Unsupported)));
    }
}

#[test]
fn eviction_takes_the_oldest_of_the_lowest_level() {
    let rig = Rig::holding(sized(1, 1, 4).priorities(3).policy(DiscardOldest), 0..1);
    queue(&rig, &[20, 10, 1, 2, 21, 11, 12]);
    let end = rig.finish();
    assert_eq!(end.lost, [1, 2, 10].map(|id| (id, Loss::Evicted)));
    assert_eq!(end.ran, [0, 20, 21, 11, 12]);
}

#[test]
fn a_login_code_is_not_evicted_for_an_advert() {
    let rig = Rig::holding(sized(1, 1, 2).priorities(2).policy(DiscardOldest), 0..1);
    queue(&rig, &[10, 11]);
    assert_eq!(offer(&rig, 1), Ok(Admission::Discarded));
    let end = rig.finish();
    assert_eq!(
        (end.ran, end.lost),
        (vec![0, 10, 11], vec![(1, Loss::Discarded)])
    );
}

#[test]
fn a_flood_of_adverts_loses_no_login_code_while_there_is_an_advert_to_lose() {
    let rig = Rig::holding(sized(1, 1, 64).priorities(2).policy(DiscardOldest), 0..1);
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| (0..5_000).for_each(|_| _ = offer(&rig, 1).unwrap()));
        }
        for _ in 0..64 {
            queue(&rig, &[10]);
            thread::yield_now();
        }
    });
    let end = rig.finish();
    assert!(end.lost.iter().all(|&(id, _)| id == 1));
    assert_eq!(end.ran[1..], [10; 64]);
}
