//! A feed beside `submit` and the single-producer peers, with one set of settings for every row.

use std::time::Duration;

use super::Row;
use crate::compare::Comparison;
use crate::contenders::{Contender, Offer, feeds, ours, single};
use crate::floods::{Batches, Retrying};
use crate::measures::{HandOff, Measure, Throughput};
use crate::report::Unit::{self, MillionsPerSecond, Nanoseconds};
use crate::tasks::{Task, Words};
use crate::threads::Threads;

pub fn rows() -> Vec<Row> {
    vec![
        throughput::<1>("throughput", "`u64`"),
        batches::<16>(),
        batches::<256>(),
        row(
            "hand-off",
            "Median hand-off of a `u64`, one every 10 µs",
            Nanoseconds,
            singly(HandOff::<1>(Duration::from_micros(10))),
        ),
        row(
            "hand-off-64-bytes",
            "Median hand-off of a 64-byte task, one every 10 µs",
            Nanoseconds,
            singly(HandOff::<8>(Duration::from_micros(10))),
        ),
        settings(),
        throughput::<5>("40-bytes", "40-byte"),
        throughput::<32>("256-bytes", "256-byte"),
    ]
}

fn throughput<const WORDS: usize>(id: &str, size: &str) -> Row {
    let measure = Throughput::<Words<WORDS>, Retrying>::new(Threads::PAIR);
    let title = format!("Throughput of {size} tasks");
    row(id, &title, MillionsPerSecond, singly(measure))
}

fn settings() -> Row {
    let measure = Throughput::<Words<1>, Retrying>::new(Threads::PAIR);
    let bare = feeds::feed(measure).named("a bare feed");
    let title = "Throughput of `u64` tasks through a feed, with one setting added.";
    Comparison::new(
        title,
        MillionsPerSecond,
        [bare].into_iter().chain(feeds::configured(measure)),
    )
    .against(&["a bare feed"])
    .row("feeds/settings")
}

fn singly<M: Measure>(measure: M) -> impl Iterator<Item = Contender<M::Output>> {
    let shared = ours::spinning(measure).named("ringpool, `submit`");
    [feeds::feed(measure), shared]
        .into_iter()
        .chain(single::all(measure))
}

fn batches<const N: usize>() -> Row {
    let measure = Throughput::<Words<1>, Batches<N>>::new(Threads::PAIR);
    let ours = [
        feeds::feed(measure).named("ringpool, feed, `submit_from`"),
        feeds::shared_ring(measure),
    ];
    row(
        &format!("batches-of-{N}"),
        &format!("Throughput of `u64` tasks in batches of {N}"),
        MillionsPerSecond,
        (ours.into_iter().chain(single::all(measure))).chain([no_queue(measure)]),
    )
}

/// The producer runs each task itself. No queue to one worker can be faster.
fn no_queue<M: Measure>(measure: M) -> Contender<M::Output> {
    let run = |task: M::Task| {
        task.run();
        true
    };
    Contender::new("no queue: the tasks alone", move |span| {
        measure.run(vec![Offer(run)], span)
    })
    .single_producer()
}

fn row(id: &str, what: &str, unit: Unit, contenders: impl Iterator<Item = Contender<f64>>) -> Row {
    Comparison::new(format!("{what}, to a spinning worker."), unit, contenders)
        .against(single::NAMES)
        .row(format!("feeds/{id}"))
}
