//! `stats`, `latency` and what a `Remote` sees.

use std::time::{Duration, Instant};

use ringpool::{Latency, State};

use crate::common::{PATIENCE, wait_until};
use crate::rig::*;

#[test]
fn a_new_pool_has_every_counter_at_zero() {
    let s = sized(2, 3, 5).build().unwrap().stats();
    assert!(s.counters().all(|(_, count)| count == 0));
    assert_eq!(
        (s.workers, s.largest_workers, s.running, s.queued),
        (2, 2, 0, 0)
    );
    assert_eq!((s.capacity, s.last_saturation), (Some(5), None));
}

#[test]
fn a_saturation_after_a_reading_shows_with_its_time_and_depth() {
    for builder in kinds(1, 1, 3) {
        let rig = Rig::holding(builder, 0..4);
        assert_eq!(rig.stats().last_saturation, None);
        for _ in 0..3 {
            age(MS);
            let before = Instant::now();
            rig.try_submit(rig.task(9)).unwrap_err();
            let saturation = rig.stats().last_saturation.unwrap();
            assert!((before..=Instant::now()).contains(&saturation.at));
            assert_eq!(saturation.queued, 3);
        }
    }
}

#[test]
fn latency_is_empty_unless_asked_for() {
    let pool = sized(1, 1, 1).max_wait(HOUR).build().unwrap();
    pool.execute(|| {}).unwrap();
    terminate(&pool);
    let latency = pool.latency();
    for times in [latency.wait(), latency.run()] {
        assert_eq!((times.count(), times.sum()), (0, Duration::ZERO));
        assert_eq!(
            [times.min(), times.max(), times.mean(), times.quantile(0.5)],
            [None; 4]
        );
        assert!(times.to_hdr().is_empty());
    }
}

#[test]
fn latency_has_everything_so_far_while_workers_are_idle_stuck_or_gone() {
    let rig = Rig::holding(sized(0, 3, 0).record_latency(true), 0..3);
    let counts = || {
        let latency = without_waiting(|| rig.latency());
        (latency.wait().count(), latency.run().count())
    };
    assert_eq!(counts(), (3, 0));
    rig.release(2);
    assert_eq!(counts(), (3, 2));
    rig.release(1);
    rig.set_keep_alive(Duration::ZERO);
    wait_until("all retire", || rig.stats().workers == 0);
    assert_eq!(counts(), (3, 3));
    rig.fill(3..4);
    assert_eq!(counts(), (4, 3));
}

#[test]
fn a_stall_shows_in_the_wait_of_every_task_behind_it() {
    let start = Instant::now();
    let rig = Rig::holding(sized(1, 1, 9).record_latency(true), 0..10);
    age(20 * MS);
    rig.release(10);
    let (latency, most) = (rig.latency(), start.elapsed().mul_f64(1.01));
    let (wait, run) = (latency.wait(), latency.run());
    assert!(wait.count_at_most(19 * MS) <= 1 && wait.count_at_most(Duration::MAX) == 10);
    assert!(wait.sum() >= 9 * 20 * MS && wait.sum() <= 10 * most);
    for time in [wait.quantile(0.5), wait.max(), run.max()] {
        assert!((20 * MS..=most).contains(&time.unwrap()));
    }
    let hdr = wait.to_hdr();
    assert_eq!(
        (hdr.len(), Some(Duration::from_nanos(hdr.max()))),
        (10, wait.max())
    );
    assert_eq!(wait.quantile(-1.0), wait.quantile(0.0));
    assert_eq!(wait.quantile(2.0), wait.max());
}

#[test]
fn an_interval_has_none_of_the_samples_minimum_or_maximum_of_the_one_before() {
    let pool = sized(1, 1, 8).record_latency(true).build().unwrap();
    let mut last = pool.latency();
    let mut interval = |pauses: &[u32]| {
        let start = Instant::now();
        for &pause in pauses {
            pool.execute(move || age(pause * MS)).unwrap();
        }
        assert!(pool.flush(PATIENCE));
        let (elapsed, now) = (start.elapsed(), pool.latency());
        (
            now.since(&std::mem::replace(&mut last, now.clone())),
            elapsed,
        )
    };
    let (first, _) = interval(&[0, 0, 100]);
    let (second, elapsed) = interval(&[5]);
    let (third, _) = interval(&[]);
    assert!(first.run().max() >= Some(100 * MS));
    let run = second.run();
    assert_eq!((second.wait().count(), run.count()), (1, 1));
    for time in [run.min(), run.max(), run.mean(), Some(run.sum())] {
        assert!(
            (4 * MS..=elapsed.mul_f64(1.01)).contains(&time.unwrap()),
            "{run:?}"
        );
    }
    assert_eq!((third.run().count(), third.run().max()), (0, None));

    let mut total = Latency::default();
    [first, second, third].iter().for_each(|part| total += part);
    assert_eq!(total.run().to_hdr(), pool.latency().run().to_hdr());
}

#[test]
fn a_remote_sees_each_worker_and_outlives_the_pool() {
    let rig = Rig::holding(sized(2, 2, 0), 0..1);
    let remote = rig.remote();
    let workers = remote.workers();
    assert_eq!(Vec::from_iter(workers.iter().map(|w| w.index)), [0, 1]);
    let loads = workers.iter().map(|w| (w.busy, w.started));
    assert_eq!(sorted(loads.collect()), [(false, 0), (true, 1)]);
    let end = rig.finish();
    assert_eq!((remote.name(), remote.state()), ("test", State::Terminated));
    assert_eq!((remote.stats(), remote.workers()), (end.stats, vec![]));
}
