//! One publisher and a ring of slots, on the virtual clock.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use ringpool::{Driver, Pipeline, Publisher, Reason, Stage};

use crate::common::Log;
use crate::{handled, noting, up_to};

fn rig(capacity: usize) -> (Driver, Pipeline, Publisher<u64>, Log<u64>) {
    let (driver, log) = (Driver::new(), Log::new());
    let builder = Pipeline::slots("test", capacity, || 0).stage(noting("a", &log));
    let (pipeline, publisher) = builder.driver(&driver).build().unwrap();
    (driver, pipeline, publisher, log)
}

#[test]
fn the_capacity_is_exact_in_every_lap() {
    for capacity in [1, 2, 3, 7, 100] {
        let (driver, pipeline, mut publisher, log) = rig(capacity);
        let mut next = 0;
        for _ in 0..3 {
            for _ in 0..capacity {
                publisher.try_publish(|slot| *slot = next).unwrap();
                next += 1;
            }
            let refused = publisher.try_publish(|_| unreachable!());
            assert_eq!(refused, Err(Reason::Saturated));
            assert_eq!(pipeline.stats().fill, 1.0);
            driver.run_until_idle();
        }
        assert_eq!(log.items(), up_to(next));
        let stats = pipeline.stats();
        assert_eq!((stats.published, stats.fill), (next, 0.0));
        assert!(stats.refusals.contains(&(Reason::Saturated, 3)));
    }
}

#[test]
fn a_batch_is_all_or_nothing_and_may_wrap() {
    let (driver, _pipeline, mut publisher, log) = rig(5);
    let mut publish =
        |from: u64, count| publisher.try_publish_many(count, |n, slot| *slot = from + n as u64);
    assert_eq!(publish(0, 3), Ok(()));
    assert_eq!(publish(99, 3), Err(Reason::Saturated));
    assert_eq!(publish(99, 0), Ok(()));
    driver.run_until_idle();
    assert_eq!(publish(99, 6), Err(Reason::TooLarge));
    assert_eq!(publish(99, usize::MAX), Err(Reason::TooLarge));
    assert_eq!(publish(3, 5), Ok(()));
    driver.run_until_idle();
    assert_eq!(log.items(), up_to(8));
}

#[test]
fn what_can_never_fit_does_not_wait() {
    let (driver, _pipeline, mut publisher, _) = rig(5);
    let refused = publisher.publish_many_timeout(6, Duration::from_secs(9), |_, _| unreachable!());
    assert_eq!(
        (refused, driver.elapsed()),
        (Err(Reason::TooLarge), Duration::ZERO)
    );
}

#[test]
fn a_closure_that_panics_publishes_nothing_and_uses_no_room() {
    let (_driver, pipeline, mut publisher, log) = rig(3);
    let one = catch_unwind(AssertUnwindSafe(|| {
        publisher.try_publish(|_| panic!("one"))
    }));
    let many = catch_unwind(AssertUnwindSafe(|| {
        publisher.try_publish_many(3, |n, slot| *slot = [98, 99][n])
    }));
    assert!(one.is_err() && many.is_err());
    assert_eq!(
        publisher.try_publish_many(3, |n, slot| *slot = n as u64),
        Ok(())
    );
    assert!(pipeline.flush(Duration::MAX));
    assert_eq!((log.items(), pipeline.stop_cause()), (up_to(3), None));
}

#[test]
fn slots_are_made_once_reused_and_dropped_with_the_last_user() {
    let (driver, alive) = (Driver::new(), Arc::new(()));
    let (pipeline, mut publisher) = Pipeline::slots("test", 3, || (Arc::clone(&alive), 0))
        .stage(Stage::new("a", |_| {}))
        .driver(&driver)
        .build()
        .unwrap();
    let mut uses = Vec::new();
    for _ in 0..7 {
        let count = |slot: &mut (_, u32)| {
            slot.1 += 1;
            uses.push(slot.1);
        };
        publisher.publish_timeout(Duration::MAX, count).unwrap();
    }
    assert_eq!(uses, [1, 1, 1, 2, 2, 2, 3]);
    let remote = pipeline.remote();
    drop(pipeline);
    assert_eq!(Arc::strong_count(&alive), 4);
    drop(publisher);
    assert_eq!(
        (Arc::strong_count(&alive), remote.stats().published),
        (1, 7)
    );
}

#[test]
fn events_may_have_no_size_or_a_large_alignment() {
    #[repr(align(4096))]
    struct Page;
    let (pipeline, mut publisher) = Pipeline::slots("test", 3, || Page)
        .stage(Stage::new("a", |page: &Page| {
            assert!(std::ptr::from_ref(page).is_aligned())
        }))
        .driver(&Driver::new())
        .build()
        .unwrap();
    assert_eq!(publisher.try_publish_many(3, |_, _| {}), Ok(()));
    assert_eq!(publisher.try_publish(|_| {}), Err(Reason::Saturated));
    assert!(pipeline.flush(Duration::MAX));
    assert_eq!(handled(&pipeline), [3]);
}

#[test]
fn a_stage_sees_the_edits_before_it_and_none_after() {
    let (before, after) = (Log::new(), Log::new());
    let (pipeline, mut publisher) = Pipeline::slots("test", 2, || 0)
        .stage(noting("after", &after).after(["double"]))
        .stage(Stage::editing("double", |event: &mut u64| *event *= 2).after(["before"]))
        .stage(noting("before", &before))
        .driver(&Driver::new())
        .build()
        .unwrap();
    for event in 1..=3 {
        publisher
            .publish_timeout(Duration::MAX, |slot| *slot = event)
            .unwrap();
    }
    drop(pipeline);
    assert_eq!(
        (before.items(), after.items()),
        (vec![1, 2, 3], vec![2, 4, 6])
    );
}
