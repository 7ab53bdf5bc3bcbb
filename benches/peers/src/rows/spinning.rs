//! `u64` tasks from one producer to one spinning worker, each on its own CPU.

use std::time::Duration;

use super::Row;
use crate::compare::Comparison;
use crate::contenders::{Contender, jdk, ours, queues, single};
use crate::floods::Retrying;
use crate::measures::{Accepted, HandOff, Measure, Refused, RoundTrip, Throughput};
use crate::report::Unit::{MillionsPerSecond, Nanoseconds};
use crate::tasks::Words;
use crate::threads::Threads;

const BARE: &[&str] = &["bare ArrayQueue"];

pub fn rows() -> Vec<Row> {
    vec![
        Comparison::new(
            "Throughput of `u64` tasks.",
            MillionsPerSecond,
            polling(Throughput::<Words<1>, Retrying>::new(Threads::PAIR)),
        )
        .against(single::NAMES)
        .row("spinning/throughput"),
        Comparison::new(
            "Median hand-off of a `u64`, one every 10 µs.",
            Nanoseconds,
            polling(HandOff::<1>(Duration::from_micros(10))),
        )
        .against(single::NAMES)
        .row("spinning/hand-off"),
        Comparison::new(
            "Median round trip of a `u64`, one at a time.",
            Nanoseconds,
            polling(RoundTrip),
        )
        .against(single::NAMES)
        .row("spinning/round-trip"),
        Comparison::new(
            "Median round trip of a `u64`, to a worker's own thread and to a loop that steps a driver.",
            Nanoseconds,
            [ours::spinning(RoundTrip), ours::driven(RoundTrip)],
        )
        .against(&["ringpool, spinning"])
        .row("spinning/driver"),
        Comparison::new(
            "An accepted submit, while the worker is busy.",
            Nanoseconds,
            submitting(Accepted),
        )
        .against(BARE)
        .row("spinning/accepted"),
        Comparison::new(
            "A refused submit. The JDK throws, as it does by default.",
            Nanoseconds,
            submitting(Refused).chain(jdk::refused()),
        )
        .against(BARE)
        .row("spinning/refused"),
    ]
}

fn polling<M: Measure>(measure: M) -> impl Iterator<Item = Contender<M::Output>> {
    [ours::spinning(measure)]
        .into_iter()
        .chain(single::all(measure))
        .chain(queues::bare(measure))
        .chain(queues::disruptor(measure))
        .chain([queues::channel(measure)])
}

/// For measures in which no worker polls, and so one way of polling is enough.
fn submitting<M: Measure>(measure: M) -> impl Iterator<Item = Contender<M::Output>> {
    let [single_disruptor, _] = single::disruptor(measure);
    let [rtrb, ..] = single::rtrb(measure);
    let [bare, _] = queues::bare(measure);
    let [disruptor, _] = queues::disruptor(measure);
    [
        ours::spinning(measure),
        single_disruptor,
        rtrb,
        bare,
        disruptor,
        queues::channel(measure),
    ]
    .into_iter()
}
