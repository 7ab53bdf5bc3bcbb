//! Several producers and workers: on CPUs of their own as far as the machine allows, then with
//! more threads than CPUs.

use super::Row;
use crate::compare::Comparison;
use crate::contenders::{ours, queues};
use crate::floods::{Blocking, Flood, Retrying, Yielding};
use crate::machine;
use crate::measures::Throughput;
use crate::report::Unit;
use crate::tasks::{MAX_WORKERS, Words};
use crate::threads::Threads;

pub fn rows() -> Vec<Row> {
    let cpus = machine::cpus().len().min(MAX_WORKERS / 4);
    let threads = |(producers, workers)| Threads { producers, workers };
    let mut rows: Vec<_> = (1..=cpus.ilog2())
        .map(|power| 1 << power)
        .flat_map(|many| [(many, 1), (1, many), (many, many)])
        .map(threads)
        .filter(|threads| threads.fit())
        .map(pinned)
        .collect();
    let many = 4 * cpus;
    for shape in [
        (cpus, 1),
        (1, cpus),
        (cpus, cpus),
        (many, 1),
        (1, many),
        (many, many),
    ] {
        rows.push(crowded::<Yielding>(
            threads(shape),
            "yield",
            "yields its CPU",
        ));
        rows.push(crowded::<Blocking>(
            threads(shape),
            "block",
            "waits for room",
        ));
    }
    rows
}

fn pinned(threads: Threads) -> Row {
    let Threads { producers, workers } = threads;
    let measure = Throughput::<Words<1>, Retrying>::new(threads);
    let contenders = [
        ours::spinning(measure),
        ours::defaults(measure),
        queues::channel(measure),
    ]
    .into_iter()
    .chain(queues::bare(measure))
    .chain(
        queues::disruptor(measure)
            .into_iter()
            .filter(|_| workers == 1),
    );
    let title = format!(
        "Throughput of `u64` tasks. Producers: {producers}; workers: {workers}; each on its own CPU."
    );
    Comparison::new(title, Unit::MillionsPerSecond, contenders)
        .against(&["crossbeam-channel"])
        .row(format!("threads/pinned-{producers}x{workers}"))
}

fn crowded<F: Flood>(threads: Threads, id: &str, when_full: &str) -> Row {
    let Threads { producers, workers } = threads;
    let measure = Throughput::<Words<3>, F>::new(threads);
    let title = format!(
        "Throughput of 24-byte tasks. Producers: {producers}; workers: {workers}; none pinned. \
         A producer that finds the queue full {when_full}."
    );
    let contenders = [
        ours::defaults(measure),
        ours::closures(measure),
        queues::channel(measure),
    ];
    Comparison::new(title, Unit::MillionsPerSecond, contenders)
        .stretch(2)
        .against(&["crossbeam-channel"])
        .row(format!("threads/crowded-{producers}x{workers}-{id}"))
}
