//! A pipeline's inlet, marks and cursors. Loom watches each slot, so a missing ordering between a
//! publisher and a stage, or between two stages, is a causality violation.
//!
//! Records go through the same inlet and cursors as slots do, and so have no model of their own.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex};

use loom_shim::model::{begin, check, end};
use loom_shim::{Signal, thread};
use ringpool::{Pipeline, PipelineBuilder, Publisher, Reason, Stage, Wait};

use crate::rig::{FOREVER, Plain, let_settle};

/// What a stage has seen. Its lock is not loom's, so it orders nothing.
#[derive(Clone, Default)]
struct Seen(Arc<Mutex<Vec<u8>>>);

impl Seen {
    fn stage(&self, name: &str) -> Stage<u8> {
        let seen = self.clone();
        Stage::new(name, move |event: &u8| seen.0.lock().unwrap().push(*event))
    }

    fn events(&self) -> Vec<u8> {
        self.0.lock().unwrap().clone()
    }
}

fn slots(capacity: usize) -> PipelineBuilder<u8> {
    Pipeline::slots("model", capacity, || 0).wait(Wait::Park)
}

/// A stage that sets a signal at an event. A model that waits for it hangs on a lost wake-up.
fn signalling(name: &str, at: u8) -> (Stage<u8>, Arc<Signal>) {
    let signal = Signal::shared();
    let set = Arc::clone(&signal);
    let stage = Stage::new(name, move |event: &u8| {
        if *event == at {
            set.set();
        }
    });
    (stage, signal)
}

/// A stage that stays in event 1 until the signal is set.
fn holding(seen: &Seen, at_two: &Arc<Signal>) -> (Stage<u8>, Arc<Signal>) {
    let release = Signal::shared();
    let (seen, released, at_two) = (seen.clone(), Arc::clone(&release), Arc::clone(at_two));
    let stage = Stage::new("holding", move |event: &u8| {
        seen.0.lock().unwrap().push(*event);
        match event {
            1 => released.wait(),
            2 => at_two.set(),
            _ => {}
        }
    });
    (stage, release)
}

struct Busy {
    pipeline: Pipeline,
    publisher: Publisher<u8>,
    seen: Seen,
    release: Arc<Signal>,
    at_two: Arc<Signal>,
}

/// A pipeline whose stage is held in event 1. Event 0 may follow, which meets no sleeper, and so
/// has the publisher drop its fence.
fn busy(is_fenced: bool) -> Busy {
    let (seen, at_two) = (Seen::default(), Signal::shared());
    let (stage, release) = holding(&seen, &at_two);
    let (pipeline, mut publisher) = slots(4).stage(stage).build().unwrap();
    let_settle();
    publisher.try_publish(|slot| *slot = 1).unwrap();
    while seen.events().is_empty() {
        let_settle();
    }
    if !is_fenced {
        publisher.try_publish(|slot| *slot = 0).unwrap();
    }
    Busy {
        pipeline,
        publisher,
        seen,
        release,
        at_two,
    }
}

fn publish_as_the_stage_sleeps(mut busy: Busy) {
    begin();
    busy.release.set();
    busy.publisher.try_publish(|slot| *slot = 2).unwrap();
    busy.at_two.wait();
    end();
}

#[test]
fn a_fenced_publish_against_sleep() {
    check(3, || publish_as_the_stage_sleeps(busy(true)));
}

#[test]
fn an_unfenced_publish_against_sleep() {
    check(3, || publish_as_the_stage_sleeps(busy(false)));
}

/// The first publish may take up the fence again, and the second may drop it.
#[test]
fn a_change_of_fence_against_sleep() {
    check(2, || {
        let mut busy = busy(false);
        begin();
        busy.release.set();
        busy.publisher.try_publish(|slot| *slot = 0).unwrap();
        busy.publisher
            .publish_timeout(FOREVER, |slot| *slot = 2)
            .unwrap();
        busy.at_two.wait();
        end();
    });
}

fn publish_as_it_closes(busy: Busy) {
    let mut publisher = busy.publisher;
    begin();
    let racer = thread::spawn(move || publisher.try_publish(|slot| *slot = 2));
    busy.pipeline.shutdown();
    busy.release.set();
    drop(busy.pipeline);
    let was_seen = busy.seen.events().contains(&2);
    let outcome = racer.join().unwrap();
    end();
    assert_eq!(
        outcome,
        if was_seen {
            Ok(())
        } else {
            Err(Reason::Closing)
        }
    );
}

#[test]
fn a_fenced_publish_against_close() {
    check(2, || publish_as_it_closes(busy(true)));
}

#[test]
fn an_unfenced_publish_against_close() {
    check(2, || publish_as_it_closes(busy(false)));
}

#[test]
fn close_against_sleep() {
    check(3, || {
        let busy = busy(true);
        begin();
        busy.release.set();
        drop(busy.pipeline);
        end();
    });
}

#[test]
fn a_slot_is_reused_only_after_every_stage() {
    check(2, || {
        let (left, right) = (Seen::default(), Seen::default());
        let builder = slots(1)
            .stage(left.stage("left"))
            .stage(right.stage("right"));
        let (pipeline, mut publisher) = builder.build().unwrap();
        let_settle();
        begin();
        for event in [1, 2] {
            publisher
                .publish_timeout(FOREVER, |slot| *slot = event)
                .unwrap();
        }
        end();
        drop(pipeline);
        assert_eq!([left.events(), right.events()], [[1, 2]; 2]);
    });
}

fn edit_as_the_next_stage_waits(wait: Wait) {
    let (last, at_four) = signalling("last", 4);
    let (_pipeline, mut publisher) = slots(2)
        .stage(Stage::editing("double", |event: &mut u8| *event *= 2))
        .stage(last.after(["double"]).wait(wait))
        .build()
        .unwrap();
    let_settle();
    begin();
    publisher
        .try_publish_many(2, |nth, slot| *slot = nth as u8 + 1)
        .unwrap();
    at_four.wait();
    end();
}

#[test]
fn an_edit_against_the_next_stages_sleep() {
    check(2, || edit_as_the_next_stage_waits(Wait::Park));
}

#[test]
fn an_edit_against_the_next_stages_poll() {
    check(2, || edit_as_the_next_stage_waits(Wait::Yield));
}

#[test]
fn a_flush_comes_after_the_stages_work() {
    check(2, || {
        let memory = Arc::new(Plain::default());
        let touched = Arc::clone(&memory);
        let stage = Stage::new("touch", move |_: &u8| touched.touch());
        let (pipeline, mut publisher) = slots(1).stage(stage).build().unwrap();
        let_settle();
        begin();
        publisher.try_publish(|_| {}).unwrap();
        assert!(pipeline.flush(FOREVER));
        memory.touch();
        end();
    });
}

#[test]
fn a_panic_against_the_next_stages_sleep() {
    check(2, || {
        let seen = Seen::default();
        let failing = Stage::new("failing", |event: &u8| {
            if *event == 2 {
                resume_unwind(Box::new("two"));
            }
        });
        let builder = slots(2)
            .stage(failing)
            .stage(seen.stage("last").after(["failing"]));
        let (pipeline, mut publisher) = builder.build().unwrap();
        let_settle();
        begin();
        publisher
            .try_publish_many(2, |nth, slot| *slot = nth as u8 + 1)
            .unwrap();
        let remote = pipeline.remote();
        assert!(!pipeline.flush(FOREVER));
        end();
        assert_eq!((seen.events(), remote.stop_cause()), (vec![1], Some("two")));
    });
}

#[test]
fn two_publishers_against_sleep() {
    check(2, || {
        let (seen, done) = (Seen::default(), Signal::shared());
        let (noted, set) = (seen.clone(), Arc::clone(&done));
        let stage = Stage::new("both", move |event: &u8| {
            noted.0.lock().unwrap().push(*event);
            if noted.events().len() == 3 {
                set.set();
            }
        });
        let (_pipeline, mut first) = slots(3).stage(stage).build_shared().unwrap();
        let mut second = first.clone();
        let_settle();
        begin();
        thread::spawn(move || second.try_publish_many(2, |_, slot| *slot = 2).unwrap());
        first.try_publish(|slot| *slot = 1).unwrap();
        done.wait();
        end();
        assert!(matches!(seen.events()[..], [1, 2, 2] | [2, 2, 1]));
    });
}

#[test]
fn two_publishers_take_turns_at_one_slot() {
    check(2, || {
        let seen = Seen::default();
        let (pipeline, mut first) = slots(1).stage(seen.stage("a")).build_shared().unwrap();
        let mut second = first.clone();
        let_settle();
        begin();
        let racer = thread::spawn(move || second.publish_timeout(FOREVER, |slot| *slot = 2));
        first.publish_timeout(FOREVER, |slot| *slot = 1).unwrap();
        racer.join().unwrap().unwrap();
        end();
        drop(pipeline);
        assert!(matches!(seen.events()[..], [1, 2] | [2, 1]));
    });
}

#[test]
fn a_shared_publish_against_close() {
    check(3, || {
        let seen = Seen::default();
        let (pipeline, mut publisher) = slots(2).stage(seen.stage("a")).build_shared().unwrap();
        let_settle();
        begin();
        let racer = thread::spawn(move || publisher.try_publish(|slot| *slot = 1).is_ok());
        drop(pipeline);
        let handled = seen.events().len();
        let is_accepted = racer.join().unwrap();
        end();
        assert_eq!(handled, usize::from(is_accepted));
    });
}

#[test]
fn a_hole_against_sleep_and_a_later_claim() {
    check(2, || {
        let (stage, at_two) = signalling("last", 2);
        let seen = Seen::default();
        let builder = slots(2).stage(seen.stage("first").on_thread("one"));
        let builder = builder.stage(stage.after(["first"]).on_thread("one"));
        let (_pipeline, mut outer) = builder.build_shared().unwrap();
        let mut inner = outer.clone();
        let_settle();
        begin();
        let fill = |_: &mut u8| {
            inner.try_publish(|slot| *slot = 2).unwrap();
            resume_unwind(Box::new(()));
        };
        assert!(catch_unwind(AssertUnwindSafe(|| outer.try_publish(fill))).is_err());
        at_two.wait();
        end();
        assert_eq!(seen.events(), [2]);
    });
}
