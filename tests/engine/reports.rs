//! `stats`, `latency` and what a `Remote` sees.

use std::time::Duration;

use ringpool::State;

use crate::common::wait_until;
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

#[test]
fn debug_names_the_reasons_for_rejections_and_losses() {
    let pool = sized(1, 1, 1).start_paused(true).build().unwrap();
    (0..3).for_each(|_| _ = pool.execute(|| {}));
    pool.remote().drain();
    let text = format!("{:?}", pool.stats());
    let ending = "rejections: {Saturated: 2}, losses: {Drained: 1} }";
    assert!(text.ends_with(ending), "{text}");
}
