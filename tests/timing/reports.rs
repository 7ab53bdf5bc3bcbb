//! The times in `stats` and `latency`.

use std::time::Duration;

use ringpool::{Driver, Latency};

use crate::recorder::*;

/// A histogram keeps a time to within 1%.
#[track_caller]
fn assert_near(time: Option<Duration>, exact: Duration) {
    assert!(time.unwrap().abs_diff(exact) <= exact / 100, "{time:?}");
}

#[test]
fn a_saturation_after_a_reading_shows_with_its_time_and_depth() {
    for builder in [
        single(3),
        single(3).max_wait(HOUR),
        single(3).priorities(3),
        single(3).delays(true),
    ] {
        let rig = Rig::busy(builder);
        rig.fill(1..4);
        assert_eq!(rig.stats().last_saturation, None);
        for _ in 0..3 {
            rig.driver.advance(MS);
            rig.offer(9).unwrap_err();
            let saturation = rig.stats().last_saturation.unwrap();
            assert_eq!((saturation.at, saturation.queued), (rig.driver.now(), 3));
        }
    }
}

/// A pool in which a task takes as many milliseconds as its number.
fn timed() -> Rig {
    let driver = Driver::new();
    let clock = driver.clone();
    let handler = Recorder::new().doing(move |call| {
        if let Call::Handle(millis) = call {
            clock.spend(millis * MS);
        }
    });
    Rig::stepped(single(9).record_latency(true), &driver, handler)
}

#[test]
fn a_stall_shows_in_the_wait_of_every_task_behind_it() {
    let rig = timed();
    rig.fill([20].into_iter().chain([0; 9]));
    rig.finish();
    let latency = rig.latency();
    let (wait, run) = (latency.wait(), latency.run());
    assert_eq!(
        [19 * MS, Duration::MAX].map(|time| wait.count_at_most(time)),
        [1, 10]
    );
    assert_eq!(wait.sum(), 9 * 20 * MS);
    for time in [wait.quantile(0.5), wait.max(), run.max()] {
        assert_near(time, 20 * MS);
    }
    let hdr = wait.to_hdr();
    assert_eq!(
        (hdr.len(), Some(Duration::from_nanos(hdr.max()))),
        (10, wait.max())
    );
    assert_eq!(wait.quantile(-1.0), wait.quantile(0.0));
    assert_eq!(wait.quantile(2.0), wait.max());
}

#[test]
fn an_interval_has_none_of_the_samples_minimum_or_maximum_of_the_one_before() {
    let rig = timed();
    let [first, second, third] = [&[0, 0, 100][..], &[5], &[]].map(|tasks| {
        let before = rig.latency();
        rig.fill(tasks.iter().copied());
        assert!(rig.flush(HOUR));
        rig.latency().since(&before)
    });
    assert_near(first.run().max(), 100 * MS);
    let run = second.run();
    assert_eq!((second.wait().count(), run.count()), (1, 1));
    for time in [run.min(), run.max(), run.mean(), Some(run.sum())] {
        assert_near(time, 5 * MS);
    }
    assert_eq!((third.run().count(), third.run().max()), (0, None));

    let mut total = Latency::default();
    [first, second, third].iter().for_each(|part| total += part);
    assert_eq!(total.run().to_hdr(), rig.latency().run().to_hdr());
}
