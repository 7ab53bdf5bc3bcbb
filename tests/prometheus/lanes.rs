//! Each lane is exported as a pool.

use ringpool::Lanes;

use crate::common::{Latch, wait_until};
use crate::exposition::Scrape;
use crate::ledger::metrics_of;

#[test]
fn a_hot_key_shows_in_its_own_lane_only() {
    let lanes = Lanes::builder("books", 3).capacity(4).build().unwrap();
    let metrics = metrics_of(lanes.remotes());
    let hot = lanes.index_of("AAPL");
    let latch = Latch::default();
    let held = latch.clone();
    lanes.execute("AAPL", move || held.wait()).unwrap();
    wait_until("it starts", || lanes.remotes()[hot].workers()[0].busy);
    (0..6).for_each(|_| drop(lanes.execute("AAPL", || ())));
    let scrape = Scrape::of(&metrics);
    latch.open();

    for lane in 0..3 {
        let found = ["tasks_submitted_total", "queue_depth", "saturations_total"]
            .map(|name| scrape.get(name, &format!("books-{lane}"), &[]));
        let expected = if lane == hot {
            [7.0, 4.0, 2.0]
        } else {
            [0.0; 3]
        };
        assert_eq!(found, expected.map(Some), "lane {lane}");
    }
}
