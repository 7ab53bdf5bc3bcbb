//! Several publishers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::Duration;

use ringpool::{Driver, EventInfo, Pipeline, Reason, SharedPublisher, Stage};

use crate::common::{Log, PATIENCE};
use crate::{handled, noting, up_to};

fn rig(capacity: usize) -> (Driver, Pipeline, SharedPublisher<u64>, Log<u64>) {
    let (driver, log) = (Driver::new(), Log::new());
    let builder = Pipeline::slots("test", capacity, || 0).stage(noting("a", &log));
    let (pipeline, publisher) = builder.driver(&driver).build_shared().unwrap();
    (driver, pipeline, publisher, log)
}

#[test]
fn publishers_share_one_exact_capacity() {
    let (driver, _pipeline, mut first, log) = rig(3);
    let mut second = first.clone();
    for lap in 0..3 {
        let from = 3 * lap;
        assert_eq!(
            first.try_publish_many(2, |n, slot| *slot = from + n as u64),
            Ok(())
        );
        assert_eq!(
            second.try_publish_many(2, |_, _| unreachable!()),
            Err(Reason::Saturated)
        );
        assert_eq!(second.try_publish(|slot| *slot = from + 2), Ok(()));
        assert_eq!(
            first.try_publish(|_| unreachable!()),
            Err(Reason::Saturated)
        );
        assert_eq!(first.try_publish_many(0, |_, _| unreachable!()), Ok(()));
        for count in [4, usize::MAX] {
            assert_eq!(
                first.try_publish_many(count, |_, _| unreachable!()),
                Err(Reason::TooLarge)
            );
        }
        driver.run_until_idle();
    }
    assert_eq!(log.items(), up_to(9));
}

#[test]
fn a_later_claim_commits_first_and_is_seen_second() {
    let (driver, pipeline, mut outer, log) = rig(2);
    let mut inner = outer.clone();
    let fill = |slot: &mut u64| {
        assert_eq!(inner.try_publish(|slot| *slot = 1), Ok(()));
        driver.run_until_idle();
        assert_eq!(log.len(), 0);
        // Neither may wait for the claim that this closure holds.
        assert_eq!(
            inner.publish_timeout(PATIENCE, |_| {}),
            Err(Reason::Saturated)
        );
        assert!(!pipeline.flush(PATIENCE));
        *slot = 0;
    };
    assert_eq!(outer.try_publish(fill), Ok(()));
    assert!(pipeline.flush(PATIENCE));
    assert_eq!((log.items(), driver.elapsed()), (up_to(2), Duration::ZERO));
}

#[test]
fn every_stage_steps_over_the_claim_of_a_closure_that_panicked() {
    let (first, infos) = (Log::new(), Log::new());
    let log = infos.clone();
    let last = Stage::new_with("last", || {
        move |event: &u64, info: EventInfo| log.push((*event, info.sequence))
    });
    let (pipeline, mut publisher) = Pipeline::slots("test", 5, || 99)
        .stage(noting("first", &first))
        .stage(last.after(["first"]))
        .sample_latency(1)
        .driver(&Driver::new())
        .build_shared()
        .unwrap();
    for event in 0..10 {
        publisher
            .publish_timeout(PATIENCE, |slot| *slot = event)
            .unwrap();
        let fail = || publisher.publish_many_timeout(3, PATIENCE, |n, slot| *slot = [99, 99][n]);
        assert!(catch_unwind(AssertUnwindSafe(fail)).is_err());
    }
    assert!(pipeline.flush(PATIENCE));
    assert_eq!(first.items(), up_to(10));
    assert_eq!(infos.items(), Vec::from_iter((0..10).map(|n| (n, n))));
    let stats = pipeline.stats();
    assert_eq!((stats.published, handled(&pipeline)), (10, vec![10, 10]));
    assert_eq!(stats.stages[1].latency.wait().count(), 10);
}

#[test]
fn batches_from_many_threads_stay_whole_and_all_stages_see_one_order() {
    const EACH: u64 = if cfg!(miri) { 12 } else { 6000 };
    let (left, right) = (Log::new(), Log::new());
    let (pipeline, publisher) = Pipeline::slots("test", 50, || 0)
        .stage(noting("left", &left))
        .stage(noting("right", &right))
        .build_shared()
        .unwrap();
    thread::scope(|scope| {
        for source in 0..4 {
            let mut publisher = publisher.clone();
            scope.spawn(move || {
                for from in (source * EACH..(source + 1) * EACH).step_by(3) {
                    let fill = |n, slot: &mut u64| *slot = from + n as u64;
                    publisher.publish_many_timeout(3, PATIENCE, fill).unwrap();
                }
            });
        }
    });
    drop(pipeline);
    let mut seen = left.items();
    assert!(seen == right.items());
    assert!(
        seen.chunks(3)
            .all(|batch| batch == [batch[0], batch[0] + 1, batch[0] + 2])
    );
    // The sort is stable, so this checks each publisher's own order too.
    seen.sort_by_key(|event| event / EACH);
    assert!(seen == up_to(4 * EACH));
}
