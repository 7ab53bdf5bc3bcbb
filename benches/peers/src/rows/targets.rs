//! The headline rows: one producer and one worker, each on its own CPU.

use std::time::Duration;

use super::Row;
use crate::compare::Bound::{AtLeast, AtMost, Under};
use crate::compare::Comparison;
use crate::contenders::{Contender, jdk, ours, pools, queues};
use crate::feeds::Retrying;
use crate::measures::{Accepted, HandOff, Idle, Measure, Refused, RoundTrip, Throughput};
use crate::report::Unit::{MillionsPerSecond, Nanoseconds, Percent};
use crate::tasks::Words;
use crate::threads::Threads;

const BARE: &[&str] = &["bare"];
const POOLS: &[&str] = &["rayon", "threadpool", "threadfin", "JDK"];
const BUSY: Duration = Duration::from_micros(10);
const PARKED: Duration = Duration::from_millis(1);

pub fn rows() -> Vec<Row> {
    vec![
        Comparison::new(
            "Throughput of `u64` tasks.",
            MillionsPerSecond,
            spinning(Throughput::<Words<1>, Retrying>::new(Threads::PAIR)),
        )
        .against(&["disruptor"])
        .target(AtLeast(2.0))
        .row("targets/spin-throughput"),
        Comparison::new(
            "Median hand-off of a `u64`, one every 10 µs.",
            Nanoseconds,
            spinning(HandOff::<1>(BUSY)),
        )
        .against(BARE)
        .target(AtMost(1.1))
        .row("targets/spin-hand-off"),
        Comparison::new(
            "Median round trip of a `u64`, one at a time.",
            Nanoseconds,
            spinning(RoundTrip),
        )
        .against(BARE)
        .target(AtMost(1.25))
        .row("targets/spin-round-trip"),
        Comparison::new(
            "An accepted submit, while the worker is busy.",
            Nanoseconds,
            submitting(Accepted),
        )
        .against(BARE)
        .target(AtMost(2.0))
        .row("targets/spin-accepted"),
        Comparison::new(
            "A refused submit. The JDK throws, as it does by default.",
            Nanoseconds,
            submitting(Refused).chain(jdk::refused()),
        )
        .against(BARE)
        .target(AtMost(3.0))
        .row("targets/spin-refused"),
        Comparison::new(
            "Throughput of 24-byte closures. rayon, threadpool and tokio have no bound. \
             crossbeam-channel carries the 24 bytes without a closure.",
            MillionsPerSecond,
            closures(Throughput::<Words<3>, Retrying>::new(Threads::PAIR)).chain(jdk::throughput()),
        )
        .against(POOLS)
        .target(AtLeast(3.0))
        .row("targets/closure-throughput"),
        Comparison::new(
            "Median hand-off of a 24-byte closure, one every 10 µs.",
            Nanoseconds,
            closures(HandOff::<3>(BUSY)).chain(jdk::hand_off(BUSY)),
        )
        .against(POOLS)
        .target(AtMost(0.5))
        .row("targets/closure-hand-off"),
        Comparison::new(
            "Median hand-off of a 24-byte closure to a parked worker, one every 1 ms.",
            Nanoseconds,
            closures(HandOff::<3>(PARKED)).chain(jdk::hand_off(PARKED)),
        )
        .against(&["crossbeam-channel"])
        .target(AtMost(1.1))
        .row("targets/closure-parked"),
        Comparison::new(
            "The share of a core that an idle pool uses.",
            Percent,
            [ours::closures(Idle), queues::channel(Idle)],
        )
        .stretch(10)
        .target(Under(0.1))
        .row("targets/closure-idle"),
    ]
}

fn spinning<M: Measure>(measure: M) -> impl Iterator<Item = Contender<M::Output>> {
    [ours::spinning(measure)]
        .into_iter()
        .chain(queues::bare(measure))
        .chain(queues::disruptor(measure))
        .chain([queues::channel(measure)])
}

/// For measures in which no worker polls, and so one way of polling is enough.
fn submitting<M: Measure>(measure: M) -> impl Iterator<Item = Contender<M::Output>> {
    let [bare, _] = queues::bare(measure);
    let [disruptor, _] = queues::disruptor(measure);
    [
        ours::spinning(measure),
        bare,
        disruptor,
        queues::channel(measure),
    ]
    .into_iter()
}

pub fn closures<M: Measure>(measure: M) -> impl Iterator<Item = Contender<M::Output>> {
    [ours::closures(measure), queues::channel(measure)]
        .into_iter()
        .chain(pools::all(measure))
}
