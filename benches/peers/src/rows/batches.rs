//! `submit_batch` beside single submits and the peers' batches.

use super::Row;
use crate::compare::Comparison;
use crate::contenders::{ours, queues, single};
use crate::floods::{Batches, Retrying};
use crate::measures::Throughput;
use crate::report::Unit;
use crate::tasks::Words;
use crate::threads::Threads;

pub fn rows() -> Vec<Row> {
    vec![row::<16>(), row::<256>()]
}

fn row<const N: usize>() -> Row {
    let batches = Throughput::<Words<1>, Batches<N>>::new(Threads::PAIR);
    let singles = Throughput::<Words<1>, Retrying>::new(Threads::PAIR);
    let ours = [
        ours::spinning(batches).named("ringpool, `submit_batch`"),
        ours::spinning(singles).named("ringpool, single submits"),
    ];
    Comparison::new(
        format!("Throughput of `u64` tasks in batches of {N}, to a spinning worker."),
        Unit::MillionsPerSecond,
        ours.into_iter()
            .chain(single::all(batches))
            .chain(queues::disruptor(batches)),
    )
    .against(single::NAMES)
    .row(format!("batches/{N}"))
}
