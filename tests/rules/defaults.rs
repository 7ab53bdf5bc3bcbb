//! What a pool does when nothing has been set.

use std::time::Duration;

use ringpool::{AfterPanic, Builder, Driver, Idle, Lanes, Loss, Options, Pool, Reason, State};

use crate::common::assert_ledger;
use crate::recorder::{Call, HOUR, MS, POISON, Recorder, Rig, SECOND, single};
use crate::scene::secs;

#[test]
fn a_panic_stops_a_pool_whose_one_handler_has_all_the_state() {
    let plain = || Pool::builder("total").capacity(8);
    let conflating = plain().conflate(4, |_| None);
    for builder in [single(8), plain().workers(1), plain().max(1), conflating] {
        let rig = Rig::driven(builder);
        rig.fill([100, POISON, 5]);
        rig.driver.advance(HOUR);
        assert_eq!(rig.offer(6), Err(Reason::Closing));
        assert!(
            rig.stop_cause()
                .is_some_and(|cause| cause.contains("poisoned"))
        );
        assert_eq!(rig.finish(), [100, POISON]);
        assert_eq!(rig.lost.items(), [(5, Loss::Closing)]);
        assert_eq!(rig.handler.count(Call::Factory), 1);
    }
}

#[test]
fn a_panic_stops_its_lane_and_no_other() {
    let (driver, handler) = (Driver::new(), Recorder::new());
    let builder = Lanes::builder("totals", 2).capacity(8).driver(&driver);
    let lanes = builder.build_with(handler.factory()).unwrap();
    for task in [100, POISON, 5] {
        lanes.submit(7, task).unwrap();
    }
    driver.advance(HOUR);
    assert_eq!(handler.ran(), [100, POISON]);
    let remotes = lanes.remotes();
    let running = remotes.iter().filter(|lane| lane.state() == State::Running);
    assert_eq!(running.count(), 1);
}

#[test]
fn several_workers_and_closures_go_on_after_a_panic() {
    let grows = Pool::builder("test").core(1).max(2).capacity(8);
    let by_name = single(8).after_panic(AfterPanic::Replace);
    for builder in [Pool::fixed("test", 2, 8), grows, by_name] {
        let rig = Rig::driven(builder);
        rig.fill([POISON]);
        rig.driver.advance(HOUR);
        rig.fill([5]);
        assert_eq!((rig.finish(), rig.stop_cause()), (vec![POISON, 5], None));
    }
    let jobs = Pool::single("jobs", 8).driver(&Driver::new());
    let jobs = jobs.build().unwrap();
    jobs.execute(|| panic!("planned")).unwrap();
    assert_eq!(jobs.spawn(|| 5).unwrap().join(), Ok(5));
}

#[test]
fn a_conflating_pool_has_one_worker_so_the_values_of_a_key_keep_their_order() {
    let rig = Rig::driven(Pool::builder("quotes").capacity(8).conflate(1, |_| Some(0)));
    assert_eq!(rig.stats().max, 1);
    rig.fill([1]);
    rig.driver.run_until_idle();
    rig.fill([2]);
    rig.driver.advance(SECOND / 2);
    assert_eq!(rig.ran(), [1]);
    assert_eq!(rig.finish(), [1, 2]);
}

#[test]
fn with_no_on_loss_a_shutdown_runs_the_tasks_that_are_due_within_30_seconds() {
    let (driver, handler) = (Driver::new(), Recorder::new());
    let builder = single(8).delays(true).driver(&driver);
    let pool = builder.build_with(handler.factory()).unwrap();
    for (task, delay) in [(1, 300 * MS), (2, secs(30)), (3, secs(30) + MS), (4, HOUR)] {
        pool.submit_after(task, delay).unwrap();
    }
    let remote = pool.remote();
    drop(pool);
    assert_eq!((handler.ran(), driver.elapsed()), (vec![1, 2], secs(30)));
    assert_eq!(remote.stats().abandoned, 2);
    assert_ledger(&remote.stats());
}

#[test]
fn a_dropped_pool_of_threads_runs_its_delayed_task() {
    let handler = Recorder::new();
    let builder = Pool::fixed("test", 3, 8).delays(true);
    let pool = builder.build_with(handler.factory()).unwrap();
    pool.submit_after(1, 30 * MS).unwrap();
    drop(pool);
    assert_eq!(handler.ran(), [1]);
}

#[test]
fn nothing_begins_in_a_pool_that_starts_paused() {
    let kinds: [fn(Builder<u32>) -> Builder<u32>; 4] = [
        |builder| builder,
        |builder| builder.lazy_start(true),
        |builder| builder.core(0).max(3),
        |builder| builder.core(1).max(3).eager_growth(true),
    ];
    for kind in kinds {
        let rig = Rig::driven(kind(single(2).delays(true).start_paused(true)));
        assert!(rig.stats().paused);
        rig.fill([1]);
        rig.fill_with([2], Options::new().at(rig.driver.now() + SECOND));
        assert_eq!(rig.offer(3), Err(Reason::Saturated));
        assert!(!rig.flush(HOUR) && rig.ran().is_empty());
        rig.resume();
        assert_eq!(rig.finish(), [1, 2]);
    }
}

#[test]
fn on_a_virtual_clock_a_handler_that_stays_awake_is_asked_each_millisecond() {
    let driver = Driver::new();
    let handler = Recorder::on(&driver).idling(|| Idle::StayAwake);
    let rig = Rig::stepped(single(8), &driver, handler);
    driver.advance(Duration::ZERO);
    for _ in 0..1000 {
        let before = rig.handler.count(Call::Idle);
        driver.advance(MS);
        assert!(rig.handler.count(Call::Idle) > before);
    }
    let before = rig.handler.count(Call::Idle);
    driver.advance(SECOND);
    assert!((1000..5000).contains(&(rig.handler.count(Call::Idle) - before)));
}
