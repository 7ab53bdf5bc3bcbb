//! Records of any length.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use ringpool::{Driver, EventInfo, Pipeline, Publisher, Reason, Stage};

use crate::common::{Log, PATIENCE};

fn rig(bytes: usize) -> (Driver, Pipeline, Publisher<[u8]>, Log<Vec<u8>>) {
    let (driver, log) = (Driver::new(), Log::new());
    let seen = log.clone();
    let stage = Stage::new("a", move |record: &[u8]| seen.push(record.to_vec()));
    let builder = Pipeline::bytes("test", bytes).stage(stage).driver(&driver);
    let (pipeline, publisher) = builder.build().unwrap();
    (driver, pipeline, publisher, log)
}

fn copy(record: &[u8]) -> impl FnOnce(&mut [u8]) -> usize {
    move |room| {
        // All that is lent may be written, however little is kept.
        room.fill(0xff);
        room[..record.len()].copy_from_slice(record);
        record.len()
    }
}

#[test]
fn the_largest_record_fits_an_empty_ring_wherever_it_begins() {
    let (driver, _pipeline, mut publisher, log) = rig(64);
    let mut sent = Vec::new();
    for turn in 0..20 {
        for record in [vec![], vec![turn; 56]] {
            assert_eq!(publisher.try_write(record.len(), copy(&record)), Ok(()));
            sent.push(record);
            driver.run_until_idle();
        }
        for most in [57, 64, usize::MAX] {
            assert_eq!(
                publisher.try_write(most, |_| unreachable!()),
                Err(Reason::TooLarge)
            );
        }
    }
    assert_eq!(log.items(), sent);
}

#[test]
fn a_record_takes_what_it_keeps_and_not_what_it_was_lent() {
    let (_driver, pipeline, mut publisher, _) = rig(128);
    // Each needs 72 bytes free, and uses 16.
    for _ in 0..4 {
        assert_eq!(publisher.try_write(64, copy(b"tick")), Ok(()));
    }
    assert_eq!(pipeline.stats().fill, 0.5);
    assert_eq!(
        publisher.try_write(64, |_| unreachable!()),
        Err(Reason::Saturated)
    );
    assert_eq!(publisher.try_write(56, copy(&[1; 56])), Ok(()));
    assert_eq!(
        publisher.try_write(0, |_| unreachable!()),
        Err(Reason::Saturated)
    );
}

#[test]
fn nothing_is_published_by_a_closure_that_fails_panics_or_claims_too_much() {
    let (_driver, pipeline, mut publisher, log) = rig(32);
    let failed = publisher.receive(24, Duration::ZERO, |_| Err("would block"));
    assert_eq!(failed, Ok(Err("would block")));
    assert!(
        catch_unwind(AssertUnwindSafe(
            || publisher.try_write(24, |_| panic!("no"))
        ))
        .is_err()
    );
    assert_eq!(publisher.try_write(3, |_| 4), Err(Reason::TooLarge));
    let zeroes = publisher.receive(24, Duration::ZERO, |room| Ok::<_, ()>(room.len()));
    assert_eq!(zeroes, Ok(Ok(24)));
    assert!(pipeline.flush(Duration::MAX));
    assert_eq!(log.items(), [[0; 24]]);
}

#[test]
fn a_batch_ends_at_a_quarter_of_the_ring() {
    let (driver, ends) = (Driver::real_time(), Log::new());
    let log = ends.clone();
    let stage = Stage::new_with("a", || {
        move |_: &[u8], info: EventInfo| log.push(info.ends_batch)
    });
    let builder = Pipeline::bytes("test", 1024).stage(stage).driver(&driver);
    let (_pipeline, mut publisher) = builder.build().unwrap();
    (0..5).for_each(|_| publisher.try_write(120, |_| 120).unwrap());
    driver.run_until_idle();
    assert_eq!(ends.items(), [false, true, false, true, true]);
}

#[test]
fn random_records_cross_threads_whole_and_edited() {
    let mut rng = fastrand::Rng::with_seed(1);
    let count = if cfg!(miri) { 30 } else { 3000 };
    for bytes in [16, 100, 1000, 1 << 16] {
        let log = Log::new();
        let seen = log.clone();
        let check = Stage::new("check", move |record: &[u8]| seen.push(record.to_vec()));
        let (pipeline, mut publisher) = Pipeline::bytes("test", bytes)
            .stage(Stage::editing("reverse", <[u8]>::reverse))
            .stage(check.after(["reverse"]))
            .build()
            .unwrap();
        let mut expected = Vec::new();
        for _ in 0..count.min(bytes * 2) {
            let most = rng.usize(..=(bytes / 8 * 8 - 8).min(300));
            let mut record = Vec::from_iter((0..rng.usize(..=most)).map(|_| rng.u8(..)));
            publisher
                .write_timeout(most, PATIENCE, copy(&record))
                .unwrap();
            record.reverse();
            expected.push(record);
        }
        drop(pipeline);
        assert!(log.items() == expected, "in {bytes} bytes");
    }
}
