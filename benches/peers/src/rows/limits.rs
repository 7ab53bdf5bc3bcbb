//! What each rule on the queue's contents costs beside the plain ring.

use ringpool::{Builder, Wait};

use super::Row;
use crate::compare::Comparison;
use crate::contenders::{CAPACITY, ours};
use crate::floods::Retrying;
use crate::measures::Throughput;
use crate::report::Unit;
use crate::tasks::Words;
use crate::threads::Threads;

type Value = Words<1>;

const PLAIN: &str = "plain ring";
/// More than can be queued, so that no task replaces another.
const KEYS: usize = 2 * CAPACITY;

pub fn rows() -> Vec<Row> {
    let measure = Throughput::<Value, Retrying>::new(Threads::PAIR);
    let with = |name, set: fn(Builder<Value>) -> Builder<Value>| {
        ours::typed(name, measure, move |pool| set(pool.wait(Wait::Spin)))
    };
    let contenders = [
        with(PLAIN, |pool| pool),
        with("`max_bytes`, reached at 7/8 of the capacity", |pool| {
            pool.max_bytes(7 * CAPACITY, |_: &Value| 8)
        }),
        with("`priorities(2)` and `reserve(1, 64)`", |pool| {
            pool.priorities(2).reserve(1, 64)
        }),
        with("`priorities(2)` and `capacity_for(0, ..)`", |pool| {
            pool.priorities(2).capacity_for(0, CAPACITY - 64)
        }),
        with("`max_capacity`, of twice the capacity", |pool| {
            pool.max_capacity(2 * CAPACITY)
        }),
        with("`conflate`, tasks without a key", |pool| {
            pool.conflate(KEYS, |_: &Value| None)
        }),
        with("`conflate`, no two queued tasks with one key", |pool| {
            pool.conflate(KEYS, |task: &Value| Some(task.value() as usize % KEYS))
        }),
    ];
    let title = format!(
        "Throughput with one limit added to a spinning pool of `u64` tasks and capacity \
         {CAPACITY}. Every task runs."
    );
    let comparison = Comparison::new(title, Unit::MillionsPerSecond, contenders);
    vec![
        comparison.against(&[PLAIN]).row("limits/throughput"),
        super::conflation::row::<8>(),
        super::conflation::row::<500>(),
    ]
}
