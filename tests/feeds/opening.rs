//! Which pools give a feed, and what an open one forbids.

use ringpool::{Pool, Reason};

use crate::recorder::*;

#[test]
fn a_pool_without_one_permanent_worker_says_why_it_gives_none() {
    for (core, max) in [(0, 1), (1, 2), (2, 2)] {
        let rig = Rig::driven(Pool::builder("test").core(core).max(max).capacity(4));
        let sizes = format!("`core` {core} and `max` {max}");
        assert_names(rig.feed(4), &["`feed`", "1 permanent worker", &sizes]);
        rig.resize(1, 1).unwrap();
        rig.feed(4).unwrap();
    }
}

#[test]
fn a_setting_that_a_feed_would_bypass_is_refused_by_name() {
    for (builder, name) in [
        (single(4).max_bytes(9, |_| 1), "`max_bytes`"),
        (single(4).conflate(9, |_| None), "`conflate`"),
        #[cfg(feature = "tracing")]
        (single(4).propagate_spans(true), "`propagate_spans`"),
    ] {
        assert_names(Rig::driven(builder).feed(4), &["`feed`", name]);
    }
}

#[test]
fn every_other_setting_works_beside_a_feed() {
    for builder in [
        single(0),
        single(4).unbounded(),
        single(4).lazy_start(true),
        single(4).eager_growth(true),
        single(4).max_capacity(8),
        single(4).delays(true),
        single(4).deadlines(true),
        single(4).max_wait(HOUR),
        single(4).shed(HOUR, HOUR),
        single(4).tick_every(SECOND / 3),
        single(4).max_batch(1),
        single(4).record_latency(true),
        single(4).sample_latency(2),
    ] {
        println!("{builder:?}");
        let rig = Rig::driven(builder);
        let mut feed = rig.feed(3).unwrap();
        rig.fill_feed(&mut feed, 0..3);
        assert_eq!(rig.send(&mut feed, 9), Err(Reason::Saturated));
        assert!(rig.flush(HOUR));
        rig.fill([3]);
        assert_eq!(rig.finish(), [0, 1, 2, 3]);
    }
}

#[test]
fn a_bad_capacity_or_a_closed_pool_is_an_error() {
    let rig = Rig::driven(single(4));
    assert_names(rig.feed(0), &["`feed`", "at least 1"]);
    assert_names(rig.feed(usize::MAX), &["`feed`", "4 GiB"]);
    rig.shutdown();
    assert_names(rig.feed(4), &["`feed`", "shut down"]);
}

#[test]
fn a_resize_is_refused_until_every_feed_is_dropped_and_empty() {
    let rig = Rig::driven(single(4));
    let (mut first, second) = (rig.feed(4).unwrap(), rig.submitter().feed(4).unwrap());
    assert_names(rig.resize(1, 2), &["`max`", "feed"]);
    assert_names(rig.resize(0, 1), &["`core`", "feed"]);
    rig.resize(1, 1).unwrap();
    rig.fill_feed(&mut first, 0..3);
    drop((first, second));
    assert_names(rig.remote().resize(2, 2), &["feed"]);
    assert!(rig.flush(HOUR));
    rig.resize(2, 2).unwrap();
    assert_eq!(rig.finish(), [0, 1, 2]);
}

#[test]
fn a_feed_opened_while_spare_workers_are_still_leaving_keeps_its_order() {
    let rig = Rig::driven(Pool::fixed("test", 3, 4));
    rig.fill(0..3);
    rig.driver.run_until_idle();
    rig.resize(1, 1).unwrap();
    let mut feed = rig.feed(4).unwrap();
    rig.fill_feed(&mut feed, 3..7);
    rig.driver.advance(SECOND * 3 / 2);
    assert_eq!((rig.stats().workers, rig.stats().running), (1, 1));
    assert_eq!(rig.finish(), Vec::from_iter(0..7));
}
