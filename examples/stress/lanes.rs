//! A lifetime of [`Lanes`], where each producer's tasks for a key must also run in order.

use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use ringpool::policy::{
    Abort, Backoff, Block, Breaker, Compose, Discard, DiscardOldest, KeepsOrder, Policy, Retry,
    Sample,
};
use ringpool::{AfterPanic, Lanes, Reason, Wait, WorkerInfo};

use crate::audit::{check_sums, final_stats};
use crate::book::{Ending, Tally, Ticket};
use crate::coverage::{Action, Actions};
use crate::scenario::{BRIEF, MOST_WORKERS, Pace, one_in, pick};

const PRODUCERS: usize = 4;
const KEYS: usize = 16;

struct Keyed {
    producer: usize,
    key: usize,
    ticket: Ticket,
}

/// Locked while a task of the key runs. For each producer, the lowest id that may come next.
type Progress = Mutex<[u32; PRODUCERS]>;

pub(crate) fn live(rng: &mut Rng, share: u64) -> Result<Tally> {
    let retry = Retry::new(2, Backoff::fixed(BRIEF));
    match rng.u32(..6) {
        0 => live_with(Abort, rng, share),
        1 => live_with(Block::up_to(Duration::MAX), rng, share),
        2 => live_with(DiscardOldest, rng, share),
        3 => live_with(retry.or(Discard), rng, share),
        4 => live_with(Sample::one_in(3), rng, share),
        _ => live_with(Breaker::new(0.5, 20 * BRIEF, 4 * BRIEF), rng, share),
    }
}

fn factory() -> impl Fn(&WorkerInfo) -> Box<dyn FnMut(Keyed)> + Send + Sync {
    let progress = Arc::<[Progress; KEYS]>::default();
    let handler = move |task: Keyed| {
        let mut next = (progress[task.key].try_lock()).expect("a key's tasks never overlap");
        let id = task.ticket.id;
        assert!(id >= next[task.producer], "task {id} was overtaken");
        next[task.producer] = id + 1;
        drop(next);
        task.ticket.run();
    };
    move |_| Box::new(handler.clone())
}

fn live_with<P>(policy: P, rng: &mut Rng, share: u64) -> Result<Tally>
where
    P: Policy<Keyed> + KeepsOrder + Clone,
{
    let capacity = pick(rng, [0, 1, 7, 1000]);
    let pace = match capacity {
        ..1000 => Pace::Switching,
        _ => Pace::Streaming,
    };
    let tasks = pace.tasks(share) / PRODUCERS as u32;
    let builder = Lanes::builder("stress", rng.usize(1..=MOST_WORKERS))
        .capacity(capacity)
        .after_panic(AfterPanic::Replace)
        .wait(pick(rng, [Wait::Park, Wait::default()]));
    let builder = match rng.u32(..6) {
        0 if capacity > 0 => builder.max_capacity(2 * capacity),
        1 if capacity > 0 => builder.max_bytes(16 * capacity + 16, |task: &Keyed| {
            task.ticket.id as usize % 32
        }),
        // A task replaces only its own producer's, which keeps the order that is checked.
        2 if capacity > 0 => builder.conflate(PRODUCERS * KEYS, |task: &Keyed| {
            Some(task.producer * KEYS + task.key)
        }),
        3 => builder.sample_latency(64),
        _ => builder,
    };
    let lanes = builder
        .policy(policy)
        .on_loss(|task, _| Ending::Lost.end(task))
        .build_with(factory())?;

    let (issued, now) = (AtomicU32::new(0), rng.bool());
    let closer = rng.usize(..2 * PRODUCERS);
    thread::scope(|scope| {
        for producer in 0..PRODUCERS {
            let (lanes, issued, rng) = (&lanes, &issued, rng.fork());
            scope.spawn(move || {
                let first = issued.fetch_add(tasks, Relaxed);
                produce(lanes, producer, first..first + tasks, pace, rng);
                match (producer == closer, now) {
                    (true, true) => Ending::Drained.end(lanes.shutdown_now()),
                    (true, false) => lanes.shutdown(),
                    (false, _) => {}
                }
            });
        }
    });
    lanes.shutdown();
    ensure!(lanes.await_termination(Duration::MAX), "no termination");
    for lane in lanes.remotes() {
        final_stats(&lane)?;
    }

    let (s, mut tally) = (lanes.stats(), Tally::default());
    tally.collect(0..issued.into_inner())?;
    let sums = [
        ("submitted", tally.tasks(), s.submitted),
        ("ran", tally[Ending::Ran], s.completed),
        ("panicked", tally[Ending::Panicked], s.panicked),
        ("returned", tally[Ending::Returned], s.rejected),
        (
            "lost",
            tally[Ending::Lost],
            s.discarded + s.evicted + s.abandoned,
        ),
        ("drained", tally[Ending::Drained], s.drained),
    ];
    check_sums(&sums, &s)?;
    Ok(tally)
}

fn produce<P: Policy<Keyed>>(
    lanes: &Lanes<Keyed, P>,
    producer: usize,
    ids: Range<u32>,
    pace: Pace,
    mut rng: Rng,
) {
    // There is no order between a feed and the shared queue, so a producer keeps to one.
    let capacity = pace.draw_feed_capacity(&mut rng);
    let mut feeds = rng.bool().then(|| lanes.feed(capacity).ok()).flatten();
    let (calm, mut actions) = (ids.len() as u32, Actions::default());
    for id in ids {
        if one_in(&mut rng, calm) {
            lanes.pause();
            let drains = rng.bool();
            Ending::Drained.end(drains.then(|| lanes.drain()));
            actions.count(Action::Pause, 1);
            actions.count(Action::Drain, drains.into());
            lanes.resume();
            if let Some(ceiling) = lanes.remotes()[0].stats().max_capacity {
                let changed = lanes.set_capacity(rng.usize(1..=ceiling));
                changed.expect("it is in range");
                actions.count(Action::SetCapacity, 1);
            }
        }
        let (key, mut ticket) = (rng.usize(..KEYS), Ticket::new(id));
        ticket.panics = one_in(&mut rng, 1024);
        let task = Keyed {
            producer,
            key,
            ticket,
        };
        let outcome = match &mut feeds {
            Some(feeds) => feeds.try_submit(key, task),
            None => lanes.submit(key, task).map(drop),
        };
        actions.count(Action::Fed, (feeds.is_some() && outcome.is_ok()).into());
        if let Err(refused) = outcome {
            if refused.reason() == Reason::Saturated && one_in(&mut rng, 8) {
                thread::yield_now();
            }
            Ending::Returned.end(refused);
        }
    }
}
