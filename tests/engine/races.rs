//! Real threads at the edges of the protocols. Each task must end exactly once.

use std::sync::Barrier;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use ringpool::policy::{DiscardOldest, Policy};
use ringpool::{Loss, Reason};

use crate::common::{PATIENCE, wait_until};
use crate::rig::*;

/// Submits ids below `limit` from four threads until the pool closes, while `meanwhile` runs and
/// returns any tasks that it drained. Checks that each id had one ending.
fn race<P: Policy<Task>>(
    rig: Rig<P>,
    limit: u32,
    meanwhile: impl FnOnce(&Rig<P>) -> Vec<Task>,
) -> Endings {
    rig.open();
    let (next, start) = (AtomicU32::new(0), Barrier::new(5));
    let produce = || {
        let mut refused = Vec::new();
        start.wait();
        while let Ok(id) = next.fetch_update(Relaxed, Relaxed, |n| (n < limit).then_some(n + 1)) {
            if let Err((id, reason)) = rig.submit(rig.task(id)).map_err(refusal) {
                refused.push(id);
                match reason {
                    Reason::Closing => break,
                    Reason::Saturated => thread::yield_now(),
                    other => panic!("refused as {other}"),
                }
            }
        }
        refused
    };
    let (drained, refused) = thread::scope(|scope| {
        let producers = [(); 4].map(|()| scope.spawn(produce));
        start.wait();
        let drained = ids(meanwhile(&rig));
        (drained, producers.map(|p| p.join().unwrap()).concat())
    });
    let end = rig.finish();
    let lost = Vec::from_iter(end.lost.iter().map(|&(id, _)| id));
    let s = &end.stats;
    assert_eq!(
        [s.completed, s.rejected, s.drained, s.evicted + s.discarded],
        [&end.ran, &refused, &drained, &lost].map(|ids| ids.len() as u64),
    );
    let all = sorted([end.ran.clone(), refused, drained, lost].concat());
    assert_eq!(all, Vec::from_iter(0..next.into_inner()));
    end
}

#[test]
fn submits_against_each_shutdown() {
    for round in 0..12 {
        for (core, max, capacity) in [(2, 2, 8), (0, 3, 2), (1, 2, 0)] {
            for builder in kinds(core, max, capacity) {
                let end = race(Rig::new(builder), 2_000, |rig| {
                    wait_until("they are under way", || rig.stats().submitted >= round * 4);
                    if round % 2 == 0 {
                        return rig.shutdown_now();
                    }
                    rig.shutdown();
                    Vec::new()
                });
                assert_eq!(end.lost, []);
            }
        }
    }
}

#[test]
fn discard_oldest_with_many_submitters_and_almost_no_queue() {
    for builder in kinds(1, 1, 0).chain(kinds(1, 1, 1)) {
        let end = race(Rig::new(builder.policy(DiscardOldest)), 10_000, |_| vec![]);
        let expected = match end.stats.capacity {
            Some(0) => Loss::Discarded,
            _ => Loss::Evicted,
        };
        assert_eq!(end.stats.rejected, 0);
        assert!(end.lost.iter().all(|&(_, why)| why == expected));
    }
}

#[test]
fn submits_against_resizes_never_pass_the_largest_max() {
    for builder in kinds(1, 2, 0).chain(kinds(1, 2, 4)) {
        let end = race(Rig::new(builder.keep_alive(Duration::ZERO)), 2_000, |rig| {
            let mut rng = fastrand::Rng::with_seed(1);
            for _ in 0..100 {
                let max = rng.usize(1..=4);
                rig.resize(rng.usize(..=max), max).unwrap();
                thread::yield_now();
            }
            Vec::new()
        });
        assert!(end.stats.largest_workers <= 4);
        assert_eq!(end.lost, []);
    }
}

#[test]
fn no_task_is_left_queued_as_the_last_worker_retires() {
    thread::scope(|scope| {
        for (seed, builder) in (0..).zip(kinds(0, 1, 1)) {
            scope.spawn(move || {
                let pool = builder.keep_alive(MS).build().unwrap();
                let mut rng = fastrand::Rng::with_seed(seed);
                for n in 0..2_000 {
                    let handle = pool.spawn(move || n).unwrap();
                    assert_eq!(handle.join_timeout(PATIENCE).unwrap(), Ok(n));
                    thread::sleep(Duration::from_micros(rng.u64(850..1100)));
                }
                assert_eq!(terminate(&pool).completed, 2_000);
            });
        }
    });
}

#[test]
fn no_wake_up_is_missed() {
    for &wait in &WAITS[..2] {
        for builder in kinds(2, 2, 2) {
            let (done, finished) = mpsc::channel();
            let handler = move |n: u32| done.send(n).unwrap();
            let pool = builder
                .wait(wait)
                .build_with(move |_| handler.clone())
                .unwrap();
            for n in 0..1_000 {
                pool.submit(n).unwrap();
                assert_eq!(finished.recv_timeout(PATIENCE), Ok(n));
            }
        }
    }
}

#[test]
fn one_worker_keeps_each_producers_order_even_as_it_comes_and_goes() {
    for builder in kinds(0, 1, 4).chain(kinds(1, 1, 4)).chain(kinds(0, 1, 0)) {
        let rig = Rig::new(builder.keep_alive(Duration::ZERO));
        rig.open();
        thread::scope(|scope| {
            for producer in 0..3 {
                let rig = &rig;
                scope.spawn(move || {
                    for n in 0..300 {
                        rig.submit_timeout(rig.task(n * 3 + producer), PATIENCE)
                            .unwrap();
                    }
                });
            }
        });
        let ran = rig.finish().ran;
        assert_eq!(ran.len(), 900);
        assert!((0..3).all(|producer| ran.iter().filter(|&id| id % 3 == producer).is_sorted()));
    }
}

#[test]
fn shutdown_now_returns_exactly_the_tail_of_a_busy_queue() {
    for round in 0..10 {
        for builder in kinds(1, 1, 500) {
            let rig = Rig::holding(builder, 0..1);
            _ = rig.submit_batch(&mut (1..500).map(|id| rig.task(id)));
            rig.open();
            while rig.started.len() < round * 10 {
                thread::yield_now();
            }
            let drained = ids(rig.shutdown_now());
            assert_eq!([rig.finish().ran, drained].concat(), Vec::from_iter(0..500));
        }
    }
}

#[test]
fn more_submitters_than_stripes_are_all_counted() {
    let rig = Rig::new(sized(2, 2, 16).policy(DiscardOldest));
    rig.open();
    let start = Barrier::new(100);
    thread::scope(|scope| {
        for _ in 0..100 {
            scope.spawn(|| {
                start.wait();
                (0..200).for_each(|id| drop(rig.submit(rig.task(id))));
            });
        }
    });
    assert_eq!(rig.finish().stats.accepted, 20_000);
}

#[test]
fn no_counter_ever_reads_lower() {
    for builder in kinds(0, 3, 2) {
        let builder = builder.keep_alive(Duration::ZERO).policy(DiscardOldest);
        race(Rig::new(builder), 10_000, |rig| {
            let mut before = rig.stats();
            while before.submitted < 10_000 {
                let now = rig.stats();
                let fell = now.counters().zip(before.counters()).any(|(a, b)| a < b);
                assert!(!fell, "{before:?} then {now:?}");
                assert!(now.queued <= 2 && now.workers <= 3, "{now:?}");
                before = now;
            }
            Vec::new()
        });
    }
}
