//! A stage that panics.

use std::time::Duration;

use ringpool::{Driver, EventInfo, Pipeline, Reason, Stage, State, Wait};

use crate::common::{Latch, Log, PATIENCE, wait_until};
use crate::{handled, noting, up_to};

fn failing_at(name: &str, bad: u64) -> Stage<u64> {
    Stage::new(name, move |event: &u64| {
        assert!(*event != bad, "bad event {bad}")
    })
}

#[test]
fn nothing_passes_the_failed_stage_and_the_others_finish() {
    let layouts = [
        ["a", "b", "c"],
        ["a", "a", "a"],
        ["a", "b", "a"],
        ["a", "a", "b"],
    ];
    for ([one, two, three], wait) in layouts.into_iter().zip([Wait::Park, Wait::Yield].repeat(2)) {
        let (journal, strategy) = (Log::new(), Log::new());
        let (pipeline, mut publisher) = Pipeline::slots("test", 64, || 0)
            .stage(noting("journal", &journal).on_thread(one))
            .stage(failing_at("book", 5).on_thread(two))
            .stage(
                noting("strategy", &strategy)
                    .after(["journal", "book"])
                    .on_thread(three),
            )
            .wait(wait)
            .build()
            .unwrap();
        publisher
            .try_publish_many(40, |n, slot| *slot = n as u64)
            .unwrap();
        assert!(!pipeline.flush(Duration::MAX));
        assert_eq!(pipeline.stop_cause(), Some("bad event 5"));
        assert_eq!(
            publisher.try_publish(|_| unreachable!()),
            Err(Reason::Closing)
        );
        assert_eq!((journal.items(), strategy.items()), (up_to(40), up_to(5)));
        let stages = pipeline.stats().stages;
        let figures = Vec::from_iter(stages.iter().map(|it| (it.handled, it.lag, it.has_failed)));
        assert_eq!(figures, [(40, 0, false), (5, 35, true), (5, 35, false)]);
        wait_until("its threads end", || {
            pipeline.stats().state == State::Terminated
        });
    }
}

#[test]
fn a_panic_ends_a_wait_for_room() {
    let builder = Pipeline::slots("test", 1, || 0).stage(failing_at("a", 0));
    let (_pipeline, mut publisher) = builder.build().unwrap();
    publisher.try_publish(|_| {}).unwrap();
    assert_eq!(
        publisher.publish_timeout(Duration::MAX, |_| {}),
        Err(Reason::Closing)
    );
}

#[test]
fn a_batch_whose_end_was_never_signalled_does_not_go_on() {
    let strategy = Log::new();
    let journal = Stage::new_with("journal", || {
        |event: &u64, _: EventInfo| assert!(*event != 6)
    });
    let (pipeline, mut publisher) = Pipeline::slots("test", 16, || 0)
        .stage(journal)
        .stage(noting("strategy", &strategy).after(["journal"]))
        .build()
        .unwrap();
    publisher
        .try_publish_many(10, |n, slot| *slot = n as u64)
        .unwrap();
    assert!(!pipeline.flush(Duration::MAX));
    assert_eq!(
        (handled(&pipeline), strategy.items()),
        (vec![6, 4], up_to(4))
    );
}

#[test]
fn the_first_cause_is_kept_and_the_state_is_stop_until_the_rest_end() {
    let latch = Latch::default();
    let gate = latch.clone();
    let late = Stage::new("late", move |_: &u64| {
        gate.wait();
        panic!("later");
    });
    let builder = Pipeline::slots("test", 8, || 0).stage(failing_at("early", 0));
    let (pipeline, mut publisher) = builder.stage(late).build().unwrap();
    publisher.try_publish(|_| {}).unwrap();
    wait_until("it stops", || pipeline.stats().state == State::Stop);
    latch.open();
    assert!(!pipeline.flush(PATIENCE));
    assert_eq!(pipeline.stop_cause(), Some("bad event 0"));
    assert!(pipeline.stats().stages.iter().all(|stage| stage.has_failed));
}

#[test]
fn a_panic_in_a_destructor_or_a_driven_factory_is_contained() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("in drop");
        }
    }
    let bomb = Bomb;
    let cases = [
        ("in drop", Stage::new("a", move |_: &u64| _ = &bomb)),
        (
            "in factory",
            Stage::new_with("a", || -> fn(&u64, _) { panic!("in factory") }),
        ),
    ];
    for (cause, stage) in cases {
        let builder = Pipeline::slots("test", 8, || 0).stage(stage);
        let (pipeline, mut publisher) = builder.driver(&Driver::new()).build().unwrap();
        publisher.try_publish(|_| {}).unwrap();
        let remote = pipeline.remote();
        drop(pipeline);
        assert_eq!(
            (remote.stop_cause(), remote.stats().state),
            (Some(cause), State::Terminated)
        );
    }
}
