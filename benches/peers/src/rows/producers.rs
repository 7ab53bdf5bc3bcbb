//! Several producers and one worker: a feed for each, beside one ring for all.

use ringpool::Wait;

use super::Row;
use crate::compare::Comparison;
use crate::contenders::{CAPACITY, feeds, ours, queues};
use crate::floods::{Blocking, Flood, Yielding};
use crate::measures::Throughput;
use crate::report::Unit;
use crate::tasks::Words;
use crate::threads::Threads;

pub fn rows() -> Vec<Row> {
    let both = |producers| {
        [
            row::<Yielding>(producers, "yield", "yields its CPU"),
            row::<Blocking>(producers, "block", "waits for room"),
        ]
    };
    [2, 8].into_iter().flat_map(both).collect()
}

fn row<F: Flood>(producers: usize, id: &str, when_full: &str) -> Row {
    let workers = 1;
    let threads = Threads { producers, workers };
    let measure = Throughput::<Words<1>, F>::new(threads);
    let feeds = |name, capacity| feeds::feeds(name, measure, Wait::default(), capacity);
    let contenders = [
        feeds("ringpool, feeds of the whole capacity each", CAPACITY),
        feeds("ringpool, feeds that divide it", CAPACITY / producers),
        ours::defaults(measure).named("ringpool, shared ring"),
        queues::channel(measure),
    ];
    let pinned = if threads.fit() { "each" } else { "none" };
    let title = format!(
        "Throughput of `u64` tasks from {producers} producers to one worker, {pinned} pinned, with \
         default settings and capacity {CAPACITY}. A producer that finds its queue full {when_full}."
    );
    Comparison::new(title, Unit::MillionsPerSecond, contenders)
        .stretch(2)
        .against(&["crossbeam-channel"])
        .row(format!("producers/{producers}-{id}"))
}
