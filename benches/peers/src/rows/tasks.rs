//! Larger and longer tasks.

use super::Row;
use crate::compare::Comparison;
use crate::contenders::{ours, pools, queues, single};
use crate::floods::Retrying;
use crate::measures::Throughput;
use crate::report::Unit;
use crate::tasks::{Task, Words};
use crate::threads::Threads;

pub fn rows() -> Vec<Row> {
    vec![
        row::<Words<8>>("64-bytes", "64-byte tasks. A closure this large is boxed"),
        row::<Words<32>>("256-bytes", "256-byte tasks. A closure this large is boxed"),
        row::<Words<3, 1_000>>("1us", "24-byte tasks that spin on the clock for 1 µs"),
        row::<Words<3, 10_000>>("10us", "24-byte tasks that spin on the clock for 10 µs"),
    ]
}

fn row<T: Task>(id: &str, tasks: &str) -> Row {
    let measure = Throughput::<T, Retrying>::new(Threads::PAIR);
    let contenders = [ours::spinning(measure), ours::closures(measure)]
        .into_iter()
        .chain(single::disruptor(measure))
        .chain(queues::disruptor(measure))
        .chain([queues::channel(measure), pools::rayon(measure)]);
    Comparison::new(
        format!("Throughput of {tasks}."),
        Unit::MillionsPerSecond,
        contenders,
    )
    .against(&["crossbeam-channel"])
    .row(format!("tasks/{id}"))
}
