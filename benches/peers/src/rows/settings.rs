//! What `record_latency` and each kind of queue cost beside the plain ring.

use std::time::{Duration, Instant};

use ringpool::{Builder, Options, Wait};

use super::Row;
use crate::compare::Comparison;
use crate::contenders::{CAPACITY, Contender, Offer, ours};
use crate::floods::Retrying;
use crate::measures::{Accepted, HandOff, Measure, Throughput};
use crate::report::Unit::{self, MillionsPerSecond, Nanoseconds};
use crate::tasks::Words;
use crate::threads::Threads;

const PLAIN: &str = "plain ring";
/// Long enough that no task expires or is shed.
const NEVER: Duration = Duration::from_secs(60);

pub fn rows() -> Vec<Row> {
    let flood = Throughput::<Words<1>, Retrying>::new(Threads::PAIR);
    let trickle = HandOff::<1>(Duration::from_micros(10));
    vec![
        row("throughput", "Throughput", MillionsPerSecond, flood),
        row(
            "hand-off",
            "Median hand-off, one task every 10 µs,",
            Nanoseconds,
            trickle,
        ),
        row("accepted", "An accepted submit", Nanoseconds, Accepted),
    ]
}

fn row<M: Measure<Output = f64>>(id: &str, what: &str, unit: Unit, measure: M) -> Row {
    let with = |name, set: fn(Builder<M::Task>) -> Builder<M::Task>| -> Contender<f64> {
        ours::typed(name, measure, move |pool| set(pool.wait(Wait::Spin)))
    };
    let contenders = [
        with(PLAIN, |pool| pool),
        with("`sample_latency(64)`", |pool| pool.sample_latency(64)),
        with("`record_latency`", |pool| pool.record_latency(true)),
        with("`priorities(3)`", |pool| pool.priorities(3)),
        with("`delays`", |pool| pool.delays(true)),
        with("`deadlines`", |pool| pool.deadlines(true)),
        with("`max_wait`", |pool| pool.max_wait(NEVER)),
        with("`shed`", |pool| pool.shed(NEVER, NEVER)),
        with("`rate_limit`, not reached", |pool| {
            pool.rate_limit(u32::MAX, Duration::from_secs(1))
        }),
        with("`eager_growth`", |pool| pool.eager_growth(true)),
        with("`unbounded`", |pool| pool.unbounded()),
        carrying(
            "`priorities(3)`, each task at the top level",
            measure,
            |pool| pool.priorities(3),
            || [Options::new().priority(2)],
        ),
        carrying(
            "`priorities(3)`, the levels in turn",
            measure,
            |pool| pool.priorities(3),
            || [0, 1, 2].map(|level| Options::new().priority(level)),
        ),
        carrying(
            "`deadlines`, each task with one",
            measure,
            |pool| pool.deadlines(true),
            || [Options::new().deadline(Instant::now() + NEVER)],
        ),
    ];
    let title = format!(
        "{what} with one setting added to a spinning pool of `u64` tasks and capacity {CAPACITY}. \
         The tasks carry no options unless the row says so, and none is lost."
    );
    Comparison::new(title, unit, contenders)
        .against(&[PLAIN])
        .row(format!("settings/{id}"))
}

/// A spinning pool whose tasks carry these options in turn. They are made before the trial, so that
/// the producer reads no clock of its own.
fn carrying<M: Measure, const N: usize>(
    name: &'static str,
    measure: M,
    set: fn(Builder<M::Task>) -> Builder<M::Task>,
    options: fn() -> [Options; N],
) -> Contender<M::Output> {
    Contender::new(name, move |span| {
        let pool = &ours::start(set(ours::builder(1).wait(Wait::Spin)))?;
        let (options, mut turn) = (options(), 0);
        let offer = move |task| {
            let accepted = pool.submit_with(task, options[turn % N]).is_ok();
            turn += usize::from(accepted);
            accepted
        };
        measure.run_shared(Offer(offer), span)
    })
}
