//! Closures from one producer to one worker with default settings, each on its own CPU.

use std::time::Duration;

use super::Row;
use crate::compare::Comparison;
use crate::contenders::{Contender, jdk, ours, pools, queues};
use crate::floods::Retrying;
use crate::measures::{HandOff, Idle, Measure, Throughput};
use crate::report::Unit::{MillionsPerSecond, Nanoseconds, Percent};
use crate::tasks::Words;
use crate::threads::Threads;

const POOLS: &[&str] = &["rayon", "threadpool", "threadfin", "tokio", "JDK"];
const BUSY: Duration = Duration::from_micros(10);
const PARKED: Duration = Duration::from_millis(1);

pub fn rows() -> Vec<Row> {
    let flood = Throughput::<Words<3>, Retrying>::new(Threads::PAIR);
    vec![
        Comparison::new(
            "Throughput of 24-byte closures. rayon, threadpool and tokio have no bound. \
             crossbeam-channel carries the 24 bytes without a closure.",
            MillionsPerSecond,
            contenders(flood).chain(jdk::throughput()),
        )
        .against(POOLS)
        .row("closures/throughput"),
        Comparison::new(
            "Median hand-off of a 24-byte closure, one every 10 µs.",
            Nanoseconds,
            contenders(HandOff::<3>(BUSY)).chain(jdk::hand_off(BUSY)),
        )
        .against(POOLS)
        .row("closures/hand-off"),
        Comparison::new(
            "Median hand-off of a 24-byte closure to a parked worker, one every 1 ms.",
            Nanoseconds,
            contenders(HandOff::<3>(PARKED)).chain(jdk::hand_off(PARKED)),
        )
        .against(&["crossbeam-channel"])
        .row("closures/parked"),
        Comparison::new(
            "The share of a core that an idle pool uses.",
            Percent,
            [ours::closures(Idle), queues::channel(Idle)],
        )
        .stretch(10)
        .row("closures/idle"),
    ]
}

pub fn contenders<M: Measure>(measure: M) -> impl Iterator<Item = Contender<M::Output>> {
    [ours::closures(measure), queues::channel(measure)]
        .into_iter()
        .chain(pools::all(measure))
}
