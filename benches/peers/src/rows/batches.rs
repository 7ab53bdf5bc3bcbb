//! `submit_batch` beside single submits and the Disruptor's batches.

use super::Row;
use crate::compare::{Bound, Comparison};
use crate::contenders::{ours, queues};
use crate::feeds::{Batches, Retrying};
use crate::measures::Throughput;
use crate::report::Unit;
use crate::tasks::Words;
use crate::threads::Threads;

pub fn rows() -> Vec<Row> {
    vec![row::<16>(), row::<256>()]
}

fn row<const N: usize>() -> Row {
    const SINGLY: &str = "ringpool, single submits";
    let batches = Throughput::<Words<1>, Batches<N>>::new(Threads::PAIR);
    let singles = Throughput::<Words<1>, Retrying>::new(Threads::PAIR);
    let ours = [
        ours::spinning(batches).named("ringpool, batches"),
        ours::spinning(singles).named(SINGLY),
    ];
    Comparison::new(
        format!("Throughput of `u64` tasks in batches of {N}, to a spinning worker."),
        Unit::MillionsPerSecond,
        ours.into_iter().chain(queues::disruptor(batches)),
    )
    .against(&[SINGLY])
    .target(Bound::AtLeast(1.5))
    .row(format!("batches/{N}"))
}
