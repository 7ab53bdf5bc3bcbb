//! What each policy costs a submit: when the pool is full, and when it is not.

use std::hint::black_box;
use std::sync::mpsc;

use anyhow::{Context, ensure};
use ringpool::policy::{self, Policy};
use ringpool::{Job, Stats, Wait};

use super::{Row, instructions};
use crate::compare::Comparison;
use crate::contenders::{Contender, ours};
use crate::measures::{self, Accepted, BURST};
use crate::report::Unit;
use crate::tasks::Holdable;
use crate::{clock, threads};

const ABORT: &str = "`Abort`";
const ACCEPTED: &str = "policies/accepted";

pub fn rows() -> Vec<Row> {
    let names = accepting().iter().map(|it| it.name).collect();
    vec![
        Comparison::new(
            "A submit to a full pool, with whatever the policy then does. Tasks do nothing.",
            Unit::Nanoseconds,
            saturated(),
        )
        .against(&[ABORT])
        .row("policies/full"),
        Comparison::new(
            "An accepted submit under each type of policy, while the worker is busy.",
            Unit::Nanoseconds,
            accepting(),
        )
        .against(&[ABORT])
        .row(ACCEPTED),
        instructions::row("policies/instructions", ACCEPTED, names),
    ]
}

fn saturated() -> Vec<Contender<f64>> {
    let number = |value| value;
    let job = |value: u64| Job::new(move || consume(value));
    vec![
        full(ABORT, || policy::Abort, number, |stats| stats.rejected),
        full(
            "`Discard`",
            || policy::Discard,
            number,
            |stats| stats.discarded,
        ),
        full(
            "`DiscardOldest`",
            || policy::DiscardOldest,
            number,
            |stats| stats.evicted,
        ),
        full(
            "`Inline`",
            || policy::Inline(consume),
            number,
            |stats| stats.ran_in_caller,
        ),
        full(
            "`CallerRuns`, closures",
            || policy::CallerRuns,
            job,
            |stats| stats.ran_in_caller,
        ),
    ]
}

fn accepting() -> Vec<Contender<f64>> {
    vec![
        with_room(ABORT, || policy::Abort),
        with_room("`Discard`", || policy::Discard),
        with_room("`DiscardOldest`", || policy::DiscardOldest),
        with_room("`Inline`", || policy::Inline(consume)),
        with_room("`Box<dyn Policy>`", || {
            Box::new(policy::Abort) as Box<dyn Policy<_>>
        }),
    ]
}

fn consume<T>(task: T) {
    black_box(task);
}

fn with_room<P: Policy<Holdable>>(name: &'static str, policy: fn() -> P) -> Contender<f64> {
    ours::typed(name, Accepted, move |pool| {
        pool.wait(Wait::Spin).policy(policy())
    })
}

/// Times submits to a pool whose worker is stuck in its first task and whose ring is full. Each
/// must show in the counter that `outcome` reads.
fn full<T: Send + 'static, P: Policy<T>>(
    name: &'static str,
    policy: fn() -> P,
    task: impl Fn(u64) -> T + Sync + 'static,
    outcome: fn(&Stats) -> u64,
) -> Contender<f64> {
    Contender::new(name, move |span| {
        let (entered, inside) = mpsc::channel();
        let pool = ours::builder(1).policy(policy()).build_with(move |_| {
            let entered = entered.clone();
            move |_: T| {
                let (release, released) = mpsc::channel::<()>();
                if entered.send(release).is_ok() {
                    released.recv().ok();
                }
            }
        })?;
        pool.try_submit(task(0))
            .ok()
            .context("an empty pool refused")?;
        let _release = inside.recv()?;
        drop(inside);

        threads::alone(&pool, |pool| {
            while pool.try_submit(task(0)).is_ok() {}
            measures::per_submit(span, || {
                let (before, start) = (outcome(&pool.stats()), clock::now());
                (0..BURST).for_each(|value| consume(pool.submit(task(value)).is_ok()));
                let time = clock::now() - start;
                let counted = outcome(&pool.stats()) - before;
                ensure!(
                    counted == BURST,
                    "the policy settled {counted} of {BURST} tasks"
                );
                Ok(time)
            })
        })
    })
}
