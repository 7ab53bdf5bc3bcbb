//! One pool's lifetime.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use ringpool::{AfterPanic, Loss, Options, Pool};

use crate::audit::{Audit, Heard, check_handle, final_stats};
use crate::book::{Ending, PAGES, Tally, Ticket, planned_panic, sometimes_park};
use crate::cargo::Cargo;
use crate::coverage::{Action, Actions};
use crate::operator::close;
use crate::producer::Producer;
use crate::scenario::{Close, Scenario, WINDOW};
use crate::sink::Failures;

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
    let (parks, born) = (scenario.parks, Instant::now());
    let hears = Arc::clone(&heard);
    let on_loss = move |task, why| {
        hears.note(why);
        parks.then(sometimes_park);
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
            Ok(move |task| {
                parks.then(sometimes_park);
                T::run(task);
            })
        }),
    }?;

    let next_periodic = Arc::new(AtomicU32::new(PAGES as u32));
    let mut periodic = Vec::new();
    for level in (0..scenario.levels).filter(|_| scenario.periodic) {
        let next = Arc::clone(&next_periodic);
        let make = move || T::pack(Ticket::new(next.fetch_add(1, Relaxed)));
        periodic.push(pool.every(2 * WINDOW, Options::new().priority(level), make)?);
    }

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
    // The shutdown ends the others.
    periodic.retain(|_| rng.bool());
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
        (output.handles.into_iter())
            .try_for_each(|(id, handle)| check_handle(scenario, id, handle))?;
        tally.collect(output.issued)?;
    }
    let periodic_ids = PAGES as u32..next_periodic.load(Relaxed);
    Actions::default().count(Action::Periodic, periodic_ids.len());
    tally.collect(periodic_ids)?;
    let audit = Audit {
        scenario,
        tally,
        heard: &heard,
        failures: &failures,
        drained,
        stats: &s,
    };
    audit.check_endings(&spare)?;
    audit.check_losses()?;
    audit.check_panics(remotes.0.stop_cause().is_some())?;
    audit.check_rate(born.elapsed())?;
    Ok(tally)
}
