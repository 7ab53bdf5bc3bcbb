//! What each policy costs a submit: when the pool is full, and when it is not.

use std::hint::black_box;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, ensure};
use ringpool::policy::{
    Abort, Backoff, Block, Breaker, CallerRuns, Compose, Degrade, Discard, DiscardOldest, Forward,
    Inline, Policy, Retry, RetryLater, Route, Sample,
};
use ringpool::{Executor, Job, Pool, Stats, Wait};

use super::{Row, instructions};
use crate::compare::Comparison;
use crate::contenders::{CAPACITY, Contender, ours};
use crate::measures::{self, Accepted, BURST};
use crate::report::Unit;
use crate::tasks::Holdable;
use crate::{clock, threads};

const ABORT: &str = "`Abort`";
const ACCEPTED: &str = "policies/accepted";
const LONG: Duration = Duration::from_secs(60);
/// For both bursts of a trial.
const ROOM: usize = 2 * BURST as usize;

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
            "An accepted submit under each type of policy, while the worker is busy. A breaker \
             and a boxed policy are the two that look at a task before the ring does.",
            Unit::Nanoseconds,
            accepting(),
        )
        .against(&[ABORT])
        .row(ACCEPTED),
        instructions::row("policies/instructions", ACCEPTED, names),
    ]
}

fn saturated() -> Vec<Contender<f64>> {
    let rejected = |stats: &Stats| stats.rejected;
    let ran = |stats: &Stats| stats.ran_in_caller;
    let lost = |stats: &Stats| stats.discarded + stats.evicted;
    let retry = || Retry::new(1, Backoff::fixed(Duration::ZERO));
    vec![
        full(ABORT, || Abort, submit, rejected),
        full("`Discard`", || Discard, submit, |stats| stats.discarded),
        full(
            "`DiscardOldest`",
            || DiscardOldest,
            submit,
            |stats| stats.evicted,
        ),
        full("`Inline`", || Inline(consume), submit, ran),
        full("`CallerRuns`, of `execute`", || CallerRuns, execute, ran),
        full("`Degrade`, of `spawn`", || Degrade::to(0_u64), spawn, ran),
        full(
            "`Block`, for no time",
            || Block::up_to(Duration::ZERO),
            submit,
            rejected,
        ),
        full("`Retry`, once with no pause", retry, submit, rejected),
        full("`RetryLater`", retry_later, submit, |stats| stats.deferred),
        full("`Sample`, 1 in 10", || Sample::one_in(10), submit, lost),
        full(
            "`Route`, to `Discard` or `DiscardOldest`",
            || Route::when(|task: &u64| task.is_multiple_of(2), Discard).otherwise(DiscardOldest),
            submit,
            lost,
        ),
        full("`Breaker`, open", breaker, submit, |stats| {
            stats.rejected - stats.saturated
        }),
        Contender::new("`Forward`, to a pool with room", |span| {
            let fallback = ours::builder(1).capacity(ROOM).build_with(|_| consume)?;
            measures::per_submit(span, || {
                ensure!(fallback.flush(LONG), "the fallback pool is stuck");
                burst(Forward::to(&fallback), submit, |stats| stats.forwarded)
            })
        }),
    ]
}

fn accepting() -> Vec<Contender<f64>> {
    vec![
        with_room(ABORT, || Abort),
        with_room("`Discard`", || Discard),
        with_room("`DiscardOldest`", || DiscardOldest),
        with_room("`Inline`", || Inline(consume)),
        with_room("`Block`", || Block::up_to(LONG)),
        with_room("`Retry`", || Retry::new(1, Backoff::fixed(LONG))),
        with_room("`RetryLater`", retry_later),
        with_room("`Sample`", || Sample::one_in(10)),
        with_room("`Block.or(Discard)`", || Block::up_to(LONG).or(Discard)),
        with_room("`Breaker`, closed", breaker),
        with_room("`Box<dyn Policy>`", || {
            Box::new(Abort) as Box<dyn Policy<_>>
        }),
    ]
}

fn retry_later<T: Send + 'static>() -> RetryLater<T> {
    RetryLater::new(1, Backoff::fixed(LONG), ROOM)
}

/// Opens within the first burst that finds the pool full, and stays open.
fn breaker() -> Breaker {
    Breaker::new(0.1, Duration::from_micros(10), LONG)
}

fn submit<P: Policy<u64>>(pool: &Pool<u64, P>, value: u64) {
    consume(pool.submit(value).is_ok());
}

fn execute<P: Policy<Job>>(pool: &Executor<P>, value: u64) {
    consume(pool.execute(move || consume(value)).is_ok());
}

fn spawn<P: Policy<Job>>(pool: &Executor<P>, value: u64) {
    consume(pool.spawn(move || value).is_ok());
}

fn consume<T>(task: T) {
    black_box(task);
}

fn with_room<P: Policy<Holdable>>(name: &'static str, policy: fn() -> P) -> Contender<f64> {
    ours::typed(name, Accepted, move |pool| {
        pool.wait(Wait::Spin).policy(policy())
    })
}

fn full<T: Send + 'static, P: Policy<T>>(
    name: &'static str,
    policy: impl Fn() -> P + 'static,
    submit: impl Fn(&Pool<T, P>, u64) + Copy + Sync + 'static,
    outcome: fn(&Stats) -> u64,
) -> Contender<f64> {
    Contender::new(name, move |span| {
        measures::per_submit(span, || burst(policy(), submit, outcome))
    })
}

/// Times a burst of submits to a new pool, once its worker is stuck in a task, its ring is full and
/// a first burst has warmed it. Each submit must show in the counter that `outcome` reads.
fn burst<T: Send + 'static, P: Policy<T>>(
    policy: P,
    submit: impl Fn(&Pool<T, P>, u64) + Sync,
    outcome: fn(&Stats) -> u64,
) -> Result<u64> {
    let (entered, inside) = mpsc::channel();
    let pool = ours::builder(1).policy(policy).build_with(move |_| {
        let mut entered = Some(entered.clone());
        move |_: T| {
            if let Some(entered) = entered.take() {
                let (release, released) = mpsc::channel::<()>();
                entered.send(release).ok();
                released.recv().ok();
            }
        }
    })?;
    submit(&pool, 0);
    let _release = inside.recv()?;

    threads::alone([&pool], |pool| {
        let time = |count| {
            let start = clock::now();
            (0..count).for_each(|value| submit(pool, value));
            clock::now() - start
        };
        time(CAPACITY as u64 + BURST);
        let before = outcome(&pool.stats());
        let time = time(BURST);
        let counted = outcome(&pool.stats()) - before;
        ensure!(
            counted == BURST,
            "the policy settled {counted} of {BURST} tasks"
        );
        Ok(time)
    })
}
