//! Stages that a driver steps, on the virtual clock or in the caller's loop.

use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use ringpool::{Driver, EventInfo, Pipeline, Reason, Stage, State};

use crate::common::{Latch, Log, PATIENCE, wait_until};
use crate::{handled, idle, noting, up_to};

const SECOND: Duration = Duration::from_secs(1);

fn taking(name: &str, driver: &Driver, time: Duration) -> Stage<u64> {
    let clock = driver.clone();
    Stage::new(name, move |_: &u64| clock.spend(time))
}

#[test]
fn nothing_happens_until_the_driver_runs() {
    let (driver, log) = (Driver::new(), Log::new());
    let builder = Pipeline::slots("test", 8, || 0).stage(noting("a", &log));
    let (pipeline, mut publisher) = builder.driver(&driver).build().unwrap();
    publisher
        .try_publish_many(3, |n, slot| *slot = n as u64)
        .unwrap();
    assert_eq!((log.len(), pipeline.stats().stages[0].lag), (0, 3));
    assert!(driver.step());
    assert_eq!(log.items(), [0]);
    driver.run_until_idle();
    assert_eq!(log.items(), up_to(3));
    assert!(!driver.step());
}

#[test]
fn stages_overlap_in_time_unless_they_share_a_thread() {
    for (threads, seconds) in [(["a", "b"], 4), (["a", "a"], 6)] {
        let driver = Driver::new();
        let (pipeline, mut publisher) = Pipeline::slots("test", 64, || 0)
            .stage(taking("first", &driver, SECOND).on_thread(threads[0]))
            .stage(
                taking("second", &driver, SECOND)
                    .after(["first"])
                    .on_thread(threads[1]),
            )
            .driver(&driver)
            .build()
            .unwrap();
        publisher.try_publish_many(3, |_, _| {}).unwrap();
        assert!(pipeline.flush(Duration::MAX));
        assert_eq!(driver.elapsed(), seconds * SECOND);
    }
}

#[test]
fn a_wait_for_room_moves_the_clock() {
    let driver = Driver::new();
    let builder = Pipeline::slots("test", 1, || 0).stage(taking("a", &driver, 5 * SECOND));
    let (_pipeline, mut publisher) = builder.driver(&driver).build().unwrap();
    publisher.try_publish(|_| {}).unwrap();
    assert_eq!(
        publisher.publish_timeout(2 * SECOND, |_| {}),
        Err(Reason::Saturated)
    );
    assert_eq!(driver.elapsed(), 2 * SECOND);
    assert_eq!(publisher.publish_timeout(Duration::MAX, |_| {}), Ok(()));
    assert_eq!(driver.elapsed(), 5 * SECOND);
}

#[test]
fn only_the_stuck_stage_is_busy() {
    let driver = Driver::new();
    let (pipeline, mut publisher) = Pipeline::slots("test", 8, || 0)
        .stage(taking("stuck", &driver, 600 * SECOND).on_thread("t"))
        .stage(idle("neighbour").on_thread("t"))
        .stage(idle("later").after(["stuck"]))
        .driver(&driver)
        .build()
        .unwrap();
    publisher.try_publish_many(2, |_, _| {}).unwrap();
    driver.advance(60 * SECOND);
    let stages = pipeline.stats().stages;
    assert_eq!(
        Vec::from_iter(stages.iter().map(|it| it.is_busy)),
        [true, false, false]
    );
}

#[test]
fn latency_is_from_the_publish_to_each_stage() {
    let driver = Driver::new();
    let (pipeline, mut publisher) = Pipeline::slots("test", 3, || 0)
        .stage(taking("first", &driver, 2 * SECOND))
        .stage(taking("second", &driver, SECOND).after(["first"]))
        .sample_latency(10)
        .driver(&driver)
        .build()
        .unwrap();
    for _ in 0..100 {
        publisher.try_publish(|_| {}).unwrap();
        driver.advance(10 * SECOND);
    }
    let figures = Vec::from_iter(pipeline.stats().stages.iter().map(|stage| {
        let (wait, run) = (stage.latency.wait(), stage.latency.run());
        (wait.count(), wait.sum().as_secs(), run.sum().as_secs())
    }));
    assert_eq!(figures, [(10, 0, 20), (10, 20, 10)]);
}

#[test]
fn later_stages_see_a_batch_only_after_its_end() {
    for driver in [Driver::new(), Driver::real_time()] {
        let log = Log::new();
        let (written, seen) = (log.clone(), log.clone());
        let journal = Stage::new_with("journal", || {
            let not_send = Rc::new(written);
            move |event: &u64, info: EventInfo| {
                assert_eq!(info.sequence, *event);
                if info.ends_batch {
                    not_send.push(format!("wrote to {event}"));
                }
            }
        });
        let strategy = Stage::new("strategy", move |event: &u64| seen.push(event.to_string()));
        let (_pipeline, mut publisher) = Pipeline::slots("test", 64, || 0)
            .stage(journal)
            .stage(strategy.after(["journal"]))
            .sample_latency(2)
            .driver(&driver)
            .build()
            .unwrap();
        for (from, count) in [(0, 3), (3, 1)] {
            publisher
                .try_publish_many(count, |n, slot| *slot = from + n as u64)
                .unwrap();
            driver.run_until_idle();
        }
        assert_eq!(
            log.items(),
            ["wrote to 2", "0", "1", "2", "wrote to 3", "3"]
        );
    }
}

#[test]
fn the_callers_loop_steps_one_stage_between_two_that_have_threads() {
    let (driver, last, home) = (Driver::real_time(), Log::new(), thread::current().id());
    let ui = Stage::new("ui", move |_: &u64| {
        assert_eq!(thread::current().id(), home)
    });
    let (pipeline, mut publisher) = Pipeline::slots("test", 8, || 0)
        .stage(idle("first"))
        .stage(ui.after(["first"]).driver(&driver))
        .stage(noting("last", &last).after(["ui"]))
        .build()
        .unwrap();
    publisher
        .try_publish_many(8, |n, slot| *slot = n as u64)
        .unwrap();
    wait_until("the first is done", || handled(&pipeline) == [8, 0, 0]);
    wait_until("all are done", || !driver.step() && last.len() == 8);
    // A wait on this thread takes the steps itself.
    for event in 8..30 {
        publisher
            .publish_timeout(PATIENCE, |slot| *slot = event)
            .unwrap();
    }
    drop(pipeline);
    assert_eq!(last.items(), up_to(30));
}

#[test]
fn a_pipeline_stops_when_the_thread_that_steps_it_exits() {
    let (driver, last) = (Driver::real_time(), Log::new());
    let (pipeline, mut publisher) = Pipeline::slots("test", 8, || 0)
        .stage(idle("ui").driver(&driver))
        .stage(noting("last", &last).after(["ui"]))
        .build()
        .unwrap();
    // A drop would hang if the test failed.
    let pipeline = ManuallyDrop::new(pipeline);
    publisher.try_publish(|slot| *slot = 0).unwrap();
    let home = thread::spawn(move || driver.run_until_idle());
    home.join().unwrap();
    assert_eq!(publisher.try_publish(|_| {}), Err(Reason::Closing));
    assert_eq!(
        pipeline.stop_cause(),
        Some("the thread that stepped its driver has exited")
    );
    drop(ManuallyDrop::into_inner(pipeline));
    assert_eq!(last.items(), [0]);
}

#[test]
fn it_also_stops_if_that_thread_exits_before_a_stages_first_step() {
    let (driver, stepped, exit) = (Driver::real_time(), Latch::default(), Latch::default());
    let (clock, has_stepped, may_exit) = (driver.clone(), stepped.clone(), exit.clone());
    let home = thread::spawn(move || {
        clock.step();
        has_stepped.open();
        may_exit.wait();
    });
    stepped.wait();
    let (pipeline, mut publisher) = Pipeline::slots("test", 8, || 0)
        .stage(idle("ui").driver(&driver))
        .stage(idle("last").after(["ui"]))
        .stage(idle("beside"))
        .build()
        .unwrap();
    let pipeline = ManuallyDrop::new(pipeline);
    publisher.try_publish(|slot| *slot = 0).unwrap();
    exit.open();
    home.join().unwrap();
    assert_eq!(
        pipeline.stop_cause(),
        Some("the thread that stepped its driver has exited")
    );
    assert!(!pipeline.flush(PATIENCE));
    assert_eq!(handled(&pipeline), [0, 0, 1]);
    drop(ManuallyDrop::into_inner(pipeline));
}

#[test]
fn a_thread_may_exit_while_its_stage_owns_another_driven_pipeline() {
    let (remote, remotes) = mpsc::channel();
    let home = thread::spawn(move || {
        let driver = Driver::real_time();
        let clock = driver.clone();
        let owner = Stage::new_with("owner", move || {
            let inner = Pipeline::slots("inner", 8, || 0).stage(idle("a"));
            let (inner, _) = inner.driver(&clock).build().unwrap();
            remote.send(inner.remote()).unwrap();
            move |_: &u64, _| _ = &inner
        });
        let outer = Pipeline::slots("outer", 8, || 0).stage(owner);
        let built = outer.driver(&driver).build().unwrap();
        driver.run_until_idle();
        built
    });
    let inner = remotes.recv_timeout(PATIENCE).unwrap();
    wait_until("it ends", || inner.stats().state == State::Terminated);
    // It had been closed, and had nothing left to do.
    assert_eq!(inner.stop_cause(), None);
    drop(home.join().unwrap());
}
