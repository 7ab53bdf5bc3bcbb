//! This tree beside the first release.

use std::time::Duration;

use super::Row;
use crate::compare::Comparison;
use crate::contenders::{CAPACITY, Contender, Offer};
use crate::floods::Retrying;
use crate::measures::{HandOff, Measure, Throughput};
use crate::report::Unit::{self, MillionsPerSecond, Nanoseconds};
use crate::tasks::{Task, Words};
use crate::threads::Threads;

const RELEASE: &str = "ringpool 0.1";
const PERIOD: Duration = Duration::from_micros(10);

/// Compiles the same two contenders against one version of the library.
macro_rules! contenders {
    ($module:ident, $library:ident, $name:expr) => {
        mod $module {
            use $library::policy::{Pending, Policy, Verdict};
            use $library::{Pool, Wait};

            use super::*;

            /// `Abort` under a type of its own, so that both versions of `submit` have the same
            /// callers. The compiler inlines one with few callers, and other rows use the tree's.
            struct Refuse;

            impl<T> Policy<T> for Refuse {
                fn on_full<'a>(&self, task: Pending<'a, T>) -> Verdict<'a, T> {
                    Err(task)
                }
            }

            pub fn spinning<M: Measure>(measure: M) -> Contender<M::Output> {
                Contender::new($name, move |span| {
                    let builder = Pool::builder("bench").workers(1).capacity(CAPACITY);
                    let builder = builder.policy(Refuse).wait(Wait::Spin);
                    let pool = &builder.build_with(|_| M::Task::run)?;
                    measure.run_shared(Offer(move |task| pool.submit(task).is_ok()), span)
                })
            }

            pub fn closures<M: Measure>(measure: M) -> Contender<M::Output> {
                Contender::new($name, move |span| {
                    let builder = Pool::builder("bench").workers(1).capacity(CAPACITY);
                    let pool = &builder.policy(Refuse).build()?;
                    let offer = move |task: M::Task| pool.execute(move || task.run()).is_ok();
                    measure.run_shared(Offer(offer), span)
                })
            }
        }
    };
}

contenders!(tree, ringpool, "ringpool");
contenders!(released, ringpool_release, RELEASE);

pub fn rows() -> Vec<Row> {
    let values = Throughput::<Words<1>, Retrying>::new(Threads::PAIR);
    let closures = Throughput::<Words<3>, Retrying>::new(Threads::PAIR);
    let (value, closure) = (HandOff::<1>(PERIOD), HandOff::<3>(PERIOD));
    vec![
        row(
            "spinning-throughput",
            "Throughput of `u64` tasks, to a spinning worker.",
            MillionsPerSecond,
            [tree::spinning(values), released::spinning(values)],
        ),
        row(
            "spinning-hand-off",
            "Median hand-off of a `u64` to a spinning worker, one every 10 µs.",
            Nanoseconds,
            [tree::spinning(value), released::spinning(value)],
        ),
        row(
            "closure-throughput",
            "Throughput of 24-byte closures, with default settings.",
            MillionsPerSecond,
            [tree::closures(closures), released::closures(closures)],
        ),
        row(
            "closure-hand-off",
            "Median hand-off of a 24-byte closure, one every 10 µs, with default settings.",
            Nanoseconds,
            [tree::closures(closure), released::closures(closure)],
        ),
    ]
}

fn row(id: &str, title: &str, unit: Unit, contenders: [Contender<f64>; 2]) -> Row {
    Comparison::new(title, unit, contenders)
        .against(&[RELEASE])
        .row(format!("release/{id}"))
}
