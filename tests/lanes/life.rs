use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ringpool::policy::{Block, Discard};
use ringpool::{Admission, Batch, Driver, Job, Lanes, Loss, Reason, State};

use crate::common::{Log, PATIENCE, assert_ledger, wait_until};
use crate::{hold, key_of};

#[test]
fn a_hot_key_fills_only_its_own_lane_and_shows() {
    let lost = Log::new();
    let losses = lost.clone();
    let lanes = Lanes::builder("hot", 3)
        .capacity(4)
        .record_latency(true)
        .policy(Discard);
    let lanes = lanes
        .on_loss(move |_, why| losses.push(why))
        .build()
        .unwrap();
    let latch = hold(&lanes, 1);
    let admissions = [(); 5].map(|()| lanes.execute(key_of(&lanes, 1), || {}).unwrap());
    assert_eq!(admissions[3..], [Admission::Accepted, Admission::Discarded]);
    assert_eq!(
        lanes.lane(key_of(&lanes, 2)).spawn(|| 7).unwrap().join(),
        Ok(7)
    );
    assert_eq!(lanes.depths(), [0, 4, 0]);
    assert!(!lanes.flush(Duration::from_millis(1)));

    latch.open();
    assert!(lanes.flush(Duration::MAX));
    let stats = lanes.stats();
    assert_ledger(&stats);
    assert_eq!((stats.workers, stats.capacity), (3, Some(12)));
    assert_eq!(
        (stats.completed, stats.discarded, stats.saturated),
        (6, 1, 1)
    );
    assert_eq!(stats.last_saturation.unwrap().queued, 4);
    assert_eq!(lanes.latency().wait().count(), 6);
    assert_eq!(lost.items(), [Loss::Discarded]);
}

#[test]
fn each_lane_has_its_own_name_and_policy_figures() {
    let lanes = Lanes::builder("own", 2)
        .capacity(0)
        .policy(Block::up_to(Duration::ZERO));
    let lanes = lanes.build().unwrap();
    let latch = hold(&lanes, 1);
    lanes.execute(key_of(&lanes, 1), || {}).unwrap_err();
    latch.open();
    for (lane, remote) in lanes.remotes().iter().enumerate() {
        assert_eq!(remote.name(), format!("own-{lane}"));
        let figures = remote.figures();
        let timed_out = figures.iter().find(|figure| figure.name == "timed_out");
        assert_eq!(timed_out.unwrap().value, lane as u64);
    }
}

#[test]
fn one_shutdown_closes_every_lane_and_finishes_the_queued_work() {
    let lanes = Lanes::builder("close", 3).capacity(4).build().unwrap();
    let latch = hold(&lanes, 2);
    lanes.execute(key_of(&lanes, 2), || {}).unwrap();
    assert_eq!(lanes.state(), State::Running);
    lanes.shutdown();
    for lane in 0..3 {
        let refused = lanes.execute(key_of(&lanes, lane), || {}).unwrap_err();
        assert_eq!(refused.reason(), Reason::Closing);
    }
    assert!(!lanes.await_termination(Duration::ZERO));
    assert!(lanes.state() > State::Running && lanes.state() < State::Terminated);
    latch.open();
    assert!(lanes.await_termination(Duration::MAX));
    assert_eq!(
        (lanes.state(), lanes.stats().completed),
        (State::Terminated, 2)
    );
}

#[test]
fn shutdown_now_returns_each_lanes_tasks_in_order() {
    let (lanes, ran) = (
        Lanes::builder("now", 2).capacity(4).build().unwrap(),
        Log::new(),
    );
    let latches = [0, 1].map(|lane| hold(&lanes, lane));
    for number in 0..6 {
        let ran = ran.clone();
        lanes
            .execute(key_of(&lanes, number % 2), move || ran.push(number))
            .unwrap();
    }
    lanes.shutdown_now().into_iter().for_each(Job::run);
    latches.iter().for_each(|latch| latch.open());
    assert_eq!(ran.items(), [0, 2, 4, 1, 3, 5]);
    assert_eq!(lanes.stats().drained, 6);
}

#[test]
fn dropping_closes_every_lane_before_it_waits_for_any() {
    let lanes = Lanes::builder("drop", 2).capacity(4).build().unwrap();
    let (latch, remotes) = (hold(&lanes, 0), lanes.remotes());
    let dropping = thread::spawn(move || drop(lanes));
    wait_until("the last lane ends", || {
        remotes[1].state() == State::Terminated
    });
    assert_eq!(remotes[0].stats().completed, 0);
    latch.open();
    dropping.join().unwrap();
    assert_eq!(remotes[0].state(), State::Terminated);
}

#[test]
fn a_worker_does_not_wait_for_the_other_lanes() {
    let lanes = Arc::new(Lanes::builder("self", 2).capacity(4).build().unwrap());
    let (latch, own) = (hold(&lanes, 0), Arc::clone(&lanes));
    let waits = move || {
        (
            own.flush(Duration::MAX),
            own.await_termination(Duration::MAX),
        )
    };
    let waited = lanes.lane(key_of(&lanes, 1)).spawn(waits).unwrap();
    assert_eq!(
        waited.join_timeout(PATIENCE / 2).unwrap(),
        Ok((false, false))
    );
    latch.open();
}

#[test]
fn lanes_start_paused_and_each_has_a_rate_limit_that_can_change() {
    let (driver, second) = (Driver::new(), Duration::from_secs(1));
    let builder = Lanes::builder("paced", 2).capacity(100).driver(&driver);
    let lanes = builder
        .start_paused(true)
        .rate_limit(3, second)
        .build()
        .unwrap();
    for lane in (0..200).map(|n| lanes.lane_at(n % 2)) {
        lane.execute(|| ()).unwrap();
    }
    let ran_in = |span| {
        let before = lanes.stats().completed;
        driver.advance(span);
        lanes.stats().completed - before
    };
    assert_eq!(ran_in(second), 0);
    lanes.resume();
    assert_eq!(ran_in(second / 2), 6);
    lanes.set_rate_limit(10, second).unwrap();
    driver.advance(2 * second);
    assert_eq!(ran_in(second), 20);
}

#[test]
fn a_flush_ends_the_linger_of_every_lane_though_the_first_is_too_slow_for_it() {
    const HOUR: Duration = Duration::from_secs(3600);
    let driver = Driver::new();
    let clock = driver.clone();
    let lanes = Lanes::builder("test", 3).capacity(8).driver(&driver);
    let lanes = lanes.build_batched(Batch::new(8).linger(HOUR), move |_| {
        let clock = clock.clone();
        move |seconds: &[u32]| {
            clock.spend(Duration::from_secs(seconds[0].into()));
            Ok(())
        }
    });
    let lanes = lanes.unwrap();
    for (lane, seconds) in [3600, 1, 1].into_iter().enumerate() {
        lanes.lane_at(lane).submit(seconds).unwrap();
    }
    assert!(!lanes.flush(Duration::from_secs(10)));
    assert_eq!(lanes.stats().completed, 2);
}

#[test]
fn a_flush_right_after_a_burst_has_the_lanes_write_at_once() {
    let lanes = Lanes::builder("test", 2).capacity(4096);
    let called = Log::new();
    let log = called.clone();
    let lanes = lanes.build_batched(Batch::new(8192).linger(Duration::MAX), move |_| {
        let log = log.clone();
        move |lanes: &[u32]| {
            log.push(lanes[0]);
            wait_until("both sinks have been called", || log.items().len() >= 2);
            Ok(())
        }
    });
    let lanes = lanes.unwrap();
    lanes.pause();
    for lane in [0, 1].repeat(4096) {
        lanes.lane_at(lane as usize).submit(lane).unwrap();
    }
    lanes.resume();
    assert!(lanes.flush(PATIENCE));
    assert_eq!((called.items().len(), lanes.stats().completed), (2, 8192));
}
