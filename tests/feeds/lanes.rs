//! Feeds to lanes, and lanes behind lanes.

use std::collections::BTreeSet;

use ringpool::{Driver, Lanes};

use crate::recorder::*;

fn lanes(driver: &Driver, seed: u64) -> Lanes<u32> {
    let builder = Lanes::builder("test", 4).capacity(4).seed(seed);
    let factory = Recorder::on(driver).factory();
    builder.driver(driver).build_with(factory).unwrap()
}

#[test]
fn a_producer_has_a_feed_to_each_lane_behind_the_same_keys() {
    let lanes = lanes(&Driver::new(), 7);
    let (mut first, mut second) = (lanes.feed(50).unwrap(), lanes.feed(50).unwrap());
    let mut depths = vec![0; 4];
    for key in 0..50 {
        first.try_submit(key, key).unwrap();
        second.lane(key).submit_from(&mut vec![key]).unwrap();
        depths[lanes.index_of(key)] += 2;
        assert_eq!(lanes.depths(), depths);
    }
    assert_eq!(lanes.stats().feed_capacity, 2 * 4 * 50);
    assert!(lanes.flush(HOUR));
    assert_eq!(lanes.stats().completed, 100);
}

#[test]
fn a_seed_spreads_one_lanes_keys_over_the_next_stage() {
    let driver = Driver::new();
    let (first, second) = (lanes(&driver, 0), lanes(&driver, 1));
    let keys = (0..400).filter(|key| first.index_of(key) == 2);
    assert_eq!(
        BTreeSet::from_iter(keys.map(|k| second.index_of(k))).len(),
        4
    );
}

#[test]
fn lanes_and_their_feeds_are_addressed_by_index() {
    let lanes = lanes(&Driver::new(), 0);
    lanes.pause();
    lanes.lane_at(1).submit(1).unwrap();
    lanes.feed(1).unwrap().lane_at(3).try_submit(3).unwrap();
    assert_eq!(lanes.depths(), [0, 1, 0, 1]);
}
