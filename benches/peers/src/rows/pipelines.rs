//! Pipelines beside the Disruptor, and their records beside nexus-logbuf.

use std::time::Duration;

use super::Row;
use crate::compare::Comparison;
use crate::contenders::{Contender, pipelines, records};
use crate::floods::{Batches, Flood, Retrying};
use crate::measures::{HandOff, Throughput};
use crate::report::Unit::{self, MillionsPerSecond, Nanoseconds};
use crate::tasks::Words;
use crate::threads::Threads;

const PERIOD: Duration = Duration::from_micros(10);

pub fn rows() -> Vec<Row> {
    vec![
        single::<Retrying>("singly", "singly"),
        single::<Batches<16>>("batches-of-16", "in batches of 16"),
        single::<Batches<256>>("batches-of-256", "in batches of 256"),
        row(
            "hand-off",
            "Median hand-off of a 64-byte event to the last of three stages, one every 10 µs",
            Nanoseconds,
            pipelines::single(HandOff::<8>(PERIOD)),
        ),
        row(
            "records",
            "Throughput of records of 24 to 216 bytes",
            MillionsPerSecond,
            records::all(Throughput::<Words<1>, Retrying>::new(Threads::PAIR)),
        ),
        row(
            "records-hand-off",
            "Median hand-off of such a record, one every 10 µs",
            Nanoseconds,
            records::all(HandOff::<1>(PERIOD)),
        ),
        shared(1),
        shared(2),
    ]
}

fn single<F: Flood>(id: &str, how: &str) -> Row {
    let measure = Throughput::<Words<8>, F>::new(Threads::PAIR);
    let what = format!("Throughput of 64-byte events through three stages on one thread, {how}");
    row(id, &what, MillionsPerSecond, pipelines::single(measure))
}

fn shared(producers: usize) -> Row {
    let threads = Threads {
        producers,
        workers: 1,
    };
    row(
        &format!("shared-by-{producers}"),
        &format!(
            "The same stages on a ring for several publishers, with {producers}, in batches of 16"
        ),
        MillionsPerSecond,
        pipelines::shared(Throughput::<Words<8>, Batches<16>>::new(threads)),
    )
}

fn row(
    id: &str,
    what: &str,
    unit: Unit,
    contenders: impl IntoIterator<Item = Contender<f64>>,
) -> Row {
    Comparison::new(format!("{what}."), unit, contenders)
        .against(&["disruptor", "nexus-logbuf"])
        .row(format!("pipelines/{id}"))
}
