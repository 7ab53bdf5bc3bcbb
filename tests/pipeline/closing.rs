//! Flushing, shutting down and dropping.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ringpool::{Pipeline, Publisher, Reason, Stage, State, Wait};

use crate::common::{Latch, Log, PATIENCE, wait_until};
use crate::{idle, noting, up_to};

fn held(name: &str, latch: &Latch) -> Stage<u64> {
    let latch = latch.clone();
    Stage::new(name, move |_: &u64| latch.wait())
}

#[test]
fn a_shutdown_refuses_new_events_and_finishes_the_others() {
    let (latch, log) = (Latch::default(), Log::new());
    let (pipeline, mut publisher) = Pipeline::slots("test", 8, || 0)
        .stage(held("slow", &latch))
        .stage(noting("last", &log).after(["slow"]))
        .build()
        .unwrap();
    publisher
        .try_publish_many(5, |n, slot| *slot = n as u64)
        .unwrap();
    assert!(!pipeline.flush(Duration::from_millis(1)));
    pipeline.shutdown();
    assert_eq!(
        publisher.try_publish(|_| unreachable!()),
        Err(Reason::Closing)
    );
    let remote = pipeline.remote();
    assert_eq!(remote.stats().state, State::Shutdown);
    latch.open();
    drop(pipeline);
    assert_eq!(
        (log.items(), remote.stats().state),
        (up_to(5), State::Terminated)
    );
    assert_eq!(
        publisher.try_publish_many(0, |_, _| {}),
        Err(Reason::Closing)
    );
}

#[test]
fn a_shutdown_ends_a_wait_for_room() {
    let latch = Latch::default();
    let builder = Pipeline::slots("test", 1, || 0).stage(held("slow", &latch));
    let (pipeline, mut publisher) = builder.build().unwrap();
    publisher.try_publish(|_| {}).unwrap();
    let waiter = thread::spawn(move || publisher.publish_timeout(Duration::MAX, |_| {}));
    pipeline.shutdown();
    assert_eq!(waiter.join().unwrap(), Err(Reason::Closing));
    latch.open();
}

#[test]
fn a_pipeline_can_be_dropped_inside_a_publish() {
    let log = Log::new();
    let builder = || Pipeline::slots("test", 8, || 0).stage(noting("a", &log));
    let (pipeline, mut only) = builder().build().unwrap();
    let remote = pipeline.remote();
    assert_eq!(only.try_publish(|_| drop(pipeline)), Err(Reason::Closing));
    assert_eq!((log.len(), remote.stats().published), (0, 0));

    // One of several has made its claim by then.
    let (pipeline, mut shared) = builder().build_shared().unwrap();
    let remote = pipeline.remote();
    assert_eq!(shared.try_publish(|_| drop(pipeline)), Ok(()));
    wait_until("it ends", || remote.stats().state == State::Terminated);
    assert_eq!(log.len(), 1);
}

#[test]
fn a_stage_never_waits_for_its_own_pipeline() {
    let own = Arc::new(Mutex::new(None::<(Pipeline, Publisher<u64>)>));
    let (handles, outcomes) = (Arc::clone(&own), Log::new());
    let log = outcomes.clone();
    let stage = Stage::new("a", move |_: &u64| {
        let (pipeline, mut publisher) = handles.lock().unwrap().take().unwrap();
        let waited = publisher.publish_timeout(Duration::MAX, |_| {});
        log.push((pipeline.flush(Duration::MAX), waited));
    });
    let built = Pipeline::slots("test", 1, || 0)
        .stage(stage)
        .build()
        .unwrap();
    let remote = built.0.remote();
    own.lock()
        .unwrap()
        .insert(built)
        .1
        .try_publish(|_| {})
        .unwrap();
    wait_until("it ends", || remote.stats().state == State::Terminated);
    assert_eq!(outcomes.items(), [(false, Err(Reason::Saturated))]);
    assert_eq!(remote.stop_cause(), None);
}

#[test]
fn nor_does_it_wait_from_inside_a_publish_to_another_pipeline() {
    let other = Pipeline::slots("other", 8, || 0).stage(idle("a"));
    let (_other, mut onward) = other.build_shared().unwrap();
    let own = Arc::new(Mutex::new(None::<(Pipeline, Publisher<u64>)>));
    let (handles, outcomes) = (Arc::clone(&own), Log::new());
    let log = outcomes.clone();
    let stage = Stage::new("a", move |_: &u64| {
        let (pipeline, mut publisher) = handles.lock().unwrap().take().unwrap();
        let fill = |_: &mut u64| {
            let waited = publisher.publish_timeout(Duration::MAX, |_| {});
            log.push((pipeline.flush(Duration::MAX), waited));
            drop(pipeline);
        };
        onward.try_publish(fill).unwrap();
    });
    let builder = Pipeline::slots("test", 1, || 0).stage(stage);
    let built = builder.build().unwrap();
    let remote = built.0.remote();
    let published = own.lock().unwrap().insert(built).1.try_publish(|_| {});
    published.unwrap();
    wait_until("it ends", || remote.stats().state == State::Terminated);
    assert_eq!(outcomes.items(), [(false, Err(Reason::Saturated))]);
    assert_eq!(remote.stop_cause(), None);
}

#[test]
fn dropping_the_publisher_leaves_the_pipeline_open() {
    let builder = Pipeline::slots("test", 8, || 0).stage(idle("a"));
    let (pipeline, mut publisher) = builder.build().unwrap();
    publisher.try_publish(|_| {}).unwrap();
    drop(publisher);
    assert!(pipeline.flush(PATIENCE));
    assert_eq!(pipeline.stats().state, State::Running);
}

/// Publishes until the pipeline closes, and says how many events were accepted.
fn flood(mut publish: impl FnMut() -> Result<(), Reason>) -> u64 {
    (0..).find(|_| publish().is_err()).unwrap()
}

#[test]
fn a_drop_that_races_with_publishers_handles_exactly_what_was_accepted() {
    for round in 0..if cfg!(miri) { 4 } else { 60 } {
        let counts = Arc::new([AtomicU64::new(0), AtomicU64::new(0)]);
        let counting = |index: usize| {
            let counts = Arc::clone(&counts);
            Stage::new(index.to_string(), move |(): &()| {
                _ = counts[index].fetch_add(1, Relaxed)
            })
        };
        let wait = [Wait::Yield, Wait::default(), Wait::Park][round % 3];
        let builder = Pipeline::slots("test", 1000, || ()).wait(wait);
        let builder = builder.stage(counting(0)).stage(counting(1));
        let (pipeline, floods) = if round % 2 == 0 {
            let (pipeline, mut only) = builder.build().unwrap();
            let run = move || flood(|| only.publish_timeout(PATIENCE, |()| {}));
            (pipeline, vec![thread::spawn(run)])
        } else {
            let (pipeline, shared) = builder.build_shared().unwrap();
            let floods = [shared.clone(), shared].map(|mut shared| {
                thread::spawn(move || flood(|| shared.publish_timeout(PATIENCE, |()| {})))
            });
            (pipeline, floods.into())
        };
        wait_until("it is busy", || counts[0].load(Relaxed) > 10 * round as u64);
        drop(pipeline);
        let handled = counts.each_ref().map(|count| count.load(Relaxed));
        let accepted: u64 = floods.into_iter().map(|it| it.join().unwrap()).sum();
        assert_eq!(handled, [accepted; 2]);
    }
}
