//! One pool's lifetime, and the audit that follows it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use ringpool::{AfterPanic, JoinError, JoinHandle, Loss, Pool, Remote, State, Stats};

use crate::book::{Ending, Tally, planned_panic};
use crate::cargo::{Cargo, STAND_IN};
use crate::operator::close;
use crate::producer::Producer;
use crate::scenario::{Close, MOST_WORKERS, Scenario};
use crate::sink::Failures;

/// How often `on_loss` was called, for each reason.
#[derive(Default)]
struct Heard([AtomicU64; 16]);

impl Heard {
    fn note(&self, why: Loss) {
        self.0[why as usize].fetch_add(1, Relaxed);
    }

    fn of(&self, reasons: &[Loss]) -> u64 {
        let counts = reasons.iter().map(|&why| &self.0[why as usize]);
        counts.map(|count| count.load(Relaxed)).sum()
    }
}

pub(crate) fn live<T: Cargo>(scenario: &Scenario, rng: &mut Rng) -> Result<Tally> {
    let fallback = Pool::single("fallback", 16).lazy_start(true);
    let fallback = fallback
        .after_panic(AfterPanic::Replace)
        .build_with(|_| T::run)?;
    let (heard, flaky) = (Arc::<Heard>::default(), scenario.flaky);
    let sometimes_panic = move || {
        if flaky && fastrand::u32(..3) == 0 {
            planned_panic();
        }
    };
    let hears = Arc::clone(&heard);
    let on_loss = move |task, why| {
        hears.note(why);
        match why {
            Loss::Drained => Ending::Drained.end(task),
            _ => Ending::Lost.end(task),
        }
        sometimes_panic();
    };
    let builder = scenario.builder(&fallback).on_loss(on_loss);
    let failures = Arc::<Failures>::default();
    let pool = match scenario.batching {
        Some(batching) => T::build_batched(builder, batching, Arc::clone(&failures)),
        None => builder.try_build_with(move |_| {
            if flaky && fastrand::u32(..6) == 0 {
                return Err("planned");
            }
            sometimes_panic();
            Ok(T::run)
        }),
    }?;

    let outputs = thread::scope(|scope| {
        let threads = Vec::from_iter((0..scenario.producers).map(|index| {
            let producer = Producer::new(&pool, scenario, rng.fork(), index * scenario.tasks);
            scope.spawn(|| producer.run())
        }));
        Vec::from_iter(threads.into_iter().flat_map(|thread| thread.join()))
    });
    ensure!(
        outputs.len() == scenario.producers as usize,
        "a producer panicked"
    );
    let mut drained: u64 = outputs.iter().map(|output| output.drained).sum();
    if scenario.close != Close::Drop {
        drained += close(&pool, scenario.close);
        ensure!(
            pool.await_termination(Duration::MAX),
            "it did not terminate"
        );
    }
    let remotes = (pool.remote(), fallback.remote());
    drop((pool, fallback));
    let (s, spare) = (final_stats(&remotes.0)?, final_stats(&remotes.1)?);

    let mut tally = Tally::default();
    for output in outputs {
        (output.handles.into_iter()).try_for_each(|(id, handle)| check_handle(id, handle))?;
        tally.collect(output.issued)?;
    }
    let stops = scenario.after_panic == AfterPanic::Stop;
    let (down, sink_panicked) = (failures.down.load(Relaxed), failures.panicked.load(Relaxed));
    let failed = down + heard.of(&[Loss::Undeliverable]);
    let begun = tally[Ending::Ran] + tally[Ending::Panicked] + tally[Ending::Degraded] + failed;
    let handled = s.completed + s.panicked + s.failed + spare.completed + spare.panicked;
    let sums = [
        ("submitted", tally.tasks(), s.submitted),
        ("returned", tally[Ending::Returned], s.rejected),
        ("begun", begun, handled + s.ran_in_caller),
        ("forwarded", spare.accepted, s.forwarded),
        (
            "deferred or retried",
            s.replayed + s.deferred_lost + heard.of(&[Loss::SinkDown]),
            s.deferred + down,
        ),
        ("drained", drained + heard.of(&[Loss::Drained]), s.drained),
        (
            "evicted",
            heard.of(&[Loss::Evicted]),
            s.evicted - s.superseded,
        ),
        ("superseded", heard.of(&[Loss::Superseded]), s.superseded),
        ("shed", heard.of(&[Loss::Shed]), s.shed),
        (
            "dropped",
            heard.of(&[Loss::Discarded, Loss::Expired]),
            s.discarded + s.expired,
        ),
        (
            "given up",
            heard.of(&[Loss::Closing, Loss::NoWorker, Loss::RetriesExhausted]),
            s.abandoned + s.deferred_lost,
        ),
    ];
    check_sums(&sums, &s)?;
    let losses = s
        .losses()
        .map(|(why, count)| (why.as_str(), heard.of(&[why]), count));
    check_sums(&Vec::from_iter(losses), &s)?;
    let panicked = scenario.batching.map_or(s.panicked, |_| sink_panicked);
    let (stops, most) = (
        stops && panicked > 0,
        MOST_WORKERS * scenario.most_in_hand(),
    );
    ensure!(
        remotes.0.stop_cause().is_some() == stops && (!stops || panicked <= most as u64),
        "it did not stop at the first panic, and only then: {s:?}"
    );
    ensure!(
        flaky || s.hook_panics == 0,
        "a panic outside a task, in {s:?}"
    );
    Ok(tally)
}

/// Each sum is a name, what the tasks saw, and what the pool counted.
pub(crate) fn check_sums(sums: &[(&str, u64, u64)], stats: &Stats) -> Result<()> {
    for (what, seen, counted) in sums {
        ensure!(
            seen == counted,
            "{what}: {seen} seen, {counted} counted, in {stats:?}"
        );
    }
    Ok(())
}

/// The figures of a pool that has terminated, if its ledger has an ending for each task.
pub(crate) fn final_stats(pool: &Remote) -> Result<Stats> {
    let s = pool.stats();
    let empty = (s.workers, s.running, s.queued, s.queued_bytes) == (0, 0, 0, 0);
    ensure!(
        pool.state() == State::Terminated && empty,
        "it is still at work: {s:?}"
    );
    let taken = s.completed + s.panicked + s.failed + s.cancelled;
    let lost = s.evicted + s.expired + s.shed + s.abandoned + s.drained;
    ensure!(
        s.accepted + s.replayed == taken + lost,
        "the ledger does not add up: {s:?}"
    );
    Ok(s)
}

fn check_handle(id: u32, handle: JoinHandle<u32>) -> Result<()> {
    let Ok(result) = handle.join_timeout(Duration::ZERO) else {
        bail!("the handle of task {id} never resolved");
    };
    let ending = Ending::of(id);
    let agrees = match result {
        Ok(STAND_IN) => ending == Some(Ending::Degraded),
        Ok(value) => ending == Some(Ending::Ran) && value == id,
        Err(JoinError::Panicked) => ending == Some(Ending::Panicked),
        Err(JoinError::Cancelled) => ending == Some(Ending::Cancelled),
        Err(JoinError::Drained) => ending == Some(Ending::Drained),
        Err(JoinError::Lost(Loss::Discarded)) if ending == Some(Ending::Returned) => true,
        Err(_) => ending == Some(Ending::Lost),
    };
    ensure!(
        agrees,
        "task {id} ended as {ending:?}, but its handle says {result:?}"
    );
    Ok(())
}
